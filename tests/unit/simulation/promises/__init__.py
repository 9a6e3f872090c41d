"""The promises, judged by the node's own diary. Each check yields the ways in which it was broken.

The first ten are those of docs/drain.md, in order.
"""

from collections import Counter
from dataclasses import replace

from agent.core.events import Kind
from agent.core.plan import LONG_FLOOR, make_plan
from agent.core.record import Outcome, Replacement, Result
from agent.core.status import State
from agent.core.timetable import Timetable
from tests.unit.simulation.promises import grace
from tests.unit.simulation.scenario import (
    API_FAULTS,
    API_HICCUPS,
    KUBELET_FAULTS,
    NEVER,
    RUNTIME_FAULTS,
    TRIGGER_AT,
)

TOUCHES = ("hook", "term", "kill", "delete")
NOTICE = 2.5  # to poll logind, perhaps after a crash, and for a request under way to land


def tenants_of(evidence):
    return {tenant.pod.name: tenant for tenant in evidence.scenario.tenants}


def _by_agent(evidence, *kinds):
    return [each for each in evidence.happenings(*kinds) if each.by == "agent"]


def first(evidence, *kinds):
    return min((each.at for each in evidence.happenings(*kinds)), default=NEVER)


def _will_be_replaced(pod):
    if pod.controller in ("ReplicaSet", "StatefulSet", "Job"):
        return not pod.pinned
    return pod.controller == "Workflow" and pod.restarts and not pod.pinned


def _to_evict(evidence, pod):
    """Whether a drain without `--all` is about this pod."""
    movable = _will_be_replaced(pod) or pod.controller == "VirtualMachineInstance"
    return movable and not pod.critical and evidence.scenario.settings.evict


def _undisturbed(evidence):
    """Whether the agent was there to run the last request, knew of it, and was left to finish."""
    scenario = evidence.scenario
    cancelled = scenario.cancelled_at <= evidence.drained.at
    answers = [each.detail for each in evidence.happenings("answer Drain")]
    accepted = answers[bool(scenario.earlier) :] == [""]
    deaf = scenario.has("bus-lost") and scenario.crashes
    absent = evidence.happenings("lose the log", "freeze the agent") or deaf
    # An agent that is killed just as systemd stops it is not started again.
    stopped_at, ends_at = first(evidence, "systemd stops"), TRIGGER_AT + scenario.available
    for crash in evidence.happenings("crash"):
        absent = absent or abs(crash.at - stopped_at) < 0.6 or crash.at > ends_at - 1.5
        # logind does not say when its limit began, so an agent that missed the signal is late.
        absent = absent or (abs(crash.at - TRIGGER_AT) < 0.001 and scenario.limit)
    return (scenario.shutdown or accepted) and not cancelled and not absent


def _within_reach(evidence, box):
    """Whether anything could have stopped it."""
    scenario = evidence.scenario
    no_api = scenario.has(*API_FAULTS) or (scenario.crashes and _own_server(evidence))
    listed = not box.tenant.arrives_at and (scenario.saved_list or not no_api)
    if scenario.processes_visible and listed:
        return True
    runtime_works = not scenario.has(*RUNTIME_FAULTS)
    return runtime_works and (scenario.processes_visible or not box.tenant.calls_hang)


def _own_server(evidence):
    return any(tenant.component == "kube-apiserver" for tenant in evidence.scenario.tenants)


def _api_is_well(evidence):
    return not evidence.scenario.has(*API_FAULTS, "api-slow")


def _all_is_well(evidence):
    return _api_is_well(evidence) and not evidence.scenario.has(*KUBELET_FAULTS, *RUNTIME_FAULTS)


def _plan(evidence, limit=None, at=NEVER):
    scenario = evidence.scenario
    pods = [tenant.pod for tenant in scenario.tenants if tenant.arrives_at <= at]
    # The runtime does not vouch for a forged pod, so the agent takes it for an ordinary one.
    pods += [replace(pod, static_uid=None, controller=None) for pod in scenario.forged_pods]
    return make_plan(pods, scenario.settings, limit)


