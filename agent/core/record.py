"""The record of a drain. It resumes the drain after a crash, and is the report afterwards."""

import enum
from collections import Counter
from dataclasses import dataclass, field, replace

from agent.core.plan import Method
from agent.core.roles import Role


class Trigger(enum.StrEnum):
    LOGIND = "logind"
    SYSTEMD = "systemd"  # a shutdown that bypassed logind
    MANUAL = "manual"


class Result(enum.StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"


class Outcome(enum.StrEnum):
    EXITED = "exited"
    KILLED = "killed"
    UNKNOWN = "unknown"


# Every `_at` is on the monotonic clock, which all the processes of one boot share.


@dataclass
class Head:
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
    restart_kubelet: bool = False  # it was not already off
    returned: bool = False
    unmounted: bool = False  # the agent unmounted a volume behind the kubelet's back

    @property
    def deadline_at(self) -> float:
        return self.started_at + self.available

    @property
    def shutting_down(self) -> bool:
        return self.trigger is not Trigger.MANUAL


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
    signalled: list[str] = field(default_factory=list)

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass
class Record:
    head: Head
    steps: list[StepEntry] = field(default_factory=list)
    pods: dict[str, PodEntry] = field(default_factory=dict)  # by the UID on the node

    @property
    def seconds(self) -> float:
        """How long the drain took or, if it never ended, how far it is known to have got."""
        moments = [self.head.started_at, self.head.ended_at]
        moments += [step.ended_at or step.started_at for step in self.steps]
        moments += [pod.ended_at or pod.began_at for pod in self.pods.values()]
        return max(at for at in moments if at is not None) - self.head.started_at

    def seconds_of(self, pod: PodEntry) -> float:
        """How long the pod took or, if it never ended, how long it is known to have lasted."""
        if pod.began_at is None:
            return 0
        until = self.head.started_at + self.seconds if pod.ended_at is None else pod.ended_at
        return max(0, until - pod.began_at)

    def outcomes(self) -> Counter[Outcome]:
        return Counter(pod.outcome for pod in self.pods.values())

    def summary(self) -> str:
        outcomes = self.outcomes()
        parts = [f"{outcomes[outcome]} {outcome}" for outcome in Outcome if outcomes[outcome]]
        return ", ".join(parts) or "no pods"

    def succeeded_by(self, head: Head) -> "Record":
        """A new drain's record, in which the pods that are already stopping keep their clocks."""
        stopping = {
            uid: replace(pod, step=0)
            for uid, pod in self.pods.items()
            if pod.deleted and pod.ended_at is None
        }
        owed = replace(head, restart_kubelet=self.head.restart_kubelet)
        return Record(owed, pods={} if self.head.returned else stopping)
