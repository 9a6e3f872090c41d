"""A request that can wait: a planned reboot or power-off, or a drain that keeps the budgets."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import structlog

from agent.core.errors import HostError, NodegraceError
from agent.core.events import Kind
from agent.core.phases import Action, Phase, Trigger
from agent.core.plan import make_plan, settings_that_cut_nothing
from agent.core.record import Record, Result
from agent.core.settings import Settings
from agent.core.text import duration, some_of
from agent.daemon import obstacles
from agent.daemon.inventory import Inventory
from agent.daemon.services import HostServices
from agent.daemon.slot_keeper import SlotKeeper
from agent.daemon.watcher import RELOAD_WAIT, ShutdownWatcher
from agent.system.waiting import first_done, now, until_deadline

POLL = 1.0

log = structlog.get_logger()
Evict = Callable[[], Coroutine[Any, Any, None]]


class PlannedRequest:
    def __init__(
        self,
        host: HostServices,
        watcher: ShutdownWatcher,
        inventory: Inventory,
        slots: SlotKeeper,
        record: Record,
    ) -> None:
        self._host, self._watcher, self._inventory, self._slots = host, watcher, inventory, slots
        self._record, self._state, self._intent = record, record.state, record.state.intent
        self._settings = record.settings or Settings()
        self.waiting_for: list[str] = []
        self.on_change: Callable[[], None] = lambda: None

    async def carry_out(self, evict: Evict) -> str:
        """Returns why it gave up, or nothing for a drain that is done. A shutdown cancels it."""
        state = self._state
        if state.phase is Phase.DRAINED and not self._intent.action:
            return ""
        if not state.shutdown_asked:
            if not await until_deadline(state.gives_up_at, self._empty_the_node(evict)):
                waited_for = some_of(self.waiting_for) or "its turn"
                return f"its {duration(state.available)} ran out while it waited for {waited_for}"
            self._show([])
            if state.result is not Result.COMPLETED:
                return "the drain failed"
            if not (action := self._intent.action):
                return ""
            if refusal := await self._make_time_for_the_rest() or await self._ask_logind(action):
                return refusal
        await self._watcher.until_cancelled(Trigger.LOGIND)
        return "the shutdown did not begin, or was cancelled"

    async def _empty_the_node(self, evict: Evict) -> None:
        if self._state.phase is Phase.WAITING:
            await self._until_clear(self._slot)
            await self._until_clear(self._cordon)
            await self._until_clear(self._unfinished_work)
            self._state.enter(Phase.ANNOUNCING)
            self._host.progress.checkpoint(self._record)
            self._inventory.begin_drain()
        await first_done(evict(), self._follow_evictions())
        if self._intent.action:
            await self._until_clear(self._last_obstacles)

    async def _until_clear(self, look: Callable[[], Awaitable[list[str]]]) -> None:
        while True:
            try:
                found = await look()
            except NodegraceError as error:
                found = [f"an answer ({error})"]
            self._show(found)
            if not found:
                return
            await asyncio.sleep(POLL)

    async def _slot(self) -> list[str]:
        most, intent = self._settings.max_unavailable, self._intent
        # A whole cluster that goes down cannot wait for one node after another to come back.
        if not (most and intent.action) or intent.in_place or await self._slots.take(most):
            return []
        return obstacles.slot(self._slots.holders)

    async def _cordon(self) -> list[str]:
        cordon = self._settings.evict or self._intent.in_place
        await self._inventory.adapters.cluster.cordon(
            unschedulable=cordon, exclude=False, stay=self._intent.stay_cordoned
        )
        return []

    async def _unfinished_work(self) -> list[str]:
        watch = self._inventory.watch
        return obstacles.unfinished_work(watch.pods.values()) if watch.live else ["the API server"]

    async def _follow_evictions(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            self._show(obstacles.evictions(self._record))

    async def _last_obstacles(self) -> list[str]:
        """The shutdown stops the remaining pods whatever their budgets, so those are asked now."""
        pods = list(self._inventory.watch.pods.values())
        found = await self._unfinished_work() + obstacles.not_seen_to_stop(self._record, pods)
        if self._settings.evict:
            found += await obstacles.budgets(self._inventory.adapters.cluster, pods)
        return found + obstacles.locks(await self._watcher.blockers())

    async def _make_time_for_the_rest(self) -> str:
        pods, watcher = list(self._inventory.watch.pods.values()), self._watcher
        settings = self._record.settings = settings_that_cut_nothing(pods, self._settings)
        self._host.progress.begin(self._record)
        watcher.review(reloaded=True)
        given_up_at = now() + RELOAD_WAIT
        while watcher.limit < settings.wanted and now() < given_up_at:
            await asyncio.sleep(0.1)
        plan = make_plan(pods, settings, watcher.limit)
        if cut := [pod.ref for pod, _, _ in plan.cuts()]:
            allowed = f"logind allows a shutdown only {duration(plan.available)}"
            return f"{allowed}, which would cut the grace of {some_of(cut)}"
        return ""

    async def _ask_logind(self, action: Action) -> str:
        self._state.shutdown_asked = True  # first, so that no crash can make it ask twice
        self._host.progress.checkpoint(self._record)
        try:
            await self._watcher.shut_down(action)
        except HostError as error:
            return f"logind refused: {error}"
        return ""

    def _show(self, found: list[str]) -> None:
        if found != self.waiting_for:
            self.waiting_for = found
            if found:
                left = duration(self._state.gives_up_at - now())
                log.info(f"Waiting for {some_of(found)}, with {left} left", kind=Kind.WAITING)
            self.on_change()
