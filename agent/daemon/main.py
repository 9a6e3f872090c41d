"""The daemon: wires the parts together, and turns signals and calls into requests for a drain."""

import asyncio
import contextlib
import os
import signal
import time
from collections.abc import Callable, Coroutine
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any

import structlog

from agent import __version__
from agent.core.errors import HostError, NodegraceError, SettingsError
from agent.core.events import Kind
from agent.core.phases import DrainRequest, Trigger
from agent.core.settings import Settings
from agent.core.status import Status
from agent.core.text import printable, seconds
from agent.daemon.bus_object import BusObject
from agent.daemon.coordinator import DrainCoordinator
from agent.daemon.describe import describe, not_running
from agent.daemon.inventory import Inventory
from agent.daemon.leftovers import clear_leftovers
from agent.daemon.metrics import Metrics
from agent.daemon.orders import Orders
from agent.daemon.returning import retry_forever, return_without_daemon
from agent.daemon.services import HostServices
from agent.daemon.settings_keeper import SettingsKeeper
from agent.daemon.slot_keeper import SlotKeeper
from agent.daemon.watcher import ShutdownWatcher
from agent.host.reboot_required import is_flagged
from agent.host.systemd.cgroups import V1_WARNING, cgroup_version
from agent.host.systemd.lock import Lock, Notifier
from agent.system.waiting import BackgroundTasks, first_done, now

LAST_TRY = 10.0  # to put the node back, when the agent is about to exit
FLAG_EVERY = 30.0
UNIT = "nodegrace.service"

log = structlog.get_logger()
_max_unavailable, _notices = attrgetter("max_unavailable"), attrgetter("notices")


async def serve(host: HostServices, notifier: Notifier, lock: Lock, config: Path | None) -> None:
    """Runs until SIGTERM. Raises SettingsError, already logged, if it refuses to start."""
    keeper = SettingsKeeper(host.paths, config, host.store)
    drain = host.progress.load(host.boot_id)
    try:
        keeper.load_at_start(drain.settings if drain and not drain.state.returned else None)
    except SettingsError as error:
        host.log.settings = settings = keeper.current
        log.error(str(error), kind=Kind.SETTINGS_INVALID)
        notifier.send(f"STATUS=Not started: {printable(str(error))}")
        lock.release()
        status = not_running(settings, cgroup_version(host.paths), str(error))
        last = host.store.load_last_report()
        Metrics(host.paths, host.writer).publish(settings.metrics_file, status, last)
        with contextlib.suppress(NodegraceError):
            await return_without_daemon(host, settings, LAST_TRY, undo_all=False)
        raise
    host.log.settings = keeper.current
    await Daemon(host, notifier, lock, keeper).run()


