"""Turn the clouds' warnings into requests for a drain, and call those off when they lapse."""

import asyncio
import importlib
import time
from collections.abc import Callable

import aiohttp

from agent.core.phases import DrainRequest, Intent, Trigger
from agent.core.settings import Settings
from agent.daemon.coordinator import DrainCoordinator
from agent.notices.metadata import Metadata, MetadataError, Notice, Reader
from agent.system.warn_once import WarnOnce

POLL = 1.0
EARLY = 3600.0  # this long before its time, a notice begins a drain that keeps the budgets
MARGIN = 5.0  # for clocks that differ; at most a tenth of the time left
LEAST = 5.0  # what a drain gets if the notice's time has all but come
LINGER = 30.0  # a host that is still up this long after the notice's time is put back
_LONGEST_PAUSE = 10.0


class NoticeWatcher:
    def __init__(self, coordinator: DrainCoordinator, settings: Callable[[], Settings]) -> None:
        self._coordinator, self._settings = coordinator, settings
        self._found: dict[Reader, list[Notice] | None] = {}  # None until it has answered
        self._acted_on: set[tuple[Notice, bool]] = set()  # so that `resume` is not overruled

    async def follow(self, sources: dict[str, str]) -> None:
        """Runs until it is cancelled."""
        async with aiohttp.ClientSession() as session, asyncio.TaskGroup() as group:
            self._found = {}
            for name, endpoint in sources.items():
                adapter = importlib.import_module(f"agent.notices.{name}")
                for reader in adapter.readers(Metadata(session, endpoint)):
                    self._found[reader] = None
                    group.create_task(self._keep_reading(name, reader))
            while True:
                self._act()
                await asyncio.sleep(POLL)

    async def _keep_reading(self, name: str, reader: Reader) -> None:
        warning = WarnOnce()
        while True:
            try:
                self._found[reader] = await reader()
            except MetadataError as error:
                # What it said last still stands: an outage is no withdrawal.
                warning.report(f"Cannot read the notices of {name}: {error}")
                await asyncio.sleep(min(error.retry_after, _LONGEST_PAUSE) or POLL)
            else:
                warning.clear(f"The notices of {name} can be read again")
                self._act()
                await asyncio.sleep(POLL)

    def _act(self) -> None:
        coordinator, settings = self._coordinator, self._settings()
        standing = [notice for found in self._found.values() for notice in found or ()]
        self._acted_on = {each for each in self._acted_on if each[0] in standing}
        near = [each for each in standing if -LINGER < each.due - time.time() <= EARLY]
        notice = min(near, key=lambda each: each.due, default=None)
        left = notice.due - time.time() if notice else EARLY
        urgent = bool(notice) and left <= settings.wanted + MARGIN
        drain = coordinator.active
        lapsed = (
            drain and drain.trigger is Trigger.NOTICE and not (urgent if drain.whole else notice)
        )
        if lapsed and None not in self._found.values():
            coordinator.cancel("the notice was withdrawn, or its time has passed")
            self._acted_on.clear()
        if not notice or not settings.enabled or (notice, urgent) in self._acted_on:
            return
        self._acted_on.add((notice, urgent))
        if urgent:
            limit = max(left - min(MARGIN, left / 10), min(LEAST, settings.wanted))
            coordinator.request(DrainRequest(Trigger.NOTICE, True, limit, Intent(notice.reason)))
        elif settings.evict and not coordinator.active:
            intent = Intent(notice.reason, keep_budgets=True)
            coordinator.request(DrainRequest(Trigger.NOTICE, False, left, intent))