def _first_guarantee(evidence):
    """A pod that arrives changes the plan, and the step may have opened before or after that."""
    moments = {tenant.arrives_at for tenant in evidence.scenario.tenants}
    plans = (_plan(evidence, evidence.scenario.limit, at) for at in moments)
    return min(plan.steps[0].guarantee for plan in plans if plan.steps)


def _time_enough(evidence):
    """A step takes a second at least, and a short limit may not stretch to them all."""
    scenario, state = evidence.scenario, evidence.record.state
    # Each step costs four round trips more where only the runtime can reach the containers.
    a_step = 2 + 4 * scenario.latency * (not scenario.processes_visible)
    crashes = evidence.happenings("crash")
    needed = a_step * (len(_plan(evidence).steps) + 2 * len(crashes)) + 4
    # Once the margin is gone, slow calls or a crash can use up the whole of a short step.
    steps = _plan(evidence, state.plan_limit).steps
    after_crash = min((state.deadline_at - crash.at for crash in crashes), default=NEVER)
    # So can a late pod that neither the API nor the runtime showed while there was time for it.
    blind = scenario.has(*API_FAULTS) and scenario.has(*RUNTIME_FAULTS)
    unplanned = blind and any(tenant.arrives_at for tenant in scenario.tenants)
    lost = a_step + 1 if unplanned or after_crash < a_step * len(steps) else float(a_step > 2.5)
    squeezed = after_crash < a_step + 1 or any(step.guarantee < lost for step in steps)
    return min(scenario.available, state.plan_limit) >= needed and not squeezed


def critical_pods_go_last(evidence):
    tenants = tenants_of(evidence)
    if evidence.happenings("freeze the agent", "resume", "lose the log"):
        return
    touches = [each for each in _by_agent(evidence, *TOUCHES) if tenants[each.pod].pod.critical]
    refusals = [each for each in evidence.happenings("refuse") if tenants[each.pod].pod.critical]
    began_at = min((each.at for each in touches + refusals), default=NEVER)
    for touch in touches:
        of_etcd = tenants[touch.pod].component == "etcd"
        for box in touch.running:
            # A pod that arrives later joins the next step.
            too_late = box.tenant.arrives_at > began_at - NOTICE - 1
            goes_first = not box.pod.critical or (of_etcd and not box.pod.labels)
            if goes_first and not too_late and _within_reach(evidence, box):
                yield f"{touch}, while {box.handle.id} ran"


def the_host_is_released_in_time(evidence):
    scenario = evidence.scenario
    if scenario.shutdown and _undisturbed(evidence):
        held = evidence.released_at - TRIGGER_AT
        # logind's own limit covers the moments in which no agent runs.
        crashed = evidence.happenings("crash")
        if held > scenario.available + 0.01 + 0.6 * len(crashed) and not (
            crashed and scenario.limit
        ):
            yield f"held for {held}"


def nothing_is_drained_unasked(evidence):
    scenario, tenants, earlier = evidence.scenario, tenants_of(evidence), evidence.scenario.earlier
    ended_at = first(evidence, "cancel", "power off")
    unaware = scenario.has("bus-lost", "agent-frozen") and ended_at == first(evidence, "cancel")
    # A drain by hand outlasts a shutdown that came and went while no agent ran.
    record, crashed = evidence.record, first(evidence, "crash") <= ended_at
    missed = earlier and scenario.shutdown and crashed
    unaware |= bool(missed and record and not record.state.shutting_down)
    whole = scenario.whole or (earlier and earlier.whole)
    for touch in _by_agent(evidence, *TOUCHES, "stop the kubelet", "pause the kubelet"):
        if not scenario.trigger or touch.at < scenario.begins_at:
            yield f"{touch}, with no trigger"
        elif touch.at > ended_at + NOTICE and not unaware:
            yield f"{touch}, after the drain was over"
        elif touch.what == "pause the kubelet" and any(each.service for each in tenants.values()):
            continue
        elif touch.what == "stop the kubelet" and touch.at > first(evidence, "lose the log"):
            continue  # it is restarted, since nothing shows whether it was paused
        elif not whole and not (touch.pod and _to_evict(evidence, tenants[touch.pod].pod)):
            yield f"{touch}, which is no eviction of a regular pod"


