"""Turn a roll into a job for this node's turn, say how that went, and notice when the roll ends."""

import contextlib
import random
from dataclasses import replace

from agent.core.errors import ApiError, InputError
from agent.core.lock import LockChange, RebootLock, Stop
from agent.core.obstacles import summarise, with_remedies
from agent.core.policy import ClusterPolicy
from agent.core.roll_memory import Part
from agent.core.rolls import CANCELLED, ORDER, Place, Roll
from agent.core.text import some_of
from agent.core.turn_state import (
    STOPS_A_ROLL,
    SUCCESSES,
    Checking,
    Ended,
    Job,
    Origin,
    Queued,
    Recovering,
    TurnOutcome,
)
from agent.core.window import Window
from agent.daemon.parts import Parts
from agent.daemon.planned.alarms import Alarms
from agent.daemon.planned.news import baseline_of_boot
from agent.daemon.planned.runner import TurnRunner
from agent.daemon.planned.survey import SET_UP_EVERY
from agent.daemon.requests.coordinator import DrainCoordinator
from agent.daemon.triggers.memory import Memory
from agent.kube.shared import SharedState
from agent.system.waiting import now

TICK, IDLE = 1.0, 5.0
WRITES_A_SECOND = 20  # every node hears of each write to the lock, so those with no slot spread out
LOOK_FOR_DELETED_AFTER = 15.0


def job_of(roll: Roll) -> Job:
    terms = roll.terms
    return Job(
        Origin.ROLL,
        reason=terms.reason,
        deadline=terms.deadline,
        order=terms.id,
        checks=True,
        if_required=terms.if_required,
        keep_going=terms.keep_going,
        soak=terms.soak if terms.format else None,
        boot_timeout=terms.boot_timeout,
        kexec=terms.kexec,
        task=terms.parse_task(),
    )


