"""What the drain in hand means for the turn, and what turn to take up if none is stored."""

from dataclasses import replace

from agent.core.baseline import Baseline
from agent.core.drain_state import DrainState
from agent.core.lock import Slot
from agent.core.phases import Phase
from agent.core.roll_memory import Part
from agent.core.turn_state import (
    Asked,
    Booted,
    Checking,
    Down,
    Draining,
    Ended,
    Event,
    Finished,
    GoingDown,
    Job,
    Origin,
    PutBack,
    Queued,
    Recovering,
    Turn,
    TurnOutcome,
    next_state,
)


def request_of(turn: Turn | None, active: DrainState | None) -> DrainState | None:
    """The drain in hand, if it is the turn's. One that has set the node aside outlasts its turn."""
    if not (turn and turn.is_under_way and active and active.policy.takes_turns):
        return None
    return active if active.is_unfinished or isinstance(turn.state, Draining) else None


def news_of(turn: Turn, active: DrainState | None, last: DrainState | None) -> Event | None:
    """Root's `resume`, a shutdown and a notice reach the turn only through its drain."""
    is_waiting = isinstance(turn.state, Checking | Queued)
    has_no_drain_yet = is_waiting and not turn.job.is_local
    if not turn.is_under_way or has_no_drain_yet or request_of(turn, active):
        return None
    if active and isinstance(turn.state, Down):
        return None
    if active and active.shutting_down:
        return GoingDown()
    if active:
        return Finished(TurnOutcome.GAVE_UP, f"a {active.cause} has taken over")
    if last and last.is_requeued:
        return None if is_waiting else PutBack()
    if last and last.intent.task and not last.gave_up and isinstance(turn.state, Draining):
        return Finished(TurnOutcome.DONE)  # the task's record has the last word on that
    return Finished(TurnOutcome.GAVE_UP, (last and last.gave_up) or "it was called off on the node")


def turn_after_a_boot(turn: Turn, boot_id: str, baseline: Baseline) -> Turn:
    """Any reboot does for a roll of reboots. A node that was queued for a task queues again."""
    state = next_state(turn.state, Booted())
    was_queued = turn.is_under_way and isinstance(state, Recovering) and not state.slot
    if was_queued and turn.job.roll and turn.job.task:
        state = next_state(state, Asked(baseline))
    return replace(turn, state=state, boot_id=boot_id)


def is_ahead_of(request: DrainState, stored: Turn | None) -> bool:
    """Whether this drain has a turn of which the stored one does not know, or not all."""
    if not (request.policy.takes_turns and request.is_unfinished):
        return False
    if not (stored and stored.is_under_way) or stored.job.roll != request.intent.roll:
        return True
    return isinstance(stored.state, Checking | Queued) and request.phase is not Phase.WAITING


def turn_of_request(request: DrainState, stored: Turn | None) -> Turn:
    """The turn for a drain that takes turns, where the stored one is missing or lags behind it."""
    job = Job.of(request.intent, request.available)
    job = replace(job, boot_timeout=request.intent.boot_timeout or job.boot_timeout)
    if stored and stored.is_under_way and stored.job.roll == job.roll:
        job = stored.job
    baseline = baseline_of_boot(request.boot_id, request)
    # The runner writes the slot again, as it does one that has been erased.
    state = Queued(None, baseline) if request.phase is Phase.WAITING else Draining(Slot(), baseline)
    return Turn(job, state, request.boot_id)


def turn_of_slot(slot: Slot, last: DrainState | None, boot_id: str) -> Turn:
    """The turn for a slot that no stored turn accounts for. It is kept until the node is well."""
    before = baseline_of_boot(slot.boot_id, last)
    job = Job(Origin.ROLL, order=slot.roll) if slot.roll else Job(Origin.ROOT)
    if slot.boot_id != boot_id:
        return Turn(job, Recovering(slot, before, TurnOutcome.REBOOTED), boot_id)
    if last and last.boot_id == boot_id and last.shutting_down and not last.is_over:
        return Turn(job, Down(slot, before), boot_id)
    return Turn(Job(Origin.ROOT), Recovering(slot, before, TurnOutcome.CALLED_OFF), boot_id)


def turn_of_lease(last: DrainState | None, boot_id: str) -> Turn | None:
    """Where there is no lock, no slot shows that a member of etcd still has the lease."""
    if not (last and last.baseline and last.baseline.has_etcd) or last.intent.roll:
        return None
    return turn_of_slot(Slot(boot_id=last.boot_id), last, boot_id)


def turn_of_part(part: Part, last: DrainState | None, boot_id: str) -> Turn | None:
    """A node that has recovered may still break, and one that has broken keeps its baseline."""
    if not (last and last.boot_id != boot_id and last.intent.roll == part.roll and part.ended):
        return None
    before = baseline_of_boot(last.boot_id, last)
    states: dict[str, Ended | Recovering] = {
        TurnOutcome.REBOOTED: Ended(TurnOutcome.REBOOTED, baseline=before),
        TurnOutcome.NOT_RECOVERED: Recovering(
            Slot(), before, TurnOutcome.REBOOTED, failure=part.reason
        ),
    }
    if not (state := states.get(part.outcome)):
        return None
    return Turn(Job(Origin.ROLL, order=part.roll), state, boot_id, ended=part.ended)


def baseline_of_boot(boot_id: str, last: DrainState | None) -> Baseline:
    """How the node was in that boot, as far as its last drain shows."""
    if last and last.baseline and last.boot_id == boot_id:
        return replace(last.baseline, boot_id=boot_id)
    return Baseline(boot_id=boot_id, is_known=False)
