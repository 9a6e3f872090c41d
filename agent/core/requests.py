"""Who can ask for a drain, and what can be asked for with it."""

import enum
from dataclasses import dataclass, replace


class Trigger(enum.StrEnum):
    LOGIND = "logind"
    SYSTEMD = "systemd"  # a shutdown that bypassed logind
    MANUAL = "manual"
    NOTICE = "notice"  # a cloud's warning


@dataclass(frozen=True)
class Wording:
    """How messages speak of a trigger."""

    title: str  # heads a report
    cause: str  # says in the journal why the drain began
    limit: str  # what to raise if the drain had too little time


_LOGIND_LIMIT = "logind's InhibitDelayMaxSec"
WORDING = {
    Trigger.LOGIND: Wording("Shutdown", "logind announced a shutdown", _LOGIND_LIMIT),
    Trigger.SYSTEMD: Wording(
        "Shutdown without logind", "systemd is shutting down without logind", _LOGIND_LIMIT
    ),
    Trigger.MANUAL: Wording("Manual drain", "root asked for it", "--deadline"),
    Trigger.NOTICE: Wording(
        "Drain for a notice", "a notice came", "the warning that the cloud gives"
    ),
}


class Action(enum.StrEnum):
    REBOOT = "reboot"
    POWEROFF = "poweroff"

    @property
    def method(self) -> str:
        """Its name on the bus, both logind's and the agent's."""
        return "Reboot" if self is Action.REBOOT else "PowerOff"


class Hold(enum.IntEnum):
    """How long a request wants the node to stay cordoned. Of several, the longest counts."""

    NONE = 0
    UNTIL_BOOT = 1  # or until `nodegrace resume`, if that comes first
    UNTIL_RESUME = 2


@dataclass(frozen=True)
class Intent:
    """What root or a notice asks for, beyond the drain itself."""

    reason: str = ""
    action: Action | None = None  # what is to follow the drain
    keep_budgets: bool = False  # stored so that the mode can be derived; read the policy instead
    in_place: bool = False
    stay_cordoned: bool = False

    def after(self, earlier: "Intent") -> "Intent":
        """A request that takes over from another keeps what that one was for."""
        return replace(
            self,
            reason=self.reason or earlier.reason,
            action=self.action or earlier.action,
            stay_cordoned=self.stay_cordoned or earlier.stay_cordoned,
        )