class RollFollower:
    def __init__(
        self,
        parts: Parts,
        coordinator: DrainCoordinator,
        runner: TurnRunner,
        alarms: Alarms,
        memory: Memory,
    ) -> None:
        self._parts, self._coordinator, self._inventory = parts, coordinator, parts.inventory
        self._runner, self._alarms, self._memory = runner, alarms, memory
        self._followed: Roll | None = None
        self._busy_at = 0.0  # when this node last saw a turn or a pause, on the API server's clock
        self._looked_for_deleted_since = self._write_at = 0.0
        self._look_for_set_up_at = now() + IDLE

    @property
    def has_stopped(self) -> bool:
        roll, stop = self._shared.orders.roll, self._memory.now.stop
        return bool(roll and stop and stop.roll == roll.id)

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        self._runner.recall(self._memory.now.part)
        while True:
            with contextlib.suppress(ApiError):  # the next look tries again
                await self._look_for_the_set_up()
            if self._shared.is_whole and self._inventory.watch.live:
                with contextlib.suppress(ApiError):  # the next look tries again
                    await self._look()
            roll = self._shared.orders.roll
            is_live = roll and roll.id not in self._memory.now.ended
            await self._shared.until_news(now() + (TICK if is_live else IDLE))

    async def record(self) -> None:
        """Write this node's outcome into the lock, if it is not there. Raises ApiError."""
        roll, part = self._shared.orders.roll, self._memory.now.part
        if not (roll and part.roll == roll.id and (place := roll.place_of(self._name))):
            return
        if part.outcome in STOPS_A_ROLL:
            reason = f"{STOPS_A_ROLL[TurnOutcome(part.outcome)]}: {part.reason}"
            await self._stop(roll, Stop(roll.id, self._name, reason, part.outcome))
        elif part.outcome and roll.terms.format and roll.id not in self._memory.now.ended:
            await self._shared.swap(lambda lock: self._done(roll, lock, place, part))

    async def _look_for_the_set_up(self) -> None:
        """An agent in a roll may have started just as somebody was making the lock again."""
        part, shared = self._memory.now.part, self._shared
        is_missing = part.roll and not part.outcome and shared.is_known and shared.lock is None
        if is_missing and now() > self._look_for_set_up_at:
            self._look_for_set_up_at = now() + SET_UP_EVERY
            await shared.read()

    async def _look(self) -> None:
        await self._notice_a_cancellation()
        if not ((roll := self._shared.orders.roll) and (lock := self._shared.lock)):
            return
        memory = self._memory.now
        if roll.id in memory.ended:
            await self._keep_it_over(roll)
            return
        if roll.id != memory.latest:
            self._memory.change(replace(memory, latest=roll.id, stop=None))
        if not (self._followed and self._followed.id == roll.id):
            # Agents of release 0.3.0 note no turns, so their roll's idle time begins now.
            self._followed, self._busy_at = roll, 0 if roll.terms.format else self._time
            self._write_at = now() + random.random() * roll.size / WRITES_A_SECOND
        if stop := roll.stop_in(lock, self._time):
            if roll.terms.format or self._is_waiting_in(roll):
                await self._stop(roll, stop)
            self._end(roll, stop)
            return
        if place := roll.place_of(self._name):
            self._take_part(roll, place, lock)
            if now() >= self._write_at or self._memory.now.part.outcome in STOPS_A_ROLL:
                await self.record()
        await self._notice_the_end(roll)

    async def _notice_a_cancellation(self) -> None:
        turn, latest = self._runner.turn, self._memory.now.latest
        followed = (turn and turn.is_under_way and turn.job.roll) or latest
        if not followed or (followed == latest and followed in self._memory.now.ended):
            return
        if self._id_of_the_roll != followed:
            await self._shared.read_orders()  # `setup` may be moving it out of the policy
        if self._id_of_the_roll != followed and self._shared.is_whole:
            self._leave(followed, TurnOutcome.CALLED_OFF, CANCELLED)
            # If it comes back from a backup, this node stops it for those that missed the news.
            latest = "" if latest == followed else latest
            self._memory.change(replace(self._memory.now.with_end(followed), latest=latest))

    def _take_part(self, roll: Roll, place: Place, lock: RebootLock) -> None:
        part, turn = self._memory.now.part, self._runner.turn
        uid = self._inventory.adapters.own_node.uid
        if (part.roll == roll.id and part.outcome) or uid is None:
            return
        if part.roll != roll.id:
            self._memory.change(replace(self._memory.now, part=Part(roll.id)))
        has_rebooted = place.boot_id != self._parts.host.boot_id and not roll.terms.task
        if not has_rebooted and (ending := self._why_not(roll, place, lock, uid)):
            self._leave(roll.id, *ending)
        elif turn and turn.job.roll == roll.id and not isinstance(turn.state, Ended):
            self._runner.restore_job(job_of(roll))
        elif has_rebooted:
            self._count_another_reboot(roll, place)
        elif not turn or isinstance(turn.state, Ended) or self._has_failed:
            self._runner.ask(job_of(roll))

    def _why_not(
        self, roll: Roll, place: Place, lock: RebootLock, uid: str
    ) -> tuple[TurnOutcome, str] | None:
        if roll.unknown_terms:
            unknown = some_of(roll.unknown_terms)
            return TurnOutcome.BLOCKED, f"its agent does not know the roll's terms ({unknown})"
        if not (uid and uid.startswith(place.uid)):
            return TurnOutcome.DELETED, "its Node has been deleted"
        if self._name in self._shared.orders.skipped:
            return TurnOutcome.SKIPPED, "it was skipped"
        if self._name in self._shared.orders.aside and self._parts.way_back.stay:
            return TurnOutcome.SKIPPED, "it is set aside"
        if roll.tally_in(lock).done & place.bit:
            return TurnOutcome.BLOCKED, self._what_blocks_it() or "it had no turn in time"
        return None

    def _count_another_reboot(self, roll: Roll, place: Place) -> None:
        """A reboot for any cause counts, once the node is seen to be well."""
        turn, last = self._runner.turn, self._coordinator.last_state
        if turn and isinstance(turn.state, Recovering) and turn.state.failure:
            self._leave(roll.id, TurnOutcome.NOT_RECOVERED, turn.state.failure)
        elif (turn and not isinstance(turn.state, Ended)) or self._runner.has_slot:
            return
        elif roll.terms.format:
            self._runner.verify(job_of(roll), baseline_of_boot(place.boot_id, last))
        else:  # in release 0.3.0, a slot that has been given back is the evidence
            self._leave(roll.id, TurnOutcome.REBOOTED, "")

    async def _notice_the_end(self, roll: Roll) -> None:
        if not (lock := self._shared.lock):
            return
        if self._shared.orders.is_paused or self._is_busy(roll, lock):
            self._busy_at = self._time
        elif roll.terms.format and roll.is_complete(self._done_bits(roll, lock)):
            if self._memory.now.part.outcome or not roll.place_of(self._name):
                self._memory.change(self._memory.now.with_end(roll.id))
        elif self._is_stalled(roll, lock):
            if roll.terms.format or self._is_waiting_in(roll):
                await self._end_a_stall(roll)
        elif self._is_waiting_in(roll) and roll.terms.format:
            since = self._idle_since(roll, lock)
            is_behind = any(each.kind == ORDER for each in self._runner.waiting_for)
            is_due = self._time > since + LOOK_FOR_DELETED_AFTER
            if is_behind and is_due and since != self._looked_for_deleted_since:
                await self._count_deleted_nodes(roll)
                self._looked_for_deleted_since = since

    async def _end_a_stall(self, roll: Roll) -> None:
        await self._shared.read()
        await self._count_deleted_nodes(roll)
        stop, pending = roll.stall(), list[str]()

        def change(lock: RebootLock) -> LockChange | None:
            done = self._done_bits(roll, lock)
            is_over = roll.stop_in(lock, self._time) or roll.is_complete(done)
            if is_over or self._id_of_the_roll != roll.id or not self._is_stalled(roll, lock):
                return None
            pending[:] = [place.node for place in roll.pending(done)]
            if roll.terms.keep_going:
                return LockChange(tally=roll.passing_over(roll.tally_in(lock), done, self._time))
            return LockChange(stop=stop)

        if await self._shared.swap(change) and not roll.terms.keep_going:
            undone = "run its task on" if roll.terms.task else "rebooted"
            self._alarms.roll_stopped(roll, stop, f", and it has not {undone} {some_of(pending)}")

    async def _count_deleted_nodes(self, roll: Roll) -> None:
        """A Node that was deleted while it queued cannot say itself that it needs no turn."""
        if not (roll.terms.format and (listed := await self._inventory.adapters.nodes.table())):
            return

        def change(lock: RebootLock) -> LockChange | None:
            tally = roll.tally_in(lock)
            gone = (p for p in roll.pending(tally.done) if p.node not in listed)
            bits = sum(place.bit for place in gone if place.node not in lock.holders)
            is_wanted = bits and not roll.stop_in(lock, self._time)
            return LockChange(tally=replace(tally, done=tally.done | bits)) if is_wanted else None

        await self._shared.swap(change)

    def _done(self, roll: Roll, lock: RebootLock, place: Place, part: Part) -> LockChange | None:
        tally = roll.tally_in(lock)
        if tally.done & place.bit or roll.stop_in(lock, self._time):
            return None
        tally, has_gone = replace(tally, done=tally.done | place.bit), part.outcome in SUCCESSES
        if has_gone and not self._inventory.adapters.own_node.is_control_plane:
            tally = replace(tally, workers=tally.workers + 1)
        if has_gone or part.began:
            tally = replace(tally, last_turn=max(tally.last_turn, part.ended))
        return LockChange(tally=tally)

    async def _stop(self, roll: Roll, stop: Stop) -> None:
        """Of all the nodes that see it stop, the one that writes that into the lock tells."""

        def change(lock: RebootLock) -> LockChange | None:
            is_marked = lock.stop and lock.stop.roll == roll.id
            return (
                None if is_marked or roll.is_superseded(lock, self._time) else LockChange(stop=stop)
            )

        memory = self._memory.now
        is_news = roll.id == memory.latest and not memory.stop
        if await self._shared.swap(change) and is_news:
            self._alarms.roll_stopped(roll, stop)
        if roll.id == memory.latest and (lock := self._shared.lock):
            self._end(roll, roll.stop_in(lock, self._time) or stop)

    def _end(self, roll: Roll, stop: Stop) -> None:
        memory = self._memory.now
        if roll.place_of(self._name):
            if memory.part.roll != roll.id:
                self._memory.change(replace(memory, part=Part(roll.id)))
            if (why := self._what_blocks_it()) and not stop.node:
                self._leave(roll.id, TurnOutcome.BLOCKED, why)
            else:
                self._leave(
                    roll.id, TurnOutcome.CALLED_OFF, f"the roll has stopped: {stop.describe()}"
                )
        memory = self._memory.now
        self._memory.change(replace(memory.with_end(roll.id), stop=memory.stop or stop))

    async def _keep_it_over(self, roll: Roll) -> None:
        """The lock may have been erased since, or the roll may have come back from a backup."""
        memory, lock = self._memory.now, self._shared.lock
        self._leave(roll.id, TurnOutcome.CALLED_OFF, "the roll is over")
        if roll.id != memory.latest or memory.stop:
            came_back = Stop(roll.id, reason="it had ended, and has been put back")
            await self._stop(
                roll, memory.stop if memory.stop and roll.id == memory.latest else came_back
            )
        elif lock and lock.stop and lock.stop.roll == roll.id:  # a node broke after its turn
            self._end(roll, lock.stop)
        else:
            await self.record()

    def _leave(self, roll: str, outcome: TurnOutcome, reason: str) -> None:
        """End this node's part, unless it has ended, or the node has gone down for it."""
        turn, part = self._runner.turn, self._memory.now.part
        if turn and turn.job.roll == roll and not isinstance(turn.state, Ended):
            self._runner.call_off(outcome, reason)
        elif part.roll == roll and not part.outcome:
            if recovering := self._recovery_since_the_start(roll):
                if not recovering.failure:
                    return  # nothing can be said of it yet
                outcome, reason = TurnOutcome.NOT_RECOVERED, recovering.failure
            ended = Part(roll, outcome, reason, ended=int(self._time))
            self._memory.change(replace(self._memory.now, part=ended))

    def _recovery_since_the_start(self, roll_id: str) -> Recovering | None:
        """That of another turn, whose reboot counts for this roll."""
        roll, turn = self._shared.orders.roll, self._runner.turn
        is_of_reboots = roll and roll.id == roll_id and not roll.terms.task
        place = roll.place_of(self._name) if roll and is_of_reboots else None
        has_rebooted = place and place.boot_id != self._parts.host.boot_id
        return turn.state if has_rebooted and turn and isinstance(turn.state, Recovering) else None

    def _what_blocks_it(self) -> str:
        found = [each for each in self._runner.waiting_for if each.kind not in (ORDER, "roll")]
        return (
            with_remedies(f"it was waiting for {summarise(found)}", found).rstrip(".")
            if found
            else ""
        )

    def _is_stalled(self, roll: Roll, lock: RebootLock) -> bool:
        if self._shared.orders.is_paused or self._is_busy(roll, lock):
            return False
        window = None
        with contextlib.suppress(InputError):  # a bad one blocks every node, and is no window
            window = ClusterPolicy.parse(self._shared.policy or {}).window
            window = Window.parse(roll.terms.window) if roll.terms.window else window
        return roll.is_stalled(self._idle_since(roll, lock), self._time, window)

    def _idle_since(self, roll: Roll, lock: RebootLock) -> float:
        known = roll.terms.started, roll.tally_in(lock).last_turn, self._shared.orders.unpaused_at
        return max(self._busy_at, *known)

    def _is_busy(self, roll: Roll, lock: RebootLock) -> bool:
        timed = ((n, s) for n, s in lock.holders.items() if s.within or not roll.terms.format)
        return any(roll.has(name, slot) and not slot.is_overdue for name, slot in timed)

    def _done_bits(self, roll: Roll, lock: RebootLock) -> int:
        return roll.tally_in(lock).done | roll.bits_of(self._shared.orders.skipped)

    def _is_waiting_in(self, roll: Roll) -> bool:
        turn = self._runner.turn
        return bool(turn and turn.job.roll == roll.id and isinstance(turn.state, Checking | Queued))

    @property
    def _has_failed(self) -> bool:
        state = self._runner.turn.state if self._runner.turn else None
        needs_a_person = any(each.kind == "task" for each in self._runner.waiting_for)
        return isinstance(state, Recovering) and bool(state.failure or needs_a_person)

    @property
    def _id_of_the_roll(self) -> str:
        return roll.id if (roll := self._shared.orders.roll) else ""

    @property
    def _shared(self) -> SharedState:
        return self._inventory.adapters.shared

    @property
    def _name(self) -> str:
        return self._inventory.adapters.client.known_name

    @property
    def _time(self) -> float:
        return self._inventory.adapters.client.server_time()