def no_running_pod_is_called_gone(evidence):
    for report in evidence.happenings("report", "detach"):
        if report.detail != "0":
            yield f"{report} containers still running"
    for removal in evidence.happenings("remove"):
        if removal.detail or any(box.pod.name == removal.pod for box in removal.running):
            yield str(removal)


def only_replaceable_pods_are_deleted(evidence):
    tenants = tenants_of(evidence)
    for deletion in evidence.happenings("delete", "remove"):
        if not _will_be_replaced(tenants[deletion.pod].pod):
            yield str(deletion)


def the_node_is_put_back(evidence):
    if evidence.end.marks != evidence.marks_before:
        yield f"the Node had {evidence.marks_before}, and has {evidence.end.marks}"
    if not evidence.scenario.soft_reboot:
        for lifted in evidence.happenings("uncordon"):
            if lifted.at > first(evidence, "power off") + NOTICE and lifted.detail != "second":
                yield "the cordon was lifted before the kubelet had reported in"


def a_loss_only_degrades_the_drain(evidence):
    errors = (entry for entry in evidence.log if entry["log_level"] in ("error", "exception"))
    yield from (entry["event"] for entry in errors if entry.get("kind") != Kind.SETTINGS_INVALID)
    yield from (f"left behind: {name}" for name in evidence.leftovers)
    scenario = evidence.scenario
    if not (scenario.whole and _undisturbed(evidence)):
        return
    if not evidence.record or evidence.record.state.result is Result.CANCELLED:
        yield "the last request did not end in a drain"
        return
    if _time_enough(evidence):
        if evidence.record.state.result is not Result.COMPLETED:
            yield f"the drain is {evidence.record.state.result}"
        left = (box for box in evidence.drained.running if _within_reach(evidence, box))
        yield from (f"{box.handle.id} was left running" for box in left)
    lasting = (fault for fault in API_FAULTS if scenario.lasts.get(fault, NEVER) == NEVER)
    api_lost = any(scenario.faults.get(fault, NEVER) < scenario.begins_at for fault in lasting)
    told = evidence.said(Kind.API_LOST) or evidence.said(Kind.DEGRADED)
    if api_lost and evidence.happenings("term") and not told:
        yield "the loss of the API server was not reported"
    if scenario.has("disk") and not evidence.said(Kind.DEGRADED):
        yield "the loss of the disk was not reported"


def the_kubelet_finishes_its_work_first(evidence):
    scenario, record = evidence.scenario, evidence.record
    stops = _by_agent(evidence, "stop the kubelet", "pause the kubelet")
    woken_at = max((each.at for each in evidence.happenings("unpause the kubelet")), default=0)
    stops = [each for each in stops if each.what == "stop the kubelet" or each.at > woken_at]
    if not (
        stops and _all_is_well(evidence) and scenario.whole and _undisturbed(evidence) and record
    ):
        return
    if scenario.earlier and (scenario.earlier.whole or scenario.earlier.resumed):
        return  # the last record does not show how much time the first drain had
    plan = _plan(evidence, record.state.plan_limit)
    # A step keeps its whole guarantee if none of its pods could be evicted.
    refused = {entry.uid for entry in record.pods.values() if not entry.deleted}
    in_place = [
        step
        for step in plan.steps
        if step.critical or step.stops_in_place or {pod.local_uid for pod in step.pods} <= refused
    ]
    handed_over = (len(plan.steps) - len(in_place)) * max(2, LONG_FLOOR * plan.scale)
    if stops[0].at > Timetable(record.state, plan).slack_until(in_place) - handed_over - 1:
        return
    released = {each.pod for each in evidence.happenings("release") if each.at <= stops[0].at}
    for tenant in scenario.tenants:
        pod, stuck = tenant.pod, tenant.pod.persistent and tenant.unmount_takes > 1
        unlucky = stuck or tenant.calls_hang or any(each.unkillable for each in tenant.containers)
        unlucky |= bool(tenant.arrives_at) or (tenant.webhook_until and tenant.undeletable)
        needs_it = (pod.persistent or pod.controller == "Job") and _will_be_replaced(pod)
        if needs_it and _to_evict(evidence, pod) and not unlucky and pod.name not in released:
            yield f"{stops[0]}, before it had released {pod.name}"


