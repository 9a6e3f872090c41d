"""What each agent says of itself on its Node, for `kubectl nodegrace` to read."""

from dataclasses import dataclass

STATUS_MARK = "nodegrace.io/status"
# An agent that found no set-up does not keep asking. The plugin sets this to make it look again.
LOOK_MARK = "nodegrace.io/look-again"

STOPPED = "stopped"  # the state of an agent that has exited
# These are the phases that are not a drain's.
CHECKING, QUEUED, SHUTTING_DOWN, RECOVERING = "checking", "queued", "shutting-down", "recovering"


@dataclass(frozen=True)
class Published:
    """It has no field that changes with time alone, so an idle agent never has to write it."""

    version: str = ""
    boot_id: str = ""
    state: str = ""
    protected: bool = False
    reboot_required: bool = False
    is_set_up: bool = False  # it has found the cluster's policy, and so would see a roll
    phase: str = ""
    request: str = ""
    waiting_for: str = ""
    remedy: str = ""
    last_request: str = ""
    last_result: str = ""  # completed, degraded, gave-up, cancelled or interrupted
    last_message: str = ""
    last_started: int = 0  # since the epoch
    roll: str = ""  # the ID of the last roll that named this boot
    roll_outcome: str = ""
    roll_reason: str = ""
