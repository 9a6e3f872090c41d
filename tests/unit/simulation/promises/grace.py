"""Each pod gets the grace that "Time" in docs/drain.md gives it."""

import math

from tests.unit.simulation.promises import clock
from tests.unit.simulation.promises.verdict import require

SIGNALS = ("hook", "term", "kill")


def first_kills(evidence):
    """For each pod that was killed: the beginning of its termination, and its first SIGKILL."""
    for name in evidence.tenants:
        if kills := evidence.happenings("kill", pod=name):
            # A call that the runtime dropped was the pod's turn too, and its grace ran from then.
            yield evidence.happenings(*SIGNALS, "drop a call", pod=name)[0], kills[0]


def call_lag(evidence):
    """A grace runs from when the call to the runtime is made, and not from when it lands."""
    return evidence.scenario.latency + 0.11


def _owed(evidence, began, until):
    shares = clock.shares(evidence, began.pod, began, until)
    return min((min(share.grace, share.ends_at - began.at) for share in shares), default=None)


def each_pod_gets_its_grace(evidence):
    """The least of its own, its band's and what its step has left."""
    for began, kill in first_kills(evidence):
        if (owed := _owed(evidence, began, kill.at)) is not None:
            lived = kill.at - began.at
            kept = lived >= math.floor(owed) - call_lag(evidence)
            yield require(kept, f"{kill}, after {lived:.2f} of the {owed:.2f}s that it is owed")
    # A pod that exits in good time shows its grace only in the report.
    for name, entry in evidence.drained.reported_pods.items():
        signals = evidence.happenings(*SIGNALS, pod=name)
        if signals and entry["startSeconds"] is not None and signals[0].at < evidence.drained.at:
            owed = _owed(evidence, signals[0], evidence.drained.at)
            if owed is not None:
                given = entry["graceSeconds"]
                kept = given >= max(1, math.floor(owed))
                yield require(kept, f"{name} was given {given} of the {owed:.2f}s that it is owed")
