"""The record of a drain. It resumes the drain after a crash, and is the report afterwards."""

import enum
from collections import Counter
from dataclasses import dataclass, field, replace

from agent.core.baseline import Baseline
from agent.core.cover import Cover
from agent.core.modes import POLICIES, Hold, Intent, Mode, Policy, Then, Trigger, mode_of
from agent.core.phases import NEXT_PHASES, Phase
from agent.core.plan import Method
from agent.core.roles import Role
from agent.core.settings import Settings
from agent.core.text import seconds, some_of

EARLIER_DRAIN = "the drain before this one"
PRESUMED = "presumed, since the runtime did not say how it ended"
STUCK = "a volume stayed mounted"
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


class Override(enum.StrEnum):
    """What had refused the eviction of a pod that was then deleted."""

    BUDGET = "budget"
    WEBHOOK = "webhook"

    def describe(self) -> str:
        if self is Override.BUDGET:
            return "its disruption budget was overridden"
        return "an admission webhook's refusal to evict it was overridden"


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
    stops_all_pods: bool
    started: float  # since the epoch
    started_at: float
    available: float
    number: int = 0  # it orders the reports, since a wall clock can go backwards
    result: Result = Result.RUNNING
    ended_at: float | None = None
    spent: float = 0  # the seconds of the plan's total that are used up, without latency
    pre_hooks_started: bool = False
    post_hooks_started: bool = False
    kubelet_stopped_at: float | None = None
    restart_kubelet: bool = False  # the agent paused or stopped a kubelet that was running
    unmounted: bool = False  # the agent unmounted a volume without the kubelet's knowledge
    phase: Phase = Phase.ANNOUNCING
    shortened_at: float = 0  # when a second request last brought the deadline forward
    shortened_limit: float = 0  # the plan's limit from `shortened_at` on
    intent: Intent = field(default_factory=Intent)
    shutdown_asked: bool = False  # the agent has asked logind for the intent's action
    gave_up: str = ""  # why the request ended without doing what it was for
    lifts_stay_mark: bool = False  # the return lifts even a cordon that was asked to stay
    others_hold: Hold = Hold.NONE  # the cordon that other requests want once this one has ended
    fallback: Trigger | None = None  # a less urgent request that this drain serves too
    baseline: Baseline | None = None  # noted before the first pod is touched
    pause_ends_at: float | None = None  # the kubelet's watchdog allows the pause no longer
    # The pods that an earlier drain had begun to stop in place, and that the kubelet now runs.
    stopped_earlier: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        mode_of(self.trigger, self.stops_all_pods, self.intent)  # refuses a mix that fits no mode

    @property
    def mode(self) -> Mode:
        return mode_of(self.trigger, self.stops_all_pods, self.intent)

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
        return self.intent.action or ("shutdown" if self.shutting_down else "drain")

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
    in_place_at: float | None = None  # when its grace began afresh, with the kubelet stopped
    ended_at: float | None = None
    outcome: Outcome = Outcome.UNKNOWN
    remark: str = ""  # what went wrong, if no other field says it
    deleted: bool = False  # the API server has accepted its eviction or deletion
    volumes: list[str] = field(default_factory=list)  # as `volumesInUse` names them
    hooked: list[str] = field(default_factory=list)  # containers whose preStop hook has begun
    signalled: list[str] = field(default_factory=list)  # containers that the agent signalled
    containers: list[str] = field(default_factory=list)  # IDs of all that were seen running
    # The runtime may have signalled it, and only the runtime can tell. So further signals go
    # through the runtime, which sends a container its stop signal only once.
    may_be_signalled: bool = False
    services: list[str] = field(default_factory=list)  # those that it is to serve until replaced
    list_unready: list[str] = field(default_factory=list)  # those of them that hide readiness
    taken_out_at: float | None = None  # when it left its ReplicaSet
    wanted: int = 0  # the ready siblings elsewhere that its move waits for; 0 if it is not out
    moved: bool = False  # they were there before its eviction
    unmoved: str = ""  # why not
    uncovered: str = ""  # why requests could fail, if `replacement` does not say it
    evicted_at: float | None = None  # when the wait for its replacement began
    replacement: Replacement | None = None
    replacement_seconds: float = 0
    refusal: str = ""  # why its eviction is being refused
    overridden: Override | None = None
    presumed: bool = False  # the outcome is a guess, until the runtime confirms it
    volume_stuck: bool = False
    kubelet_overdue: bool = False  # the kubelet did not end it in time, so the agent did
    inherited: bool = False  # its termination began out of this drain's sight

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def note(self) -> str:
        """All that a report has to add to the outcome."""
        facts = (
            self.overridden and self.overridden.describe(),
            self.presumed and PRESUMED,
            self.volume_stuck and STUCK,
            self.remark,
        )
        return "; ".join(fact for fact in facts if fact)

    @property
    def cover(self) -> Cover | None:
        """None if it served no requests, or has not been told to stop."""
        was_running = self.began_at or (self.replacement and not self.ended_at)
        if not (was_running and (self.services or self.uncovered)):
            return None
        if self.uncovered or self.replacement is not Replacement.READY:
            return Cover.NOT_COVERED
        return Cover.MOVED if self.moved else Cover.KEPT_RUNNING

    @property
    def cover_reason(self) -> str:
        if self.cover is not Cover.NOT_COVERED:
            return self.unmoved if self.cover else ""
        took = seconds(self.replacement_seconds)
        waited = self.replacement.describe(took) if self.replacement else "it was not waited for"
        return self.uncovered or waited

    def describe_cover(self) -> str:
        told = self.cover.describe(self.cover_reason) if self.cover else ""
        if self.replacement is Replacement.READY:
            return f"{told}; {self.replacement.describe(seconds(self.replacement_seconds))}"
        return told

    @property
    def went_well(self) -> bool:
        trouble = self.overridden or self.volume_stuck or self.remark
        return self.outcome is Outcome.EXITED and not trouble

    def add_remark(self, remark: str) -> None:
        if remark not in self.remark:
            self.remark = f"{self.remark}; {remark}" if self.remark else remark