def there_is_a_way_back(evidence):
    end = evidence.end
    if not end.status or (end.status.state, end.status.phase) != (State.PROTECTED, "idle"):
        yield f"the agent is not back: {end.status}"
    log_lost = evidence.happenings("lose the log")
    if end.kubelet_running != evidence.kubelet_ran and not (log_lost and end.kubelet_running):
        yield "the kubelet is not as it was"
    going_down = first(evidence, "systemd stops"), first(evidence, "cancel", "power off")
    for harm in evidence.happenings("sweep", "detach"):
        if not going_down[0] <= harm.at <= going_down[1]:
            yield f"{harm}, on a node that is not going down"


def _first_step(evidence):
    """Its pods, and the seconds that they can count on, if nothing got in the drain's way."""
    scenario = evidence.scenario
    plain = not (scenario.earlier or scenario.has(*API_HICCUPS) or scenario.one_unit)
    if not (plain and scenario.trigger and _all_is_well(evidence) and _undisturbed(evidence)):
        return [], 0
    steps = _plan(evidence, scenario.limit).steps
    if not steps or not _time_enough(evidence) or scenario.forged_mirror_of:
        return [], 0
    pods = [tenants_of(evidence)[uid] for uid in sorted(steps[0].to_evict)]
    hooks = min(scenario.hook_takes, scenario.settings.hook_timeout)
    seconds = _first_guarantee(evidence) - max(hooks, scenario.settings.settle_time) - 2
    return [tenant for tenant in pods if not tenant.arrives_at], seconds


def _first_touch(evidence, name):
    touches = evidence.happenings("hook", "term", "kill", pod=name)
    return touches[0].at if touches else NEVER


def a_pod_serves_until_it_is_replaced(evidence):
    scenario, (tenants, seconds) = evidence.scenario, _first_step(evidence)
    served_at = {each.detail: each.at for each in reversed(evidence.happenings("serve"))}
    for name in scenario.served_elsewhere:
        served_at |= {f"default/{name}": 0, f"kube-system/{name}": 0}
    # A crowd waits for the pods that need the kubelet, and has only the time that they leave.
    crowded = scenario.whole and len(tenants) > scenario.crowd
    for tenant in tenants if scenario.has_endpoints else ():
        pod, deletions = tenant.pod, evidence.happenings("delete", pod=tenant.pod.name)
        covered = tenant.service and pod.controller == "ReplicaSet" and not pod.persistent
        if not (covered and deletions) or evidence.happenings("refuse", pod=pod.name):
            continue
        evicted_at = deletions[0].at
        ready_at = max(evicted_at, served_at.get(f"{pod.namespace}/{tenant.service}", NEVER))
        in_sight = scenario.other_node or tenant.placed_in < 1.5
        in_time = ready_at + 3 < min(
            TRIGGER_AT + min(seconds / 2, seconds - pod.grace),
            evicted_at + scenario.settings.replacement_wait,
        )
        if crowded and evidence.happenings("refuse"):
            continue
        if in_sight and in_time and _first_touch(evidence, pod.name) < ready_at + 1.9:
            yield f"{pod.name} was signalled too soon for a Service that was served at {ready_at}"
    for entry in evidence.record.pods.values() if evidence.record else ():
        ready_at = min(
            (served_at.get(f"{entry.namespace}/{name}", NEVER) for name in entry.services),
            default=0,
        )
        if entry.replacement is Replacement.READY and ready_at > evidence.drained.at:
            yield f"{entry.name} is said to have been replaced"


def a_pause_costs_no_grace(evidence):
    if evidence.scenario.crashes or not evidence.happenings("pause the kubelet"):
        return
    for tenant in _first_step(evidence)[0]:
        name = tenant.pod.name
        kills, entry = evidence.happenings("kill", pod=name), evidence.record.pods.get(name)
        if kills and entry and not (tenant.calls_hang or evidence.happenings("refuse", pod=name)):
            lived = kills[0].at - _first_touch(evidence, name)
            if lived < entry.grace - 1:
                yield f"{name} was killed after {lived} of its {entry.grace}s"


