"""The daemon: wires the parts together, and turns signals and calls into requests for a drain."""

import asyncio
import contextlib
import os
import signal
import time
from pathlib import Path

import structlog

from agent import __version__
from agent.core.errors import HostError, NodegraceError, SettingsError
from agent.core.events import Kind
from agent.core.phases import DrainRequest, Trigger
from agent.core.status import Status
from agent.core.text import printable, seconds
from agent.daemon.bus_object import BusObject
from agent.daemon.coordinator import DrainCoordinator
from agent.daemon.describe import describe, not_running
from agent.daemon.inventory import Inventory
from agent.daemon.metrics import Metrics
from agent.daemon.returning import retry_forever, return_without_daemon
from agent.daemon.services import HostServices
from agent.daemon.settings_keeper import SettingsKeeper
from agent.daemon.watcher import ShutdownWatcher
from agent.host.systemd.agent_interface import RESUME_WAIT
from agent.host.systemd.cgroups import V1_WARNING, cgroup_version
from agent.host.systemd.lock import Lock, Notifier
from agent.system.waiting import BackgroundTasks, now

LAST_TRY = 10.0  # to put the node back, when the agent is about to exit
UNIT = "nodegrace.service"

log = structlog.get_logger()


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
            await return_without_daemon(host, settings, LAST_TRY)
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
        self._coordinator = coordinator = DrainCoordinator(host, watcher, self._inventory, keeper)
        self._bus_object = BusObject(host.bus, self.status, self._drain_by_hand, self._resume)
        watcher.settings = lambda: coordinator.settings
        watcher.on_connect = self._bus_object.claim_name
        watcher.on_shutdown, watcher.on_cancellation = self._on_shutdown, self._on_cancellation
        watcher.on_change = self._inventory.on_change = coordinator.on_change = self._publish
        host.log.listener = self._bus_object.emit

    def status(self) -> Status:
        base = not_running(self._coordinator.settings, self._cgroup_version, self._keeper.problem)
        return describe(base, self._watcher, self._inventory, self._coordinator)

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
        self._coordinator.request(DrainRequest(Trigger.LOGIND, limit=self._watcher.limit))
        return True

    def _on_cancellation(self) -> None:
        if (drain := self._coordinator.active) and drain.trigger is Trigger.LOGIND:
            self._coordinator.cancel("the shutdown failed or was cancelled")

    def _drain_by_hand(self, whole: bool, deadline: float | None) -> None:
        settings = self._coordinator.settings
        if not settings.enabled:
            raise HostError("draining is off", "Set shutdownGracePeriod, and reload the agent.")
        if not whole and not settings.evict:
            raise HostError("with evict: false there is nothing to evict", "Use --all.")
        self._coordinator.request(DrainRequest(Trigger.MANUAL, whole, deadline))

    async def _resume(self) -> str:
        drain = self._coordinator.active
        if drain and drain.shutting_down:
            raise HostError("the host is shutting down", "Cancel that with 'shutdown -c'.")
        self._coordinator.cancel("root asked to resume")
        await self._coordinator.wait_until_restored(RESUME_WAIT)
        return "The node is back in service" if drain else "There is no drain to undo"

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
        elif drain and drain.shutting_down and await watcher.host_is_stopping():
            await coordinator.clear_leftovers()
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
        shown = (status, last and (last.state.number, last.state.result), file)
        if shown != self._published or self._host.writer.failed:
            self._published = shown
            self._notifier.send(f"STATUS={status.summary}")
            self._metrics.publish(file, status, last)