@dataclass
class Record:
    state: DrainState
    steps: list[StepEntry] = field(default_factory=list)
    pods: dict[str, PodEntry] = field(default_factory=dict)  # by the UID on the node
    settings: Settings | None = None  # those that the drain began with

    @property
    def went_well(self) -> bool:
        """Whether all the work was done, and nothing was skipped or overridden on the way."""
        completed = self.state.result is Result.COMPLETED and not self.state.gave_up
        return completed and all(pod.went_well for pod in self.pods.values())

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
        if overridden := [pod.ref for pod in self.pods.values() if pod.overridden]:
            summary += f"; disruption budget overridden for {some_of(overridden)}"
        if uncovered := [pod.ref for pod in self.pods.values() if pod.cover is Cover.NOT_COVERED]:
            summary += f"; requests may have failed for {some_of(uncovered)}"
        return summary

    def shorten(self, deadline_at: float, now: float) -> None:
        """Bring the deadline forward, and shrink what is left of the plan in proportion."""
        state = self.state
        if self.steps and self.steps[-1].ended_at is None:
            state.spent += now - max(self.steps[-1].started_at, state.shortened_at)
        ratio = (deadline_at - now) / (state.deadline_at - now)
        state.shortened_limit, state.shortened_at = state.plan_limit * ratio, now
        state.available, state.spent = deadline_at - state.started_at, state.spent * ratio

    def succeeded_by(self, state: DrainState) -> "Record":
        """The record of a drain that takes over from this one.

        Pods that are already stopping keep their clocks. Kills, overridden budgets and waits for
        replacements stay on record, so that a reboot after a drain by hand does not hide them
        from the report. So do volumes, which the kubelet may not have released yet.
        """
        old = self.state
        new = Record(replace(state, restart_kubelet=old.restart_kubelet, unmounted=old.unmounted))
        new.state.stopped_earlier = [] if old.is_over else list(old.stopped_earlier)
        # If the kubelet is started again, so are the pods that stopped in place.
        restarts = old.stops_all_pods and not state.stops_all_pods
        for uid, pod in () if old.is_over else self.pods.items():
            if restarts and pod.method is Method.STOP:
                if pod.began_at:
                    new.state.stopped_earlier.append(uid)
                continue
            # The new drain has time for another try at a stuck volume.
            kept = replace(pod, step=0, volume_stuck=False, kubelet_overdue=False, inherited=True)
            if pod.outcome is Outcome.UNKNOWN or pod.ended_at is None:
                if pod.deleted or pod.may_be_signalled or pod.signalled or pod.overridden:
                    fresh = replace(kept, ended_at=None, presumed=False, remark="", refusal="")
                    fresh.in_place_at = None
                    if old.phase is Phase.DRAINED and not pod.deleted:
                        fresh.began_at = None  # its time ran out, perhaps before any signal
                    if pod.wanted and not (pod.deleted or pod.moved):
                        fresh.taken_out_at, fresh.unmoved = state.started_at, ""
                    if pod.evicted_at and not pod.replacement:
                        # The kubelet goes on now and signals it, so a second wait would be idle.
                        fresh.replacement = Replacement.UNKNOWN
                        fresh.replacement_seconds = state.started_at - pod.evicted_at
                    new.pods[uid] = fresh
            elif pod.outcome is Outcome.KILLED or pod.volumes or pod.note or pod.cover:
                new.steps = [StepEntry(EARLIER_DRAIN, state.started_at, state.started_at)]
                new.pods[uid] = kept
        return new
