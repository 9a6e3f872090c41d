"""The states Recovering and Ended: keep the slot until there is evidence, and then give it back."""

import asyncio
import contextlib
import math

from agent.core.baseline import Baseline
from agent.core.errors import InputError, NodegraceError
from agent.core.lock import Stage
from agent.core.obstacles import Obstacle, summarise
from agent.core.pods import Pod
from agent.core.policy import DEFAULT_SOAK, ClusterPolicy
from agent.core.text import duration
from agent.core.turn_state import (
    Event,
    Failed,
    FellBack,
    Job,
    Origin,
    Recovered,
    Recovering,
    SlotFreed,
    TurnOutcome,
)
from agent.core.workloads import unconfirmed
from agent.daemon.parts import Parts
from agent.daemon.planned.context import TurnContext
from agent.daemon.planned.recovery import (
    CORDON_PATIENCE,
    ENDS_BY_ITSELF,
    Recovery,
    Relapses,
    serves_the_node,
)
from agent.daemon.planned.task_work import cordon_of_a_task, news_of_the_task
from agent.daemon.returning.readiness import not_ready
from agent.kube.shared import SharedState
from agent.system.events import Kind, log
from agent.system.waiting import growing_delays, now

POLL, SLOW_POLL = 0.5, 5.0
WATCHED_FOR = 600.0  # a node that breaks this soon after its turn still stops the roll
_RESUME = Obstacle("stay", "'nodegrace resume', since the node is still cordoned")
_CORDON = Obstacle("node", "the cordon to be lifted")


