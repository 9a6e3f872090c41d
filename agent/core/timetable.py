"""Turn a plan's guarantees into moments on the clock, as a drain goes."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent.core.plan import Plan, Step
from agent.core.record import Head

# Each of these comes out of the margin, and shrinks with it.
RELEASE = 3.0  # for the last kills to work, and for the report and the log
LATENESS = 7.0  # how far latency may carry one step past its end
SPARE = 5.0  # what a wait between steps must leave to the later steps' latency


@dataclass
class Window:
    """One step's share of the time."""

    opened_at: float
    left: float  # for grace periods and deliberate waits
    kill_at: float  # whatever still runs then is killed
    closes_at: float  # nothing is waited for beyond this
    used: float = 0  # of `left`; the rest of the step's duration was latency

    def claim(self, seconds: float) -> None:
        self.used = min(self.left, max(self.used, seconds))

    def patience_at(self, grace: int) -> float:
        """How long an eviction may be put off: half the step, while the grace still fits."""
        return self.opened_at + min(self.left / 2, self.left - grace)


@dataclass(frozen=True)
class Timetable:
    head: Head
    plan: Plan

    @property
    def last_kill_at(self) -> float:
        return self.head.deadline_at - RELEASE * self.plan.scale

    @property
    def give_up_at(self) -> float:
        return self.head.deadline_at - RELEASE * self.plan.scale * 2 / 3

    @property
    def release_at(self) -> float:
        return self.head.deadline_at - RELEASE * self.plan.scale / 3

    def window(
        self, step: Step, later: Sequence[Step], opened_at: float, resumed_at: float = 0
    ) -> Window:
        # Latency is charged to the margin and not to `spent`, until this bound says that
        # the margin is gone.
        bound_at = self._latest_start(later)
        left = min(self.plan.left_for(step, self.head.spent, later), max(0, bound_at - opened_at))
        kill_at = min(opened_at + left + LATENESS * self.plan.scale, bound_at)
        kill_at = min(max(kill_at, opened_at + 1, resumed_at + 1), self.last_kill_at)
        return Window(opened_at, left, kill_at, min(kill_at + self._dying, self.give_up_at))

    def slack_until(self, pending: Sequence[Step]) -> float:
        """When a wait before these steps must end, to cost them nothing."""
        return self._latest_start(pending) - SPARE * self.plan.scale

    @property
    def _dying(self) -> float:
        """How long a SIGKILL is given to work."""
        return max(0.25, self.plan.scale)

    def _latest_start(self, steps: Sequence[Step]) -> float:
        return self.last_kill_at - sum(max(1 + self._dying, step.guarantee) for step in steps)
