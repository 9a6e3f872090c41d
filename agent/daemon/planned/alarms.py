"""Tell somebody when a turn goes wrong: this node's own, or that of a holder who is not back."""

import asyncio
import contextlib
import random
from dataclasses import replace

from agent.core.errors import ApiError
from agent.core.lock import (
    NOT_BACK,
    LockChange,
    RebootLock,
    Slot,
    SlotTimer,
    Stop,
    how_to_set_aside,
)
from agent.core.rolls import Roll
from agent.core.turn_state import Recovering, Turn, TurnOutcome
from agent.daemon.parts import Parts
from agent.system.events import Kind, log
from agent.system.waiting import now

_TICK, _SPREAD = 5.0, 2.0


class Alarms:
    def __init__(self, parts: Parts) -> None:
        self._parts, self._inventory = parts, parts.inventory

    async def watch_the_holders(self) -> None:
        """Runs until it is cancelled. Of all the nodes that see a holder overdue, one tells."""
        timer, spread = SlotTimer(), _SPREAD * random.random()
        while True:
            adapters, next_at = self._inventory.adapters, now() + _TICK
            holders = adapters.shared.lock.holders if adapters.shared.lock else {}
            seen_at = timer.seen_at(holders, now())
            for name, slot in holders.items():
                within = self._time_of(name, slot)
                if name == adapters.client.known_name or slot.is_overdue or not within:
                    continue
                if (due_at := seen_at[name] + within + spread) > now():
                    next_at = min(next_at, due_at)
                    continue
                with contextlib.suppress(ApiError):  # the next look tries again
                    await self._declare(name, slot, slot.why_overdue(within))
            await adapters.shared.until_news(next_at)

    async def declare_deleted(self, name: str) -> None:
        """The stop that this writes ends the caller's turn, so it has to outlast the caller."""

        async def declare(slot: Slot) -> None:
            with contextlib.suppress(ApiError):  # the next look tries again
                await self._declare(name, slot, "was deleted before it had come back")

        lock, background = self._inventory.adapters.shared.lock, self._parts.host.background
        if lock and (slot := lock.holders.get(name)):
            await asyncio.wait([background.start("report a deleted holder", declare(slot))])

    def note(self, before: Turn, turn: Turn, *, had_request: bool) -> None:
        """Speak of this node's own turn. One that had a drain gives up through that."""
        state, result = turn.state, turn.result
        if isinstance(state, Recovering) and state.failure and result != before.result:
            node = self._inventory.adapters.client.known_name
            self._not_back(
                turn.job.reason, f"{node} has not recovered: {state.failure}", turn.job.roll
            )
        elif result and result[0] is TurnOutcome.TASK_FAILED and result != before.result:
            self._inventory.warn("TaskFailed", f"The task has failed: {result[1]}")
            if not had_request:
                self._run_hooks("gave-up", "task", turn.job.reason, result[1])
        elif result and before.is_under_way and not had_request:
            outcome, reason = result
            log.info(f"This node does not take its turn: {reason}", kind=Kind.ROLL)
            if outcome in (TurnOutcome.GAVE_UP, TurnOutcome.BLOCKED):
                cause = turn.job.intent.purpose
                self._inventory.warn("DrainGaveUp", f"Gave up the {cause}: {reason}")
                self._run_hooks("gave-up", cause, turn.job.reason, reason)

    def roll_stopped(self, roll: Roll, stop: Stop, more: str = "") -> None:
        message = f"The roll has stopped: {stop.describe()}{more}. See 'kubectl nodegrace status'"
        log.warning(message, kind=Kind.ROLL_STOPPED)
        self._inventory.warn("RollStopped", message)
        cause = "task" if roll.terms.task else "reboot"
        self._run_hooks("roll-stopped", cause, roll.terms.reason, f"{stop.describe()}{more}")

    def _time_of(self, name: str, slot: Slot) -> int:
        """A slot of release 0.3.0 does not say how long it may be held."""
        roll = self._inventory.adapters.shared.orders.roll
        if roll and not (roll.terms.format or slot.roll) and roll.has(name, slot):
            return slot.within or roll.terms.deadline + roll.terms.boot_timeout
        return slot.within

    async def _declare(self, name: str, slot: Slot, reason: str) -> None:
        shared, stop = self._inventory.adapters.shared, None
        roll = shared.orders.roll

        def change(lock: RebootLock) -> LockChange | None:
            nonlocal stop
            found = lock.holders.get(name)
            if (
                not found
                or found.is_overdue
                or (found.since, found.stage) != (slot.since, slot.stage)
            ):
                return None
            at = self._inventory.adapters.client.server_time()
            stops = roll and roll.has(name, found) and not roll.stop_in(lock, at)
            stop = Stop(roll.id, name, reason, NOT_BACK) if roll and stops else None
            return LockChange({name: replace(found, is_overdue=True)}, stop)

        if not await shared.swap(change):
            return
        if roll and stop:
            self.roll_stopped(roll, stop)
        else:
            self._not_back("", f"{name} {reason}. Look at its console, or {how_to_set_aside(name)}")

    def _not_back(self, reason: str, message: str, roll: str = "") -> None:
        log.warning(message, kind=Kind.NOT_BACK)
        self._inventory.warn("NodeNotBack", message)
        if not roll:  # the roll's stop tells the hooks
            self._run_hooks("not-back", "reboot", reason, message)

    def _run_hooks(self, phase: str, cause: str, reason: str, outcome: str) -> None:
        host, seconds = self._parts.host, self._parts.keeper.current.hook_timeout
        telling = host.hooks.tell(
            phase, cause=cause, reason=reason, outcome=outcome, seconds=seconds
        )
        host.background.start(f"run the hooks for {phase}", telling)
