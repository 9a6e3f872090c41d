"""The seven promises, judged by the node's diary. Each yields the ways in which it was broken."""

from collections import Counter

from agent.core.events import Kind
from agent.core.plan import make_plan
from agent.core.record import Outcome, Result
from tests.unit.simulation.scenario import API_FAULTS, NEVER, TRIGGER_AT

TOUCHES = ("hook", "term", "kill", "delete")
NOTICE = 2.5  # to poll logind, perhaps after a crash, and for a request under way to land


def _pods(evidence):
    return {tenant.pod.name: tenant.pod for tenant in evidence.scenario.tenants}


def _finished(evidence):
    """Whether the whole plan was left to run to its end."""
    return evidence.scenario.whole and evidence.scenario.cancelled_at == NEVER


def _within_reach(evidence, box):
    """Whether anything could have stopped it."""
    scenario = evidence.scenario
    runtime_works = not scenario.faults.keys() & {"runtime-down", "runtime-hangs"}
    listed = not box.tenant.arrives_at and (
        scenario.saved_list or not scenario.faults.keys() & set(API_FAULTS)
    )
    if scenario.processes_visible and listed:
        return True
    return runtime_works and (scenario.processes_visible or not box.tenant.calls_hang)


def critical_pods_go_last(evidence):
    pods = _pods(evidence)
    touches = [each for each in evidence.happenings(*TOUCHES) if pods[each.pod].critical]
    for touch in touches:
        for box in touch.running:
            # A pod that arrives later joins the next step.
            too_late = box.tenant.arrives_at > touches[0].at - NOTICE - 1
            if not box.pod.critical and not too_late and _within_reach(evidence, box):
                yield f"{touch}, while {box.handle.id} ran"


def the_host_is_released_in_time(evidence):
    scenario = evidence.scenario
    if scenario.trigger in ("logind", "systemd") and scenario.cancelled_at == NEVER:
        held = evidence.released_at - TRIGGER_AT
        # logind's own limit covers the moments in which no agent runs.
        if held > scenario.available + 0.5 * len(evidence.happenings("crash")):
            yield f"held for {held}"


def nothing_is_drained_unasked(evidence):
    scenario, pods = evidence.scenario, _pods(evidence)
    (ended,) = evidence.happenings("cancel", "power off")
    begun = set()
    for touch in evidence.happenings(*TOUCHES, "stop the kubelet", "pause the kubelet"):
        pod = pods.get(touch.pod)
        if not scenario.trigger or touch.at < TRIGGER_AT:
            yield f"{touch}, with no trigger"
        elif touch.at > ended.at + NOTICE and touch.pod not in begun:
            yield f"{touch}, after the drain was called off"
        elif not scenario.whole and (not pod or pod.critical or not pod.replaceable):
            yield f"{touch}, which is no eviction of a regular pod"
        begun.add(touch.pod)


def no_running_pod_is_called_gone(evidence):
    for report in evidence.happenings("report"):
        if report.detail != "0":
            yield f"{report} containers still running"
    for removal in evidence.happenings("remove"):
        exits = [e for e in evidence.happenings("exit", pod=removal.pod) if e.at <= removal.at]
        tenant = next(t for t in evidence.scenario.tenants if t.pod.name == removal.pod)
        if len(exits) < len(tenant.containers) or removal.detail:
            yield str(removal)


def only_replaceable_pods_are_deleted(evidence):
    pods = _pods(evidence)
    for deletion in evidence.happenings("delete", "remove"):
        pod = pods[deletion.pod]
        if pod.controller not in ("ReplicaSet", "StatefulSet", "Job") or pod.pinned:
            yield str(deletion)


def the_node_is_put_back(evidence):
    if evidence.marks_after != evidence.marks_before:
        yield f"the Node had {evidence.marks_before}, and has {evidence.marks_after}"
    if not evidence.kubelet_as_before:
        yield "the kubelet is not as it was"


def a_loss_only_degrades_the_drain(evidence):
    yield from (e["event"] for e in evidence.log if e["log_level"] in ("error", "exception"))
    if not _finished(evidence):
        return
    record, told = evidence.record, {entry.get("kind") for entry in evidence.log}
    if record.head.result is not Result.COMPLETED:
        yield f"the drain is {record.head.result}"
    reported = {entry.name: entry.outcome for entry in record.pods.values()}
    # A step takes a second at least, and a short limit may not stretch to them all.
    plan = make_plan(_pods(evidence).values(), evidence.scenario.settings)
    time_enough = evidence.scenario.available >= 2 * len(plan.steps) + 2
    ends_at = TRIGGER_AT + evidence.scenario.available
    # Nor can an agent that is killed at the very end be back in time.
    time_enough &= all(crash.at < ends_at - 1.5 for crash in evidence.happenings("crash"))
    for box in (box for box in evidence.left_running if not box.doomed):
        if time_enough and _within_reach(evidence, box):
            yield f"{box.handle.id} was left running"
        elif reported.get(box.pod.name) is not Outcome.UNKNOWN and Kind.DEGRADED not in told:
            yield f"{box.handle.id} was left running, and nothing says so"
    faults = evidence.scenario.faults
    api_lost = any(faults.get(fault, NEVER) < TRIGGER_AT for fault in API_FAULTS)
    if api_lost and evidence.happenings("term") and Kind.API_LOST not in told:
        yield "the loss of the API server was not reported"
    if "disk" in faults and Kind.DEGRADED not in told:
        yield "the loss of the disk was not reported"


def each_container_is_stopped_once(evidence):
    """Not one of the seven, but what operators would notice first."""
    (ended,) = evidence.happenings("cancel", "power off")
    yield from (str(each) for each in evidence.happenings("restart") if each.at < ended.at)
    faults = evidence.scenario.faults.keys() & {"runtime-down", "runtime-hangs"}
    terms = Counter((each.pod, each.detail) for each in evidence.happenings("term"))
    # With the runtime gone, nothing can tell whether the kubelet's signal was sent.
    yield from (f"{name} had {n} SIGTERMs" for name, n in terms.items() if n > 1 and not faults)
    yield from (f"the task {name} was left" for name in evidence.leftover_tasks)


PROMISES = (
    critical_pods_go_last,
    the_host_is_released_in_time,
    nothing_is_drained_unasked,
    no_running_pod_is_called_gone,
    only_replaceable_pods_are_deleted,
    the_node_is_put_back,
    a_loss_only_degrades_the_drain,
    each_container_is_stopped_once,
)


def broken(evidence):
    found = {promise.__name__: list(promise(evidence)) for promise in PROMISES}
    return {name: ways for name, ways in found.items() if ways}