class Daemon:
    def __init__(
        self, host: HostServices, notifier: Notifier, lock: Lock, keeper: SettingsKeeper
    ) -> None:
        self._host, self._notifier, self._keeper = host, notifier, keeper
        self._cgroup_version = cgroup_version(host.paths)
        # While this file exists, the unit's ExecStopPost= runs the agent again.
        self._stopping_mark = host.paths.run / "stopping"
        self._terminated = asyncio.Event()
        self._published: object = None
        self._background = BackgroundTasks()
        self._metrics = Metrics(host.paths, host.writer)
        self._watcher = watcher = ShutdownWatcher(host.paths, host.bus, lock)
        self._inventory = Inventory(host.paths, host.systemd, host.store, keeper.current)
        inventory = self._inventory
        self._slots = slots = SlotKeeper(inventory, host.boot_id)
        self._coordinator = coordinator = DrainCoordinator(host, watcher, inventory, keeper, slots)
        self._orders = Orders(coordinator, watcher, inventory, slots, host.boot_id)
        self._bus_object = BusObject(host.bus, self.status, self._orders)
        self._reboot_required = False
        self._reloaded = asyncio.Event()
        watcher.settings = lambda: coordinator.settings
        watcher.on_connect = self._bus_object.claim_name
        watcher.on_shutdown, watcher.on_cancellation = self._on_shutdown, self._on_cancellation
        watcher.on_change = self._inventory.on_change = coordinator.on_change = self._publish
        slots.on_change = self._publish
        host.log.listener = self._bus_object.emit

    def status(self) -> Status:
        base = not_running(self._coordinator.settings, self._cgroup_version, self._keeper.problem)
        base = replace(base, reboot_required=self._reboot_required)
        return describe(base, self._watcher, self._inventory, self._coordinator, self._slots)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(
            signal.SIGHUP, lambda: self._background.start("reload", self._reload())
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._terminated.set)
        # systemd sets SERVICE_RESULT for ExecStopPost=, and sends that process no SIGTERM.
        if self._stopping_mark.exists() and "SERVICE_RESULT" in os.environ:
            self._terminated.set()
        else:
            self._mark_stopping(stopping=False)
        self._introduce()
        self._coordinator.start()
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(self._watcher.run(), name="hold the lock"),
                group.create_task(self._inventory.run(), name="keep the inventory"),
                group.create_task(self._feed_watchdog(), name="feed the watchdog"),
                group.create_task(self._host.log.keep_sending(), name="catch up on the log"),
                group.create_task(self._follow_reboot_flag(), name="look for the reboot flag"),
                group.create_task(
                    self._while_set(_max_unavailable, self._keep_slots), name="slots"
                ),
                group.create_task(self._while_set(_notices, self._follow_notices), name="notices"),
            ]
            await self._watcher.tried.wait()
            self._notifier.send("READY=1")
            await self._terminated.wait()
            await self._wind_down()
            for chore in chores:
                chore.cancel()
        await self._close()

    def _introduce(self) -> None:
        times = " + ".join(seconds(band.seconds) for band in self._keeper.current.bands)
        message = f"nodegrace {__version__} started, with {times} for pods, lowest priority first"
        log.info(message, kind=Kind.STARTED)
        self._warn_if_disabled()
        if self._cgroup_version == 1:
            log.warning(V1_WARNING, kind=Kind.CGROUP_V1)
            key = format(time.time_ns(), "x")

            async def post() -> None:
                cluster = self._inventory.adapters.cluster
                await cluster.post_event("CgroupV1", V1_WARNING, warning=True, key=key)

            self._background.start("post the cgroup v1 Event", retry_forever(post))

    def _warn_if_disabled(self) -> None:
        if not self._keeper.current.enabled:
            log.warning("Draining is off: the settings give pods 0s", kind=Kind.UNPROTECTED)

    async def _reload(self) -> None:
        if self._keeper.reload():
            self._host.log.settings = settings = self._keeper.current
            self._watcher.review(reloaded=True)
            self._reloaded.set()
            self._reloaded = asyncio.Event()
            await self._inventory.reconfigure(settings)
            waits = self._coordinator.settings != settings
            later = ". The drain in hand keeps those that it began with" if waits else ""
            log.info(f"Reloaded the settings{later}", kind=Kind.SETTINGS_RELOADED)
            self._warn_if_disabled()
        self._publish()

    def _on_shutdown(self) -> bool:
        """Whether the agent takes this shutdown on."""
        drain = self._coordinator.active
        if self._watcher.standby and not (drain and drain.whole):
            return False
        self._coordinator.request(self._orders.request_for_shutdown())
        return True

    def _on_cancellation(self) -> None:
        if (drain := self._coordinator.active) and drain.trigger is Trigger.LOGIND:
            self._coordinator.cancel("the shutdown failed or was cancelled")

    async def _while_set(
        self, setting: Callable[[Settings], object], work: Callable[[], Coroutine[Any, Any, None]]
    ) -> None:
        """Run `work` for as long as the setting is on, and afresh whenever it changes."""

        async def changed() -> None:
            while setting(self._keeper.current) == value:
                await self._reloaded.wait()

        while True:
            value = setting(self._keeper.current)
            try:
                await first_done(changed(), *([work()] if value else []))
            except Exception:  # an option's fault must not cost the node its lock
                log.exception("An optional feature failed, and starts again", kind=Kind.DEGRADED)
                await asyncio.sleep(FLAG_EVERY)

    async def _keep_slots(self) -> None:
        coordinator = self._coordinator
        await self._slots.keep(
            lambda: coordinator.restored.is_set() and not coordinator.stays_cordoned
        )

    async def _follow_notices(self) -> None:
        from agent.daemon.notices import NoticeWatcher  # a node that has none pays no memory

        watcher = NoticeWatcher(self._coordinator, lambda: self._keeper.current)
        try:
            await watcher.follow(self._keeper.current.notices)
        finally:
            drain = self._coordinator.active
            if drain and drain.trigger is Trigger.NOTICE and not self._keeper.current.notices:
                self._coordinator.cancel("notices have been turned off")

    async def _follow_reboot_flag(self) -> None:
        while True:
            if (flagged := is_flagged(self._host.paths)) != self._reboot_required:
                self._reboot_required = flagged
                self._publish()
            await asyncio.sleep(FLAG_EVERY)

    async def _wind_down(self) -> None:
        """SIGTERM means a drain only if the host is going down. A restart or upgrade is none."""
        coordinator, watcher = self._coordinator, self._watcher
        going_down = await watcher.host_is_stopping()
        if going_down and coordinator.settings.enabled and not watcher.left_to_kubelet:
            coordinator.request(DrainRequest(Trigger.SYSTEMD))
        drain = coordinator.active
        if drain and drain.shutting_down and not coordinator.released.is_set():
            self._mark_stopping(stopping=True)
            self._notifier.extend_stop_timeout(drain.deadline_at - now() + 2 * LAST_TRY)
            await coordinator.released.wait()
        elif drain and drain.whole and not drain.shutting_down:
            coordinator.cancel("the agent is stopping, and nothing else would start the kubelet")
        if drain and drain.returned:
            with contextlib.suppress(HostError):
                await coordinator.wait_until_restored(LAST_TRY)
                if going_down:  # the cancelled shutdown has stopped the unit, and nothing starts it
                    await self._host.systemd.start(UNIT)
        elif (
            drain
            and drain.shutting_down
            and await watcher.host_is_stopping()
            and coordinator.record
        ):
            await clear_leftovers(self._inventory.adapters, coordinator.record)
        self._mark_stopping(stopping=False)

    def _mark_stopping(self, *, stopping: bool) -> None:
        with contextlib.suppress(OSError):
            if stopping:
                self._stopping_mark.touch()
            else:
                self._stopping_mark.unlink()

    async def _close(self) -> None:
        await asyncio.gather(
            self._coordinator.stop(), self._background.close(), self._bus_object.answers.close()
        )
        self._watcher.release_lock()
        if not ((drain := self._coordinator.active) and drain.shutting_down):
            settings = self._keeper.current
            stopped = not_running(settings, self._cgroup_version, self._keeper.problem)
            self._metrics.publish(settings.metrics_file, stopped, self._coordinator.last)
        await asyncio.gather(self._host.writer.flush(1), self._inventory.adapters.close())
        self._host.bus.close()

    async def _feed_watchdog(self) -> None:
        while True:
            self._notifier.send("WATCHDOG=1")
            await asyncio.sleep(self._notifier.watchdog / 3 or 10)

    def _publish(self) -> None:
        status, last = self.status(), self._coordinator.last
        file = self._keeper.current.metrics_file
        shown = (
            replace(status, seconds_left=0),
            last and (last.state.number, last.state.result),
            file,
        )
        if shown != self._published or self._host.writer.failed:
            self._published = shown
            self._notifier.send(f"STATUS={status.summary}")
            self._metrics.publish(file, status, last)
