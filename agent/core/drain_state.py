"""What a drain was asked for, and how far it has got."""

import enum
from dataclasses import dataclass, field

from agent.core.baseline import Baseline
from agent.core.modes import POLICIES, Intent, Mode, Policy, Stay, Then, Trigger
from agent.core.phases import NEXT_PHASES, Phase

_NO_HURRY = 1e9  # seconds; JSON has no infinity


class Result(enum.StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


# Every `_at` is on the monotonic clock, which all the processes of one boot share.


@dataclass
class DrainState:
    """What was asked for, how far the drain has got, and what it will have to undo."""

    boot_id: str
    trigger: Trigger
    mode: Mode
    started: float  # since the epoch
    started_at: float
    available: float
    number: int = 0  # it orders the reports, since a wall clock can go backwards
    result: Result = Result.RUNNING
    ended_at: float | None = None
    spent: float = 0  # the seconds of the plan's total that are used up, without latency
    pre_hooks_started: bool = False
    post_hooks_started: bool = False
    failed_hooks: dict[str, str] = field(default_factory=dict)  # each one's error, by its name
    kubelet_stopped_at: float | None = None
    restart_kubelet: bool = False  # the agent froze or stopped a kubelet that was running
    unmounted: bool = False  # the agent unmounted a volume without the kubelet's knowledge
    phase: Phase = Phase.ANNOUNCING
    shortened_at: float = 0  # when a second request last brought the deadline forward
    shortened_limit: float = 0  # the plan's limit from `shortened_at` on
    intent: Intent = field(default_factory=Intent)
    shutdown_asked: bool = False  # the agent has asked logind for the intent's action
    gave_up: str = ""  # why the request ended without doing what it was for
    fell_back: str = ""  # the kernel of the boot that followed, and why it failed
    is_requeued: bool = False  # it made way for another node, or for a pause, and will come again
    lifts_stay_mark: bool = False  # the return lifts even a cordon that was asked to stay
    others_stay: Stay = Stay.NONE  # the cordon that other requests want once this one has ended
    fallback: Trigger | None = None  # a less urgent request that this drain serves too
    baseline: Baseline | None = None  # noted before the first pod is touched
    freeze_ends_at: float | None = None  # the kubelet's watchdog allows the freeze no longer
    # The pods that an earlier drain had begun to stop in place, and that the kubelet now runs.
    stopped_earlier: list[str] = field(default_factory=list)
    # A drain that was called off may have evicted these pods, though no answer said so.
    maybe_evicted: list[str] = field(default_factory=list)

    @property
    def stops_all_pods(self) -> bool:
        return self.policy.stops_all_pods

    @property
    def policy(self) -> Policy:
        return POLICIES[self.mode]

    @property
    def shutting_down(self) -> bool:
        return self.policy.then is Then.RELEASE_LOCK

    @property
    def is_over(self) -> bool:
        """Whether the node is being put back, or has been."""
        return self.phase.is_after(Phase.DRAINED)

    @property
    def is_unfinished(self) -> bool:
        """Whether it still has something to do: pods to stop, or logind to ask."""
        return self.phase is not Phase.DRAINED or self.policy.then is Then.ASK_LOGIND

    @property
    def cause(self) -> str:
        if self.trigger is Trigger.NOTICE:
            return "notice"
        return (self.intent.action or "shutdown") if self.shutting_down else self.intent.purpose

    @property
    def request_expires_at(self) -> float:
        return self.started_at + self.available

    @property
    def deadline_at(self) -> float:
        """When the pods must have stopped. A drain that keeps budgets has no such moment."""
        return self.started_at + (_NO_HURRY if self.policy.keeps_budgets else self.available)

    @property
    def plan_limit(self) -> float:
        """The seconds that the plan has to fit in, which a second request can shorten."""
        if self.policy.keeps_budgets:
            return _NO_HURRY
        return self.shortened_limit if self.shortened_at else self.available

    def enter(self, phase: Phase) -> None:
        if phase not in NEXT_PHASES[self.phase]:
            raise ValueError(f"a drain cannot go from {self.phase} to {phase}")
        self.phase = phase

    def begin_return(self, unfinished: Result, at: float | None = None) -> None:
        """Start to put the node back. A drain that was running gets the result `unfinished`."""
        if self.result is Result.RUNNING:
            self.result, self.ended_at = unfinished, at
        if not self.is_over:
            self.enter(Phase.RETURNING)