class Recoverer:
    def __init__(self, turn: TurnContext) -> None:
        self._turn, self._way_back = turn, turn.parts.way_back
        self._recovery: Recovery | None = None
        self._relapses = Relapses(turn.parts.inventory, turn.baseline, turn.settings)
        self._due_at = now() + turn.job.boot_timeout
        self._has_been_well, self._arrivals_due_at = False, dict[Obstacle, float]()
        self._look_for_lock_at, self._delays = now() + 1, growing_delays(1, 60)
        turn.shared.was_freed_by_hand = False  # only what a person says from now on counts

    async def run(self) -> Event:
        turn = self._turn
        while not turn.shared.is_known and now() < self._due_at:
            await asyncio.sleep(POLL)
        await turn.trial.is_known.wait()
        if turn.trial.fall_back and turn.baseline.boot_id != turn.host.boot_id:
            turn.apply(FellBack(turn.trial.fall_back))
        while True:
            if ending := self._ending_without_evidence():
                return ending
            await self._look_for_the_lock()
            missing = await self._missing()
            if news := news_of_the_task(turn, self._state.outcome):
                turn.apply(news)
            if not missing:
                turn.shortfall = unconfirmed(
                    turn.baseline.workloads, turn.parts.inventory.watch.pods
                )
                return Recovered()
            self._show(missing)
            needs_a_person = any(each.kind in ("stay", "task") for each in missing)
            is_timed = not (needs_a_person or self._waits_for_another_turn(missing))
            # A trial and a task's step each have a deadline of their own.
            if turn.trial.is_on_trial or turn.host.tasks.at_work or not is_timed:
                self._due_at = now() + turn.job.boot_timeout
            if not self._state.failure and (failure := self._failure(missing)):
                turn.apply(Failed(failure))
            with contextlib.suppress(NodegraceError):  # the next look tries again
                await self._keep_the_slot(is_timed=is_timed)
            is_slow = self._state.failure or _RESUME in missing
            await turn.coordinator.until_news(now() + (SLOW_POLL if is_slow else POLL))

    async def _look_for_the_lock(self) -> None:
        """The node may have booted just as somebody was making the lock again."""
        shared, slot = self._turn.shared, self._state.slot
        if slot and slot.since and shared.lock is None and now() >= self._look_for_lock_at:
            self._look_for_lock_at = now() + next(self._delays)
            with contextlib.suppress(NodegraceError):
                await shared.read()

    @property
    def _state(self) -> Recovering:
        state = self._turn.state
        assert isinstance(state, Recovering)
        return state

    def _ending_without_evidence(self) -> Event | None:
        """A node that is set aside holds nobody up, and nor does one whose slot a person freed."""
        turn, outcome = self._turn, self._state.outcome
        stays_cordoned = turn.parts.inventory.adapters.own_node.stays_cordoned
        if turn.job.origin is Origin.SET_ASIDE:  # it has waited for its pods' replacements already
            if outcome is TurnOutcome.DONE or (outcome is TurnOutcome.REBOOTED and turn.job.action):
                return Recovered()
        elif turn.name in turn.shared.orders.aside and turn.is_unrecovered and stays_cordoned:
            return SlotFreed("it was set aside")
        if turn.shared.was_freed_by_hand:
            log.warning("This node's reboot slot has been freed by hand", kind=Kind.DEGRADED)
            return SlotFreed("its slot was freed by hand")
        return None

    async def _missing(self) -> list[Obstacle]:
        turn = self._turn
        if not self._way_back.restored.is_set():
            self._recovery = None
            if drain := turn.coordinator.active:
                self._due_at = now() + turn.job.boot_timeout
                return [Obstacle("request", f"the {drain.cause} that is under way")]
            if step := turn.host.tasks.at_work:
                return [Obstacle("request", step)]
            if found := cordon_of_a_task(turn.parts):
                return found
            whats = await keeps_the_cordon(turn) if turn.is_unrecovered else []
            whats = whats or (
                ["the new kernel to pass its trial"] if turn.trial.is_on_trial else []
            )
            return [*(Obstacle("node", what) for what in whats), _CORDON]
        is_kept = self._way_back.stay and turn.job.origin is not Origin.SET_ASIDE
        if turn.is_unrecovered and is_kept and self._state.slot:
            return [_RESUME]
        if turn.trial.is_on_trial:
            return [Obstacle("node", "the new kernel to pass its trial")]
        self._recovery = self._recovery or turn.new_recovery()
        return await self._recovery.missing(self._soak)

    @property
    def _knows_its_node(self) -> bool:
        """A node that may have been set aside while it was off must not take a slot again."""
        own_node = self._turn.parts.inventory.adapters.own_node
        return self._turn.name not in self._turn.shared.orders.aside or own_node.uid is not None

    @property
    def _soak(self) -> float:
        """It is for the sake of the next node, so there is none where no node could be waiting."""
        turn = self._turn
        if turn.shared.lock is None or turn.job.in_place or not self._state.slot:
            return 0
        return soak_of(turn.job, turn.shared)

    def _waits_for_another_turn(self, missing: list[Obstacle]) -> bool:
        """A workload may be short through a holder that shares it. That one's time is bounded."""
        own, lock = self._turn.slot.written, self._turn.shared.lock
        kinds = {each.kind for each in missing}.difference(ENDS_BY_ITSELF)
        if not (own and lock and kinds == {"workload"}):
            return False
        busy = (s for s in lock.holders.values() if s.stage is not Stage.RECOVERING and s.within)
        return any(own.budgets & slot.budgets for slot in busy if not slot.is_overdue)

    def _failure(self, missing: list[Obstacle]) -> str:
        turn = self._turn
        # Until the cordon is lifted, a pod's readiness may be that of the last boot.
        if turn.is_unrecovered and self._recovery and (relapse := self._relapses.look()):
            return relapse
        lasting = [each for each in missing if each.kind not in ENDS_BY_ITSELF and each != _CORDON]
        self._note_arrivals(lasting)
        self._has_been_well |= bool(self._recovery and not lasting)
        late = [e for e in lasting if now() > max(self._due_at, self._arrivals_due_at.get(e, 0))]
        if late:
            return f"it has waited {duration(turn.job.boot_timeout)} for {summarise(late)}"
        return ""

    def _note_arrivals(self, lasting: list[Obstacle]) -> None:
        """Another holder's evictions can send a pod here, which needs time of its own to start."""
        turn, lock = self._turn, self._turn.shared.lock
        has_rivals = lock and lock.holders.keys() - {turn.name}
        if has_rivals and self._has_been_well and now() < self._due_at:
            for obstacle in (each for each in lasting if each.kind == "node"):
                self._arrivals_due_at.setdefault(obstacle, now() + turn.job.boot_timeout)

    def _show(self, missing: list[Obstacle]) -> None:
        if missing != self._turn.recovering_from:
            if not all(each.kind == "request" or each == _CORDON for each in missing):
                message = f"The next node has to wait for {summarise(missing)}"
                log.info(message, kind=Kind.RECOVERING)
            self._turn.recovering_from = missing
            self._turn.parts.on_change()

    async def _keep_the_slot(self, *, is_timed: bool) -> None:
        turn = self._turn
        if not (self._state.slot and turn.shared.lock) or turn.job.in_place:
            return
        # This node says so itself if it is late. The others speak only if it falls silent.
        trial = turn.settings.trial_timeout if turn.trial.is_on_trial else 0
        unseen = max((w.wait for w in turn.baseline.workloads if not w.is_seen), default=0)
        most = turn.job.boot_timeout + CORDON_PATIENCE + unseen + self._soak + trial
        most += turn.step_timeout
        stage, within = Stage.RECOVERING, int(most) if is_timed else 0
        if (drain := turn.coordinator.active) and drain.shutting_down:
            stage, within = Stage.DOWN, int(turn.job.boot_timeout) if is_timed else 0
        if own := turn.slot.written:
            is_overdue = own.is_overdue or bool(self._state.failure)
            news = {"stage": stage, "within": within, "waits_for": ()}
            await turn.slot.update(**news, is_overdue=is_overdue)
        elif not self._ending_without_evidence() and self._knows_its_node:
            await turn.write_slot_again(stage, within)


