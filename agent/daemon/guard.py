"""Hold the inhibitor lock with enough time behind it, through restarts of the bus and logind."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

import structlog

from agent.core.errors import HostError
from agent.core.events import Kind
from agent.core.settings import Settings
from agent.core.text import seconds
from agent.drain.waiting import first, now
from agent.host import logind_limit
from agent.host.bus import Bus, Incoming
from agent.host.lock import Lock
from agent.host.logind import Logind
from agent.host.paths import Paths
from agent.host.systemd import Systemd
from agent.host.trouble import Trouble

REVIEW = 30.0  # logind announces neither a new limit nor a new lock
RELOAD_WAIT = 10.0  # its reload is asynchronous
POLL = 0.5  # from systemd 257 a cancelled shutdown sends no signal
LONGEST_PAUSE = 5.0

log = structlog.get_logger()


class Guard:
    def __init__(self, paths: Paths, bus: Bus, lock: Lock, settings: Settings) -> None:
        self._paths, self._bus, self._settings = paths, bus, settings
        self._systemd = Systemd(bus, paths)
        self.lock = lock
        self.logind = Logind(bus)
        self.limit = logind_limit.DEFAULT
        self.standby = False
        self.problem = "starting"
        self.tried = asyncio.Event()  # the first attempt is over, whatever came of it
        self.holding_off = False  # a shutdown is under way, and a new lock would be too late
        self.on_connect: Callable[[], Awaitable[None]] = lambda: asyncio.sleep(0)
        self.on_shutdown: Callable[[bool], None] = lambda _: None
        self.on_change: Callable[[], None] = lambda: None
        self._locked_with = ""  # the logind that gave the lock
        self._asked = ""  # the logind that was told to reload
        self._reloaded_at = -math.inf
        self._expected = 0.0  # the limit, once logind has read the files
        self._told: float | None = None
        self._due = asyncio.Event()
        self._trouble = Trouble(Kind.UNPROTECTED)
        self._file_trouble = Trouble()
        bus.on_signal = self._on_signal

    def review(self, settings: Settings | None = None) -> None:
        self._settings = settings or self._settings
        self._asked = "" if settings else self._asked
        self._due.set()

    async def run(self) -> None:
        pause, subscribed = 0.0, False
        while True:
            self._due.clear()
            try:
                if not (subscribed and self._bus.connected):
                    subscribed, self._locked_with = False, ""
                    await self._bus.connect()
                    await self.logind.subscribe()
                    await self.on_connect()
                    subscribed = True
                await self._review()
            except HostError as error:
                self.problem = str(error)
                if not self.holding_off:
                    self._trouble.report(f"Cannot watch for a shutdown through logind: {error}")
                wait = pause = min(LONGEST_PAUSE, pause * 2 or 0.1)
            else:
                self.problem, pause = "", 0
                self._trouble.clear("logind answers again")
                wait = 0.25 if self._awaiting_reload() else REVIEW
            self.tried.set()
            self.on_change()
            lost = [self._bus.closed()] if self._bus.connected else []
            await first(asyncio.sleep(wait), self._due.wait(), *lost)

    async def check_standby(self) -> bool:
        """Whether the kubelet holds a shutdown lock of its own."""
        with contextlib.suppress(HostError):
            standby = "kubelet" in await self.logind.holders()
            if standby and not self.standby:
                log.warning(
                    "Standing by: the kubelet's own graceful shutdown is on. To hand over, remove "
                    "the shutdownGracePeriod keys from its configuration and restart it",
                    kind=Kind.STANDBY,
                )
            self.standby = standby
        return self.standby

    async def look_again(self) -> None:
        with contextlib.suppress(HostError):
            self.limit = await self.logind.limit()
        await self.check_standby()

    async def cancelled(self) -> None:
        """Ends when the shutdown that logind announced is off."""
        while True:
            await asyncio.sleep(POLL)
            if await self.is_cancelled():
                return

    async def is_cancelled(self) -> bool:
        """False if that cannot be told."""
        await self.tried.wait()
        try:
            return not await self.logind.preparing() and not await self._systemd.stopping()
        except HostError:
            return False

    def _on_signal(self, signal: Incoming) -> None:
        if self.logind.restarted(signal):
            self._due.set()
        elif (active := self.logind.announces(signal)) is not None:
            self.on_shutdown(active)

    async def _review(self) -> None:
        owner = await self.logind.identify()
        refusal = None
        try:
            await self._hold(owner)
        except HostError as error:
            refusal = error
        self.limit = await self.logind.limit()
        # Read after the lock is taken: a shutdown that began earlier sent its signal to nobody.
        preparing = await self.logind.preparing()
        if preparing:
            self.on_shutdown(True)
        if preparing or self.holding_off:
            return
        if refusal:
            raise refusal
        await self.check_standby()
        await self._raise_limit(owner)
        self._tell_limit()

    async def _hold(self, owner: str) -> None:
        if self.holding_off:
            return
        if not self._settings.enabled:
            self.lock.release()
        elif not self.lock.held or self._locked_with != owner:
            self.lock.replace(await self.logind.inhibit())
            self._locked_with = owner

    async def _raise_limit(self, owner: str) -> None:
        wanted = self._settings.wanted if self._settings.enabled else 0
        try:
            changed = logind_limit.ask_for(self._paths, wanted)
        except OSError as error:
            self._file_trouble.report(f"Cannot write {logind_limit.OURS}: {error.strerror}")
            return
        found = logind_limit.sources(self._paths)
        self._expected = min(wanted, found[-1].seconds) if found else 0
        if changed or (self.limit < self._expected and self._asked != owner):
            self._asked, self._reloaded_at = owner, now()
            await self._systemd.reload_logind()
            self.limit = await self.logind.limit()

    def _awaiting_reload(self) -> bool:
        return now() < self._reloaded_at + RELOAD_WAIT and self.limit < self._expected

    def _tell_limit(self) -> None:
        wanted = self._settings.wanted
        available = min(self.limit, wanted)
        if not self.lock.held or self._awaiting_reload() or self._told == available:
            return
        self._told = available
        log.info(f"Holding the shutdown lock, for up to {seconds(available)}", kind=Kind.LOCK_HELD)
        if available < wanted:
            found = logind_limit.sources(self._paths)
            culprit = f"in {found[-1].file}" if found else "by default"
            log.warning(
                f"logind allows {seconds(available)} of the {seconds(wanted)} wanted, so grace "
                f"periods shrink to {available / wanted:.0%}. InhibitDelayMaxSec is set {culprit}",
                kind=Kind.LIMIT_LOW,
            )
