"""What asks for a drain, and the phases that a drain goes through."""

import enum
from dataclasses import dataclass, replace

DEFAULT_PATIENCE = 3600.0  # after this, a request that can wait gives up


class Trigger(enum.StrEnum):
    LOGIND = "logind"
    SYSTEMD = "systemd"  # a shutdown that bypassed logind
    MANUAL = "manual"
    NOTICE = "notice"  # a cloud's warning

    @property
    def is_shutdown(self) -> bool:
        return self in (Trigger.LOGIND, Trigger.SYSTEMD)


class Action(enum.StrEnum):
    REBOOT = "reboot"
    POWEROFF = "poweroff"

    @property
    def method(self) -> str:
        """Its name on the bus, both logind's and the agent's."""
        return "Reboot" if self is Action.REBOOT else "PowerOff"


@dataclass(frozen=True)
class Intent:
    """What root or a notice asks for, beyond the drain itself."""

    reason: str = ""
    action: Action | None = None  # what is to follow the drain
    keep_budgets: bool = False  # wait for Jobs, budgets and graces, or give up
    in_place: bool = False
    stay_cordoned: bool = False

    def after(self, earlier: "Intent") -> "Intent":
        """A request that joins or takes over from another keeps what that one was for."""
        return replace(
            self,
            reason=self.reason or earlier.reason,
            action=self.action or earlier.action,
            stay_cordoned=self.stay_cordoned or earlier.stay_cordoned,
        )


@dataclass(frozen=True)
class DrainRequest:
    """All that a trigger may do is to make one of these.

    After a shutdown's drain the lock is released. After any other, the intent's action follows,
    or the node is held until it is resumed.
    """

    trigger: Trigger
    whole: bool = True  # False: only evict the regular pods
    limit: float | None = None  # the seconds that logind or the caller allows
    intent: Intent = Intent()


class Phase(enum.StrEnum):
    """In the order in which they come."""

    WAITING = "waiting"  # for a slot, for Jobs and for held pods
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
    Phase.WAITING: {Phase.ANNOUNCING, Phase.RETURNING},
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
