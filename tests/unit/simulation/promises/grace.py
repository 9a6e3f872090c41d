"""Each pod gets the grace that "Time" in docs/drain.md gives it, and no more."""

import math

from tests.unit.simulation.promises import clock, faults, standing, steps
from tests.unit.simulation.promises.verdict import require

# A call that the runtime dropped began the pod's turn too, and its grace ran from then.
SIGNALS = ("hook", "term", "kill", "drop a call")
SHORT_STEP = 4  # once the margin is gone, a step with less can lose its turn
LAST_SECOND = 1  # and any step can lose this much, to the SIGKILL and the unmounts before it
AFTER_HOOK = 2  # as under the kubelet, a signal that had to wait still gets this long to work
RUNTIME_LAG = 2  # for the runtime's own SIGKILL, before the agent sends one
NO_MARGIN = "the margin was gone, and its step has under 4 s"


def terminations(evidence):
    """For each pod that was signalled: its first signal, and its first SIGKILL if it had one."""
    for name in evidence.tenants:
        if signals := evidence.happenings(*SIGNALS, pod=name):
            yield signals[0], next(iter(evidence.happenings("kill", pod=name)), None)


def call_lag(evidence):
    """A grace runs from when the call to the runtime is made, and not from when it lands."""
    return evidence.scenario.latency + 0.11


def _owed(evidence, began, until):
    shares = clock.shares(evidence, began.pod, began, until)
    return min((min(share.grace, share.ends_at - began.at) for share in shares), default=None)


def each_pod_gets_its_grace(evidence):
    """The least of its own, its band's and what its step has left."""
    drained = evidence.drained
    for began, kill in terminations(evidence):
        excuse = faults.shut_down_by_kubelet(evidence, began.pod)
        if kill and (owed := _owed(evidence, began, kill.at)) is not None:
            lived = kill.at - began.at
            kept = lived >= math.floor(owed) - call_lag(evidence)
            yield require(kept, f"{kill}, after {lived:.2f} of its {owed:.2f}s", excuse)
        # A pod that exits in good time shows its grace only in the report.
        entry = drained.reported_pods.get(began.pod)
        same_drain = began.at < drained.at <= standing.undone_at(evidence, began.at)
        if entry and entry["startSeconds"] is not None and same_drain:
            given, owed = entry["graceSeconds"], _owed(evidence, began, drained.at) or 0
            kept = given >= max(1, math.floor(owed))
            yield require(kept, f"{began.pod} was given {given} of its {owed:.2f}s")


def a_pause_costs_no_grace(evidence):
    """A pod that waited while the kubelet was paused gets what its step had left before that."""
    for began, kill in terminations(evidence):
        pauses = [
            pause
            for pause in evidence.by_agent("pause the kubelet")
            if pause.at
            < began.at
            < evidence.first("unpause the kubelet", "stop the kubelet", since=pause.at) + 1
        ]
        refused = evidence.happenings("refuse", pod=began.pod)
        if not (kill and pauses and evidence.happenings("delete", pod=began.pod)) or refused:
            continue
        if (owed := _owed(evidence, began._replace(at=pauses[0].at), kill.at)) is not None:
            lived = kill.at - began.at
            owed -= faults.seconds(faults.absences(evidence), pauses[0].at, kill.at)
            kept = lived >= math.floor(owed) - call_lag(evidence) - LAST_SECOND
            excuse = faults.shut_down_by_kubelet(evidence, began.pod)
            yield require(kept, f"{kill}, after a pause and {lived:.2f} of its {owed:.2f}s", excuse)


def each_step_gets_its_floor(evidence):
    """However long the earlier steps take, a pod that stops in place gets its floor."""
    for began, kill in terminations(evidence):
        if not kill or evidence.happenings("delete", "refuse", pod=began.pod):
            continue
        if shares := list(clock.shares(evidence, began.pod, began, kill.at)):
            owed = min(min(share.grace, share.floor) for share in shares)
            lived, since = kill.at - began.at, min(each.allowance.since for each in shares)
            if began.at + owed > min(share.ends_at for share in shares):
                owed -= LAST_SECOND
            owed -= faults.seconds(faults.absences(evidence), since, kill.at)
            kept = lived >= math.floor(owed) - call_lag(evidence)
            excuse = faults.shut_down_by_kubelet(evidence, began.pod)
            if min(share.floor for share in shares) < SHORT_STEP and began.at + owed > min(
                each.ends_at for each in shares
            ):
                excuse = NO_MARGIN
            yield require(kept, f"{kill}, after {lived:.2f} of its floor of {owed:.2f}s", excuse)


def no_container_is_killed_unwarned(evidence):
    for kill in evidence.happenings("kill"):
        before = [
            each
            for each in evidence.happenings("term", "drop a call", pod=kill.pod)
            if each.detail == kill.detail and each.at <= kill.at
        ]
        excuse = "the runtime dropped the call that was to signal the container" * bool(before)
        shares = clock.shares(evidence, kill.pod, kill, kill.at) if not before else ()
        if any(each.guarantee < SHORT_STEP and kill.at > each.ends_at for each in shares):
            excuse = NO_MARGIN
        yield require(any(each.what == "term" for each in before), f"{kill}, unwarned", excuse)


def no_pod_outstays_its_grace(evidence):
    """While a drain is in a hurry, a pod is killed once its own grace or its band's is over."""
    for began, _ in terminations(evidence):
        tenant = evidence.tenants[began.pod]
        settings = evidence.scenario.settings
        views = tenant.pod, steps.as_the_runtime_shows(tenant.pod)
        band = max(
            steps.step_of(pod, settings).band_seconds
            for pod in views[: 1 + (began.pod not in began.listed)]
        )
        grace = max(1, min(steps.own_grace(tenant.pod), band))
        # The agent takes over from a kubelet that is overdue, and gives the pod its grace afresh.
        late = began.by == "kubelet" and faults.runtime_fails(
            evidence, tenant, began.at, began.at + grace + 2
        )
        due_at = began.at + grace * (1 + late) + AFTER_HOOK + RUNTIME_LAG + 1 + 2 * late
        due_at += faults.seconds(faults.absences(evidence), began.at, due_at)
        if any(
            e.hurried and standing.works_until(evidence, e) > due_at - 3 and e.until > due_at
            for e in standing.in_force(evidence, began.at)
        ):
            then = evidence.as_of(due_at)
            for box in (box for box in began.running if box.pod.name == began.pod):
                excuse = faults.out_of_reach(evidence, box, then)
                if faults.overlap(faults.freezes(evidence), due_at, due_at):
                    excuse = "the agent was frozen"
                elif evidence.first("lose the log") < due_at:
                    excuse = "the agent had lost the drain's log"
                yield require(
                    box not in then.running, f"{box.handle.id} still ran at {due_at:.2f}", excuse
                )


CHECKS = (
    each_pod_gets_its_grace,
    a_pause_costs_no_grace,
    each_step_gets_its_floor,
    no_container_is_killed_unwarned,
    no_pod_outstays_its_grace,
)
