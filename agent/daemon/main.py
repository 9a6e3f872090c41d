"""The daemon: wires the parts together, and turns signals and calls into drains."""

import asyncio
import contextlib
import signal
import time
from pathlib import Path

import structlog

from agent import __version__
from agent.core.errors import HostError, NodegraceError, SettingsError
from agent.core.events import Kind
from agent.core.record import Trigger
from agent.core.settings import Settings
from agent.core.status import Status
from agent.core.text import printable, seconds
from agent.daemon.comeback import persist
from agent.daemon.conductor import Conductor
from agent.daemon.describe import describe, not_running
from agent.daemon.direct import return_directly
from agent.daemon.guard import Guard
from agent.daemon.inventory import Inventory
from agent.daemon.metrics import Metrics
from agent.daemon.service import Service
from agent.daemon.site import Site
from agent.drain.waiting import Errands, by, now
from agent.host.cgroups import V1_WARNING, cgroup_version
from agent.host.config import load_settings
from agent.host.control import RESUME_WAIT
from agent.host.lock import Lock
from agent.host.notify import Notifier

LAST_TRY = 10.0  # to put the node back, when the agent is about to exit

log = structlog.get_logger()


async def serve(site: Site, config: Path | None) -> None:
    """Runs until SIGTERM. Raises SettingsError, already logged, if it refuses to start."""
    notifier = Notifier()
    settings = Settings()
    try:
        site.log.settings = settings = load_settings(site.paths, config)
        _require_cgroup_v2(site, settings)
    except SettingsError as error:
        log.error(str(error), kind=Kind.SETTINGS_INVALID)
        notifier.send(f"STATUS=Not started: {printable(str(error))}")
        Lock(notifier).release()
        status = not_running(settings, cgroup_version(site.paths))
        Metrics(site.paths, site.writer).publish(settings.metrics_file, status, None)
        with contextlib.suppress(NodegraceError):
            await return_directly(site, settings, LAST_TRY)
        raise
    await Daemon(site, notifier, config, settings).run()


def _require_cgroup_v2(site: Site, settings: Settings) -> None:
    if settings.fail_cgroup_v1 and cgroup_version(site.paths) == 1:
        hint = "Migrate to v2 as 'nodegrace check' explains, or set failCgroupV1 to false."
        raise SettingsError("failCgroupV1 is true, and this host uses cgroup v1", hint)


