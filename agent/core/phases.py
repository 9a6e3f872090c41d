"""What asks for a drain, and the phases that a drain goes through."""

import enum
from dataclasses import dataclass


class Trigger(enum.StrEnum):
    LOGIND = "logind"
    SYSTEMD = "systemd"  # a shutdown that bypassed logind
    MANUAL = "manual"


@dataclass(frozen=True)
class DrainRequest:
    """All that a trigger may do is to make one of these.

    What follows the drain depends on the trigger: a shutdown gets the lock released, and a manual
    drain holds the node until root resumes it.
    """

    trigger: Trigger
    whole: bool = True  # False: only evict the regular pods
    limit: float | None = None  # the seconds that logind or the caller allows


class Phase(enum.StrEnum):
    """In the order in which they come."""

    ANNOUNCING = "announcing"
    EVICTING = "evicting"
    MOVING = "moving"  # evicting, with the kubelet paused
    STOPPING = "stopping-in-place"
    DRAINED = "drained"
    RETURNING = "returning"
    IDLE = "idle"

    def is_after(self, other: "Phase") -> bool:
        order = list(Phase)
        return order.index(self) > order.index(other)


# A drain skips to DRAINED when its time is up. Each request that does not merge into a running
# drain gets a record of its own, so nothing leads out of IDLE.
NEXT_PHASES: dict[Phase, set[Phase]] = {
    Phase.ANNOUNCING: {Phase.EVICTING, Phase.DRAINED, Phase.RETURNING},
    Phase.EVICTING: {Phase.MOVING, Phase.STOPPING, Phase.DRAINED, Phase.RETURNING},
    Phase.MOVING: {Phase.EVICTING, Phase.RETURNING},
    Phase.STOPPING: {Phase.DRAINED, Phase.RETURNING},
    Phase.DRAINED: {Phase.RETURNING},
    Phase.RETURNING: {Phase.IDLE},
    Phase.IDLE: set(),
}


class KubeletState(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"  # with SIGSTOP
    STOPPED = "stopped"