def the_kubelet_is_not_left_paused(evidence):
    scenario, drained = evidence.scenario, evidence.drained
    if scenario.trigger == "evict" and not scenario.earlier and evidence.kubelet_ran:
        over = drained.status and drained.status.phase == "drained"
        if over and not drained.kubelet_running:
            yield "the drain is over, and the kubelet is paused"


def each_container_is_signalled_once(evidence):
    scenario = evidence.scenario
    # Once a drain is undone or forgotten, the kubelet rightly treats its pods as any others.
    ended_at = first(evidence, "cancel", "power off", "resume", "lose the log")
    if not scenario.has("agent-frozen") and not (scenario.has("bus-lost") and scenario.crashes):
        yield from (str(each) for each in evidence.happenings("restart") if each.at < ended_at)
    # With the runtime gone, nothing can tell whether the kubelet's signal was sent.
    if not scenario.has(*RUNTIME_FAULTS):
        terms = Counter((e.pod, e.detail) for e in evidence.happenings("term") if e.at < ended_at)
        yield from (f"{name} had {number} SIGTERMs" for name, number in terms.items() if number > 1)


def budgets_are_waited_for(evidence):
    scenario = evidence.scenario
    for forced in (each for each in evidence.happenings("delete") if each.detail == "forced"):
        refusals = evidence.happenings("refuse", pod=forced.pod)
        if not refusals:
            yield f"{forced}, though its eviction was never refused"
        elif not scenario.earlier and not scenario.crashes and _api_is_well(evidence):
            step = _plan(evidence, scenario.limit).steps[0]
            own_step = forced.pod in step.to_evict and not scenario.has("agent-frozen")
            # Hooks and load balancers may take half of the step.
            too_soon = forced.at - TRIGGER_AT < _first_guarantee(evidence) / 6
            if own_step and _time_enough(evidence) and too_soon:
                yield f"{forced}, before a third of the step had passed"


def the_api_is_used_while_it_answers(evidence):
    scenario, drained = evidence.scenario, evidence.drained
    if not (scenario.trigger and _undisturbed(evidence)) or _own_server(evidence):
        return
    ends = [scenario.faults[each] + scenario.lasts.get(each, NEVER) for each in scenario.faults]
    api_back_at = max(
        (end for each, end in zip(scenario.faults, ends, strict=True) if each.startswith("api")),
        default=0,
    )
    state = evidence.record and evidence.record.state
    if not (state and state.ended_at and _time_enough(evidence)) or scenario.crashes:
        return
    # The agent sends nothing more once it stops the node's own etcd.
    tenants, touches = tenants_of(evidence), _by_agent(evidence, *TOUCHES)
    of_etcd = [each.at for each in touches if tenants[each.pod].component == "etcd"]
    if api_back_at and min([state.ended_at, *of_etcd]) < api_back_at + 6:
        return
    wanted = scenario.settings.evict and scenario.uncordoned_at == NEVER
    if wanted and not drained.marks[2]:
        yield "the node was not cordoned"
    # Any other request that vanishes on a server that goes on answering is only reported.
    vanished = any("did not answer in time" in message for message in evidence.said(Kind.DEGRADED))
    lost = len(evidence.said(Kind.API_LOST)) > str(evidence.log).count("server answers again")
    warned = lost or vanished or "no time left to" in str(evidence.said(Kind.DEGRADED))
    for entry in evidence.record.pods.values() if state.stops_all_pods and not warned else ():
        gone = entry.deleted and entry.outcome is Outcome.EXITED and not entry.note
        listed = drained.objects.get(entry.uid)
        removable = listed and _will_be_replaced(listed) and not scenario.has(*RUNTIME_FAULTS)
        if gone and removable and not tenants_of(evidence)[entry.name].webhook_until:
            yield f"the object of {entry.name} was left, and nothing says so"