def soak_of(job: Job | None, shared: SharedState) -> float:
    if job and job.soak is not None:
        return job.soak
    with contextlib.suppress(InputError):
        return ClusterPolicy.parse(shared.policy or {}).soak
    return DEFAULT_SOAK


async def until_the_kernel_passes(parts: Parts, job: Job | None, before: Baseline) -> None:
    """A workload's trouble is no verdict on the kernel, so only the node's own pods count."""
    inventory, well_at = parts.inventory, math.inf

    def counts(pod: Pod) -> bool:
        return serves_the_node(pod, parts.keeper.current)

    while True:
        is_well = not await not_ready(inventory, parts.host.boot_id, before, counts)
        well_at = min(well_at, now()) if is_well else math.inf
        if now() >= well_at + soak_of(job, inventory.adapters.shared):
            return
        await asyncio.sleep(2 * POLL)


async def keeps_the_cordon(turn: TurnContext) -> list[str]:
    """What a new pod would lack on this node: a Ready Node, its network or its storage."""
    inventory, settings = turn.parts.inventory, turn.settings
    return await not_ready(
        inventory, turn.host.boot_id, turn.baseline, lambda pod: serves_the_node(pod, settings)
    )


async def until_fit_for_pods(turn: TurnContext) -> None:
    """The way back waits for this before it lifts the cordon. Root's `resume` does not."""
    resumes, coordinator = turn.coordinator.resumes, turn.coordinator
    ends_at = now() + CORDON_PATIENCE if turn.baseline.needs_this_node else math.inf
    while turn.is_unrecovered and coordinator.resumes == resumes and now() < ends_at:
        await turn.trial.is_known.wait()
        if not (turn.trial.is_on_trial or await keeps_the_cordon(turn)):
            return
        await asyncio.sleep(POLL if now() < turn.began_at + WATCHED_FOR else SLOW_POLL)


async def give_back(turn: TurnContext) -> None:
    """The roll and the Node's conditions come first, since the next node looks at both."""
    while True:
        with contextlib.suppress(NodegraceError):
            if turn.shared.is_known:
                if turn.slot.written:
                    await turn.record_in_roll()
                    await turn.publish()
                await turn.slot.end_turn()
                if not turn.slot.may_have_lease:
                    return
        await asyncio.sleep(2 * POLL)


async def watch_for_a_relapse(turn: TurnContext, before: Baseline, seconds: float) -> Event:
    relapses, ends_at = Relapses(turn.parts.inventory, before, turn.settings), now() + seconds
    while now() < ends_at and not turn.parts.inventory.watch.live:
        await asyncio.sleep(POLL)
    relapses.take_all_as_ready()
    while now() < ends_at and not turn.coordinator.active:
        if relapse := relapses.look():
            return Failed(relapse)
        await asyncio.sleep(4 * POLL)
    return Recovered()
