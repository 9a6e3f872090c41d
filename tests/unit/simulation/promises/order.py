"""Promise 1, and the place of etcd in "Order"."""

import functools

from tests.unit.simulation.promises import faults, standing, steps
from tests.unit.simulation.promises.verdict import require_none_of

TOUCHES = ("hook", "term", "kill", "delete")


def _waits_for(evidence, is_later, goes_first):
    for touch in evidence.by_agent(*TOUCHES):
        if not is_later(evidence.tenants[touch.pod].pod):
            continue
        early = [box for box in touch.running if goes_first(box.pod, touch)]
        yield require_none_of(early, f"at {touch}", functools.partial(_excuse, evidence, touch))


def _excuse(evidence, touch, box):
    began = evidence.happenings(*TOUCHES, "refuse", "drop a call", pod=touch.pod)[0]
    if box.tenant.arrives_at > began.at - 1:
        return "the pod arrived once the later step had begun"
    signalled_at = evidence.first(*TOUCHES, "drop a call", pod=box.pod.name)
    if faults.overlap(faults.freezes(evidence), min(signalled_at, touch.at) - 1, touch.at):
        return "the agent was frozen in the pod's turn"
    return faults.out_of_reach(evidence, box, touch)


def _in_a_full_drain(evidence, at):
    """Whether a request to stop every pod is at work, and has not been taken over from."""
    return any(
        at < standing.works_until(evidence, each)
        for each in standing.in_force(evidence, at)
        if each.stops_all_pods
        # The agent may not have read a notice that is only a moment old.
        if each.request.kind != "notice" or standing.read_at(evidence, each.since) <= at
    )


def critical_pods_go_last(evidence):
    """A request that can wait evicts critical workloads before the pods that stop with the node."""

    def goes_first(pod, touch):
        can_wait = any(not each.hurried for each in standing.in_force(evidence, touch.at))
        by_eviction = can_wait and steps.is_movable(evidence.tenants[touch.pod].pod)
        by_eviction = by_eviction and not _in_a_full_drain(evidence, touch.at)
        # A pod that arrives after the cordon is not evicted, and so stops with the node.
        cordoned_at = 0 if evidence.scenario.cordoned else evidence.first("cordon")
        leaves = steps.is_movable(pod) and evidence.tenants[pod.name].arrives_at <= cordoned_at
        return not steps.is_critical(pod) and (leaves or not by_eviction)

    return _waits_for(evidence, steps.is_critical, goes_first)


def etcd_goes_last_of_all(evidence):
    def is_etcd(pod):
        return pod.static_uid and pod.labels.get("component") == "etcd"

    return _waits_for(evidence, is_etcd, lambda pod, _: not is_etcd(pod))


CHECKS = critical_pods_go_last, etcd_goes_last_of_all