def the_report_is_true(evidence):
    scenario, drained, record = evidence.scenario, evidence.drained, evidence.record
    if not record or record.state.result is not Result.COMPLETED:
        return
    if evidence.happenings("lose the log") or scenario.cancelled_at <= drained.at:
        return
    entries = {entry.name: entry for entry in record.pods.values()}
    blind = any("will be missed" in message for message in evidence.said(Kind.DEGRADED))
    for box in drained.running:
        in_scope = record.state.stops_all_pods or _to_evict(evidence, box.pod)
        seen = _within_reach(evidence, box) and box.tenant.arrives_at < record.state.ended_at - 1
        unknown = box.pod.name in entries and entries[box.pod.name].outcome is Outcome.UNKNOWN
        if in_scope and seen and not unknown and not blind and _api_is_well(evidence):
            yield f"{box.handle.id} runs, and the report does not say so"
    yield from _wrong_outcomes(evidence, entries)
    if len({step.title for step in record.steps}) < len(record.steps):
        yield "two steps have one title"
    for event in drained.events:
        if event["message"].startswith("The pod killed"):
            yield f"not a sentence: {event['message']}"


def _wrong_outcomes(evidence, entries):
    scenario, until = evidence.scenario, evidence.record.state.ended_at
    killed = {each.pod for each in evidence.happenings("kill") if each.at < until}
    undone = scenario.earlier and scenario.earlier.resumed
    for name in () if undone or scenario.has(*RUNTIME_FAULTS) else killed:
        if name not in entries or entries[name].outcome is Outcome.EXITED:
            yield f"{name} was killed, and the report does not say so"
    doomed = {box.pod.name for box in evidence.drained.boxes if box.doomed}
    for name, entry in entries.items():
        if entry.outcome is Outcome.KILLED and name not in doomed and "presumed" not in entry.note:
            yield f"{name} is said to have been killed"
    for forced in () if undone else evidence.happenings("delete"):
        named = forced.pod in entries and entries[forced.pod].overridden
        if forced.detail == "forced" and not (named and "overridden" in evidence.record.summary()):
            yield f"the summary does not name {forced.pod}, whose budget was overridden"


def the_status_is_true(evidence):
    scenario, drained, end = evidence.scenario, evidence.drained, evidence.end
    if scenario.trigger == "evict" and drained.status and drained.status.state is State.DRAINED:
        for box in drained.running:
            listed = drained.objects.get(box.pod.name)
            staying = listed and not listed.status.terminating and _to_evict(evidence, box.pod)
            settled = (
                box.tenant.arrives_at < drained.at - 1 and not drained.record.state.stops_all_pods
            )
            if staying and settled and _api_is_well(evidence):
                yield f"the node is said to be drained, and {box.handle.id} runs"
    mended = scenario.earlier and scenario.earlier.reload_to
    if (
        end.status
        and (end.status.settings == "ok") != (scenario.bad_file_at == NEVER)
        and not mended
    ):
        yield f"the settings are said to be {end.status.settings}"


def a_drain_keeps_its_settings(evidence):
    earlier = evidence.scenario.earlier
    if earlier and earlier.reload_to and _undisturbed(evidence):
        if not evidence.lock_held_at_trigger:
            yield "the lock was dropped while the node was drained"
        if evidence.record and evidence.record.settings != evidence.scenario.settings:
            yield "the drain took the new settings"


def each_pod_gets_its_grace(evidence):
    yield from (each.failure for each in grace.each_pod_gets_its_grace(evidence) if each.failure)


PROMISES = (
    each_pod_gets_its_grace,
    critical_pods_go_last,
    the_host_is_released_in_time,
    nothing_is_drained_unasked,
    no_running_pod_is_called_gone,
    only_replaceable_pods_are_deleted,
    the_node_is_put_back,
    a_loss_only_degrades_the_drain,
    the_kubelet_finishes_its_work_first,
    there_is_a_way_back,
    a_pod_serves_until_it_is_replaced,
    a_pause_costs_no_grace,
    the_kubelet_is_not_left_paused,
    each_container_is_signalled_once,
    budgets_are_waited_for,
    the_api_is_used_while_it_answers,
    the_report_is_true,
    the_status_is_true,
    a_drain_keeps_its_settings,
)


def broken(evidence):
    found = {promise.__name__: list(promise(evidence)) for promise in PROMISES}
    return {name: ways for name, ways in found.items() if ways}