class Daemon:
    def __init__(
        self, site: Site, notifier: Notifier, config: Path | None, settings: Settings
    ) -> None:
        self._site, self._notifier, self._config = site, notifier, config
        self._settings = settings
        self._cgroup_version = cgroup_version(site.paths)
        # While this file exists, the unit's ExecStopPost= runs the agent again.
        self._stopping_mark = site.paths.run / "stopping"
        self._terminated = asyncio.Event()
        self._left_to_kubelet = False
        self._announced: asyncio.Task[object] | None = None
        self._published: object = None
        self._errands = Errands()
        self._metrics = Metrics(site.paths, site.writer)
        self._guard = Guard(site.paths, site.bus, Lock(notifier), settings)
        self._inventory = Inventory(site.paths, site.systemd, site.store, settings)
        self._conductor = Conductor(site, self._guard, self._inventory, settings)
        self._service = Service(site.bus, self.status, self._drain_by_hand, self._resume)
        self._guard.on_connect = self._service.claim_name
        self._guard.on_shutdown = self._on_shutdown
        self._guard.on_change = self._inventory.on_change = self._publish
        self._conductor.on_change = self._publish
        site.log.listener = self._service.emit

    def status(self) -> Status:
        return describe(self._cgroup_version, self._guard, self._inventory, self._conductor)

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(
            signal.SIGHUP, lambda: self._errands.start("reload", self._reload())
        )
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._terminated.set)
        self._introduce()
        self._conductor.start()
        async with asyncio.TaskGroup() as group:
            chores = [
                group.create_task(self._guard.run(), name="hold the lock"),
                group.create_task(self._inventory.run(), name="keep the inventory"),
                group.create_task(self._feed_watchdog(), name="feed the watchdog"),
                group.create_task(self._site.log.keep_sending(), name="catch up on the log"),
            ]
            await self._guard.tried.wait()
            self._notifier.send("READY=1")
            if not self._stopping_mark.exists():
                await self._terminated.wait()
            await self._wind_down()
            for chore in chores:
                chore.cancel()
        await self._close()

    def _introduce(self) -> None:
        settings = self._settings
        times = " + ".join(seconds(band.seconds) for band in settings.bands)
        message = f"nodegrace {__version__} started, with {times} for pods, lowest priority first"
        log.info(message, kind=Kind.STARTED)
        self._warn_if_disabled()
        if self._cgroup_version == 1:
            log.warning(V1_WARNING, kind=Kind.CGROUP_V1)
            key = format(time.time_ns(), "x")

            async def post() -> None:
                cluster = self._inventory.adapters.cluster
                await cluster.post_event("CgroupV1", V1_WARNING, warning=True, key=key)

            self._errands.start("post the cgroup v1 Event", persist(post))

    def _warn_if_disabled(self) -> None:
        if not self._settings.enabled:
            log.warning("Draining is off: the settings give pods 0s", kind=Kind.UNPROTECTED)

    async def _reload(self) -> None:
        try:
            settings = load_settings(self._site.paths, self._config)
            _require_cgroup_v2(self._site, settings)
        except SettingsError as error:
            log.error(f"Keeping the old settings. {error}", kind=Kind.SETTINGS_INVALID)
            return
        self._settings = self._conductor.settings = self._site.log.settings = settings
        self._guard.review(settings)
        await self._inventory.reconfigure(settings)
        log.info("Reloaded the settings", kind=Kind.SETTINGS_RELOADED)
        self._warn_if_disabled()

    def _on_shutdown(self, active: bool) -> None:
        head = self._conductor.active
        if not active:
            if head and head.trigger is Trigger.LOGIND:
                self._conductor.call_off("the shutdown failed or was cancelled")
            elif self._announced and not self._left_to_kubelet:
                self._announced.cancel()  # it has not come to a drain yet
                self._announced = None
        elif self._settings.enabled and (not self._announced or self._announced.done()):
            self._announced = self._errands.start("begin the drain", self._answer_logind())

    async def _answer_logind(self) -> None:
        guard = self._guard
        # Asked afresh, as the kubelet may have been restarted since the last review.
        await by(now() + 0.5, guard.look_again())
        if not guard.standby or (self._conductor.active and self._conductor.active.whole):
            self._conductor.trigger(Trigger.LOGIND, guard.limit)
            return
        log.info("Leaving this shutdown to the kubelet", kind=Kind.STANDBY)
        self._left_to_kubelet = guard.holding_off = True
        guard.lock.release()
        await guard.cancelled()
        self._left_to_kubelet = guard.holding_off = False
        guard.review()

    def _drain_by_hand(self, whole: bool, deadline: float | None) -> None:
        if not self._settings.enabled:
            raise HostError("draining is off", "Set shutdownGracePeriod, and reload the agent.")
        if not whole and not self._settings.evict:
            raise HostError("with evict: false there is nothing to evict", "Use --all.")
        self._conductor.trigger(Trigger.MANUAL, deadline, whole=whole)

    async def _resume(self) -> str:
        conductor = self._conductor
        head = conductor.active
        if head and head.shutting_down:
            raise HostError("the host is shutting down", "Cancel that with 'shutdown -c'.")
        conductor.call_off("root asked to resume")
        if not await by(now() + RESUME_WAIT, conductor.restored.wait()):
            raise HostError("the node is not back yet, but the agent keeps trying")
        return "The node is back in service" if head else "There is no drain to undo"

    async def _wind_down(self) -> None:
        """SIGTERM means a drain only if the host is going down. A restart or upgrade is none."""
        conductor = self._conductor
        head = conductor.active
        stopping = bool(head and head.shutting_down) or self._stopping_mark.exists()
        if not stopping:
            with contextlib.suppress(HostError):
                stopping = await self._site.systemd.stopping()
            if stopping and self._settings.enabled and not self._left_to_kubelet:
                conductor.trigger(Trigger.SYSTEMD, None)
        head = conductor.active
        if head and head.shutting_down and not conductor.finished.is_set():
            with contextlib.suppress(OSError):
                self._stopping_mark.touch()
            left = max(1, head.deadline_at - now())
            self._notifier.send(f"EXTEND_TIMEOUT_USEC={int(left * 1e6)}")
            await conductor.finished.wait()
        elif head and head.whole and not head.shutting_down:
            conductor.call_off("the agent is stopping, and nothing else would start the kubelet")
        if conductor.called_off:
            await by(now() + LAST_TRY, conductor.restored.wait())
        with contextlib.suppress(OSError):
            self._stopping_mark.unlink()

    async def _close(self) -> None:
        await asyncio.gather(
            self._conductor.stop(), self._errands.cancel(), self._service.errands.cancel()
        )
        self._guard.lock.release()
        if not ((head := self._conductor.active) and head.shutting_down):
            stopped = not_running(self._settings, self._cgroup_version)
            self._metrics.publish(self._settings.metrics_file, stopped, self._conductor.last)
        await asyncio.gather(self._site.writer.flush(1), self._inventory.adapters.close())
        self._site.bus.close()

    async def _feed_watchdog(self) -> None:
        while True:
            self._notifier.send("WATCHDOG=1")
            await asyncio.sleep(self._notifier.watchdog / 3 or 10)

    def _publish(self) -> None:
        status, last = self.status(), self._conductor.last
        shown = (status, last and last.head.result, self._settings.metrics_file)
        if shown != self._published or self._site.writer.failed:
            self._published = shown
            self._notifier.send(f"STATUS={status.summary}")
            self._metrics.publish(self._settings.metrics_file, status, last)
