"""The record of a drain. It resumes the drain after a crash, and is the report afterwards."""

from collections import Counter
from dataclasses import dataclass, field, replace

from agent.core.cover import Cover
from agent.core.drain_state import DrainState, Result
from agent.core.phases import Phase
from agent.core.plan import Method
from agent.core.pod_entry import PodEntry, PodOutcome, Replacement
from agent.core.settings import Settings
from agent.core.text import count, some_of
from agent.core.timetable import Window

EARLIER_DRAIN = "the drain before this one"


@dataclass
class StepEntry:
    title: str
    started_at: float
    ended_at: float | None = None
    window: Window | None = None  # kept while the step is open, for a restarted agent


@dataclass
class Record:
    state: DrainState
    steps: list[StepEntry] = field(default_factory=list)
    pods: dict[str, PodEntry] = field(default_factory=dict)  # by the UID on the node
    settings: Settings | None = None  # those that the drain began with

    @property
    def went_well(self) -> bool:
        """Whether all the work was done, and nothing was skipped or overridden on the way."""
        completed = self.state.result is Result.COMPLETED and not (
            self.state.gave_up or self.state.fell_back
        )
        pods_went_well = all(pod.went_well for pod in self.pods.values())
        return completed and pods_went_well and not self.state.failed_hooks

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

    def outcomes(self) -> Counter[PodOutcome]:
        return Counter(pod.outcome for pod in self.pods.values())

    def summary(self) -> str:
        outcomes = self.outcomes()
        parts = [f"{outcomes[outcome]} {outcome}" for outcome in PodOutcome if outcomes[outcome]]
        summary = ", ".join(parts) or "no pods"
        if overridden := [pod.ref for pod in self.pods.values() if pod.overridden]:
            summary += f"; disruption budget overridden for {some_of(overridden)}"
        if uncovered := [pod.ref for pod in self.pods.values() if pod.cover is Cover.NOT_COVERED]:
            summary += f"; requests may have failed for {some_of(uncovered)}"
        if failed := list(self.state.failed_hooks):
            summary += f"; {count(len(failed), 'hook')} failed: {some_of(failed)}"
        return summary

    def shorten(self, deadline_at: float, now: float) -> None:
        """Bring the deadline forward, and shrink what is left of the plan in proportion."""
        state = self.state
        if self.steps and self.steps[-1].ended_at is None:
            state.spent += now - max(self.steps[-1].started_at, state.shortened_at)
        ratio = (deadline_at - now) / (state.deadline_at - now)
        state.shortened_limit, state.shortened_at = state.plan_limit * ratio, now
        state.available, state.spent = deadline_at - state.started_at, state.spent * ratio

    def maybe_evicted(self) -> list[str]:
        """The pods whose evictions may have landed, if this drain ended before it saw that."""
        unended = (uid for uid, p in self.pods.items() if p.may_be_signalled and not p.ended_at)
        return sorted({*self.state.maybe_evicted, *(unended if self.state.is_over else ())})

    def succeeded_by(self, state: DrainState) -> "Record":
        """The record of a drain that takes over from this one.

        Pods that are already stopping keep their clocks. Kills, overridden budgets and waits for
        replacements stay on record, so that a reboot after a drain by hand does not hide them
        from the report. So do failed hooks, and volumes, which the kubelet may not have released.
        """
        old = self.state
        new = Record(replace(state, restart_kubelet=old.restart_kubelet, unmounted=old.unmounted))
        new.state.stopped_earlier = [] if old.is_over else list(old.stopped_earlier)
        new.state.failed_hooks = {} if old.is_over else dict(old.failed_hooks)
        # If the kubelet is started again, so are the pods that stopped in place.
        restarts = old.stops_all_pods and not state.stops_all_pods
        for uid, pod in () if old.is_over else self.pods.items():
            if restarts and pod.method is Method.STOP:
                if pod.began_at:
                    new.state.stopped_earlier.append(uid)
                continue
            # The new drain has time for another try at a stuck volume.
            kept = replace(pod, step=0, volume_stuck=False, kubelet_overdue=False, inherited=True)
            if pod.outcome is PodOutcome.UNKNOWN or pod.ended_at is None:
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
            elif pod.outcome is PodOutcome.KILLED or pod.volumes or pod.note or pod.cover:
                new.steps = [StepEntry(EARLIER_DRAIN, state.started_at, state.started_at)]
                new.pods[uid] = kept
        return new
