"""The running agent's state, as D-Bus, systemd and the metrics show it."""

import enum
from dataclasses import dataclass

from agent.core.phases import Phase


class State(enum.StrEnum):
    PROTECTED = "protected"
    UNPROTECTED = "unprotected"
    STANDBY = "standby"
    DISABLED = "disabled"
    DRAINING = "draining"
    DRAINED = "drained"


@dataclass(frozen=True)
class Status:
    state: State
    summary: str
    lock_held: bool
    available_seconds: float
    wanted_seconds: float
    node: str
    pods: int
    api: str  # "ok", or what is wrong
    cgroup_version: int
    version: str
    settings: str = "ok"  # or why the file is not in use
    phase: str = Phase.IDLE.value
