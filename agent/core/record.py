"""The record of a drain. It resumes the drain after a crash, and is the report afterwards."""

import enum
from collections import Counter
from dataclasses import dataclass, field, replace

from agent.core.phases import NEXT_PHASES, Intent, Phase
from agent.core.phases import Trigger as Trigger  # released under this module's name
from agent.core.plan import Method
from agent.core.roles import Role
from agent.core.settings import Settings
from agent.core.text import some_of

EARLIER_DRAIN = "the drain before this one"
BUDGET_OVERRIDDEN = "its disruption budget was overridden"
PRESUMED = "presumed, since the runtime did not say how it ended"
STUCK = "a volume stayed mounted"
WEBHOOK_OVERRIDDEN = "an admission webhook's refusal to evict it was overridden"
_OVERRIDES = (BUDGET_OVERRIDDEN, WEBHOOK_OVERRIDDEN)
_NO_HURRY = 1e9  # seconds; JSON has no infinity


class Result(enum.StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Outcome(enum.StrEnum):
    EXITED = "exited"
    KILLED = "killed"
    UNKNOWN = "unknown"


class Replacement(enum.StrEnum):
    """How the wait for a pod on another node ended."""

    READY = "ready"
    NOT_READY = "not-ready"
    NOT_SEEN = "not-seen"
    UNKNOWN = "unknown"

    def describe(self, took: str) -> str:
        return {
            Replacement.READY: f"a pod on another node was ready after {took}",
            Replacement.NOT_READY: f"its replacement was still not ready after {took}",
            Replacement.NOT_SEEN: f"no replacement showed on another node in {took}",
            Replacement.UNKNOWN: f"its replacement could not be followed beyond {took}",
        }[self]


# Every `_at` is on the monotonic clock, which all the processes of one boot share.


@dataclass
class DrainState:
    """What was asked for, how far the drain has got, and what it will have to undo."""

    boot_id: str
    trigger: Trigger
    whole: bool  # False: only evict the regular pods
    started: float  # since the epoch
    started_at: float
    available: float
    number: int = 0  # orders the reports, as a wall clock may not
    result: Result = Result.RUNNING
    ended_at: float | None = None
    spent: float = 0  # of the plan's total; latency is not in it
    prepared: bool = False  # the pre-drain hooks have been started
    concluded: bool = False  # the post-drain hooks have been started
    kubelet_stopped_at: float | None = None
    restart_kubelet: bool = False  # the agent paused or stopped a kubelet that was running
    returned: bool = False  # the phase is past DRAINED; readers of format 1 look for this field
    unmounted: bool = False  # the agent unmounted a volume without the kubelet's knowledge
    phase: Phase = Phase.ANNOUNCING
    shortened_at: float = 0  # when a second request last brought the deadline forward
    shortened_limit: float = 0  # the limit that the plan is made for since then
    intent: Intent = field(default_factory=Intent)
    shutdown_asked: bool = False  # the agent has asked logind for the intent's action
    gave_up: str = ""  # why a planned request ended without doing what it was for
    undo_all: bool = False  # the return lifts even a cordon that was asked to stay

    def __post_init__(self) -> None:
        # A record from a release that stored no phase shows it in its other fields.
        if self.phase is Phase.ANNOUNCING:
            if self.returned:
                self.phase = Phase.RETURNING
            elif self.result is not Result.RUNNING:
                self.phase = Phase.DRAINED
            elif self.kubelet_stopped_at is not None:
                self.phase = Phase.STOPPING

    @property
    def patient(self) -> bool:
        """Whether it would sooner give up than override a budget or cut a grace."""
        return self.intent.keep_budgets and not self.whole

    @property
    def cause(self) -> str:
        if self.trigger is Trigger.NOTICE:
            return "notice"
        return self.intent.action or ("shutdown" if self.shutting_down else "drain")

    @property
    def gives_up_at(self) -> float:
        return self.started_at + self.available

    @property
    def deadline_at(self) -> float:
        """When its pods must have stopped, at any cost."""
        return self.started_at + (_NO_HURRY if self.patient else self.available)

    @property
    def plan_limit(self) -> float:
        """The limit to make the plan for."""
        if self.patient:
            return _NO_HURRY
        return self.shortened_limit if self.shortened_at else self.available

    @property
    def shutting_down(self) -> bool:
        return self.trigger.is_shutdown

    def enter(self, phase: Phase) -> None:
        """The one place where the phase changes."""
        if phase not in NEXT_PHASES[self.phase]:
            raise ValueError(f"a drain cannot go from {self.phase} to {phase}")
        self.phase, self.returned = phase, phase.is_after(Phase.DRAINED)

    def begin_return(self, unfinished: Result, at: float | None = None) -> None:
        """`unfinished` becomes the result of a drain that was still running."""
        if self.result is Result.RUNNING:
            self.result, self.ended_at = unfinished, at
        if not self.returned:
            self.enter(Phase.RETURNING)


Head = DrainState  # its released name


@dataclass
class StepEntry:
    title: str
    started_at: float
    ended_at: float | None = None


@dataclass
class PodEntry:
    uid: str
    namespace: str
    name: str
    role: Role
    method: Method
    step: int  # index into Record.steps
    grace: int
    limited_by: str  # the setting that would give it more
    began_at: float | None = None  # when its termination began
    ended_at: float | None = None
    outcome: Outcome = Outcome.UNKNOWN
    note: str = ""
    deleted: bool = False  # the API server has accepted its eviction or deletion
    volumes: list[str] = field(default_factory=list)  # as `volumesInUse` names them
    hooked: list[str] = field(default_factory=list)  # container IDs
    signalled: list[str] = field(default_factory=list)  # by the agent itself
    containers: list[str] = field(default_factory=list)  # every one that was seen running
    # The runtime may have signalled it. Only the runtime knows, so all else must go through it.
    via_runtime: bool = False
    services: list[str] = field(default_factory=list)  # those that it is to serve until replaced
    evicted_at: float | None = None  # when the wait for its replacement began
    replacement: Replacement | None = None
    replacement_seconds: float = 0
    refusal: str = ""  # why its eviction is being refused

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def budget_overridden(self) -> bool:
        return any(each in self.note for each in _OVERRIDES)

    def add_note(self, note: str) -> None:
        if note not in self.note:
            self.note = f"{self.note}; {note}" if self.note else note

    def drop_note(self, note: str) -> None:
        self.note = "; ".join(part for part in self.note.split("; ") if part != note)


@dataclass
class Record:
    head: DrainState  # stored and released under this name; the code calls it `state`
    steps: list[StepEntry] = field(default_factory=list)
    pods: dict[str, PodEntry] = field(default_factory=dict)  # by the UID on the node
    settings: Settings | None = None  # those that the drain began with

    @property
    def state(self) -> DrainState:
        return self.head

    @property
    def seconds(self) -> float:
        """How long the drain took or, if it never ended, how far it is known to have got."""
        moments = [self.state.started_at, self.state.ended_at]
        moments += [step.ended_at or step.started_at for step in self.steps]
        moments += [pod.ended_at or pod.began_at for pod in self.pods.values()]
        return max(at for at in moments if at is not None) - self.state.started_at

    def seconds_of(self, pod: PodEntry) -> float:
        """How long the pod took or, if it never ended, how long it is known to have lasted."""
        if pod.began_at is None:
            return 0
        until = self.state.started_at + self.seconds if pod.ended_at is None else pod.ended_at
        return max(0, until - pod.began_at)

    def outcomes(self) -> Counter[Outcome]:
        return Counter(pod.outcome for pod in self.pods.values())

    def summary(self) -> str:
        outcomes = self.outcomes()
        parts = [f"{outcomes[outcome]} {outcome}" for outcome in Outcome if outcomes[outcome]]
        summary = ", ".join(parts) or "no pods"
        if overridden := [pod.ref for pod in self.pods.values() if pod.budget_overridden]:
            summary += f"; disruption budget overridden for {some_of(overridden)}"
        return summary

    def shorten(self, deadline_at: float, now: float) -> None:
        """Bring the deadline forward, and shrink what is left of the plan in proportion."""
        state = self.state
        if self.steps and self.steps[-1].ended_at is None:
            state.spent += now - max(self.steps[-1].started_at, state.shortened_at)
        ratio = (deadline_at - now) / (state.deadline_at - now)
        state.shortened_limit, state.shortened_at = state.plan_limit * ratio, now
        state.available, state.spent = deadline_at - state.started_at, state.spent * ratio

    def succeeded_by(self, head: DrainState) -> "Record":
        """The record of a drain that takes over from this one.

        Pods that are already stopping keep their clocks. Kills, overridden budgets and waits for
        replacements stay on record, so that a reboot after a drain by hand does not hide them
        from the report. So do volumes, which the kubelet may not have released yet.
        """
        old = self.state
        new = Record(replace(head, restart_kubelet=old.restart_kubelet, unmounted=old.unmounted))
        for uid, pod in {} if old.returned else self.pods.items():
            if pod.outcome is Outcome.UNKNOWN or pod.ended_at is None:
                if pod.deleted or pod.via_runtime or pod.signalled or pod.budget_overridden:
                    note = "; ".join(each for each in _OVERRIDES if each in pod.note)
                    new.pods[uid] = replace(pod, step=0, ended_at=None, note=note, refusal="")
            elif pod.outcome is Outcome.KILLED or pod.volumes or pod.note or pod.services:
                new.steps = [StepEntry(EARLIER_DRAIN, head.started_at, head.started_at)]
                new.pods[uid] = replace(pod, step=0)
                new.pods[uid].drop_note(STUCK)  # the new drain has time for another try
        return new
