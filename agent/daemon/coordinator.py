"""Turn requests into one drain at a time, and follow it through crashes until the node is back."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Awaitable, Callable

import structlog

from agent.core.errors import HostError
from agent.core.events import Kind
from agent.core.phases import DrainRequest, KubeletState, Phase, Trigger
from agent.core.record import DrainState, Outcome, Record, Result
from agent.core.settings import Settings
from agent.core.text import count, seconds
from agent.daemon import returning
from agent.daemon.inventory import Inventory
from agent.daemon.services import HostServices
from agent.daemon.settings_keeper import SettingsKeeper
from agent.daemon.watcher import ShutdownWatcher
from agent.drain import crowd
from agent.drain.context import Drain
from agent.drain.kubelet import KubeletOwner
from agent.drain.ports import Ports
from agent.drain.run import run_drain
from agent.system.waiting import first_done, now, sleep_until, until_deadline

UNATTENDED = 240.0  # bare pods are deleted from a node that has been silent for 300 s
SECOND_LOOK = 16.0  # by then, any request that the drain gave up on has landed or failed
FIRST_LIST, FRESHER_LIST = 2.0, 0.25
FIRST_LOOK = 5.0  # at logind and systemd, after a restart of the agent
REPORT_WAIT = 5.0  # for the kubelet, when the node is put back without a boot
DETACH_WAIT = 10.0

_CAUSES = {
    Trigger.LOGIND: "logind announced a shutdown",
    Trigger.SYSTEMD: "systemd is shutting down without logind",
    Trigger.MANUAL: "root asked for it",
}
_NOT_GOING_DOWN = "the shutdown was cancelled, or was a soft reboot"

log = structlog.get_logger()


class DrainCoordinator:
    """`request` and `cancel` change the phase before they return, so the last call always wins."""

    def __init__(
        self,
        host: HostServices,
        watcher: ShutdownWatcher,
        inventory: Inventory,
        keeper: SettingsKeeper,
    ) -> None:
        self._host, self._watcher, self._inventory, self._keeper = host, watcher, inventory, keeper
        self.record: Record | None = None  # from a drain's start until the kubelet is back
        self.last: Record | None = None  # the newest, for the metrics
        self.released = asyncio.Event()  # no drain holds up the host
        self.restored = asyncio.Event()  # nothing of a drain is left on the host or the Node
        self.on_change: Callable[[], None] = lambda: None
        self._hurry = asyncio.Event()  # somebody is waiting for the return
        self._tasks: set[asyncio.Task[None]] = set()
        self._number = max(host.store.report_numbers(), default=0)

    @property
    def active(self) -> DrainState | None:
        """The drain that is running, or that holds the node drained."""
        return self.record.state if self.record and not self.record.state.returned else None

    @property
    def settings(self) -> Settings:
        """A reload changes nothing for a running drain, or for one that stopped the kubelet."""
        state = self.active
        keeps_its_own = state and (state.whole or state.phase is not Phase.DRAINED)
        return (self.record.settings if self.record and keeps_its_own else None) or (
            self._keeper.current
        )

    def start(self) -> None:
        """Pick up where the last process, or the last boot, left off."""
        self.released.set()
        self.last = self._host.store.load_last_report()
        record = self._host.progress.load(self._host.boot_id)
        if not record:
            self.record = returning.drain_to_undo(self._host, self.last)
            if self.record and self._inventory.adapters.kubelet.observe() is KubeletState.PAUSED:
                self.record.state.restart_kubelet = True
            self._switch_to(self._return_at_start)
            return
        self._number = max(self._number, record.state.number)
        if not record.settings:
            # The release that stored no settings sent each deleted pod through the runtime.
            record.settings = self._keeper.current
            for entry in record.pods.values():
                entry.via_runtime |= entry.deleted
        if record.state.returned:
            self.record = self.last = record
            self._switch_to(self._return_at_start)
            return
        if record.state.phase is not Phase.DRAINED:
            left = seconds(max(0, record.state.deadline_at - now()))
            log.warning(f"Resuming the drain, with {left} left", kind=Kind.DRAIN_RESUMED)
        self._follow(record, inherited=True)

    def request(self, request: DrainRequest) -> None:
        if self.record and self._can_merge(request):
            self._merge(self.record, request)
            return
        settings, self._number = self.settings, self._number + 1
        available = min(request.limit or settings.wanted, settings.wanted)
        times = time.time(), now(), available
        state = DrainState(self._host.boot_id, request.trigger, request.whole, *times, self._number)
        record = Record(state)
        if earlier := self.record:
            self._end_pause(earlier)
            record = earlier.succeeded_by(state)
            earlier.state.begin_return(Result.CANCELLED, now())
            returning.save_report(self._host, earlier)
        record.settings = settings
        scope = "the node" if request.whole else "the replaceable workloads"
        message = f"Draining {scope} within {seconds(available)}: {_CAUSES[request.trigger]}"
        log.info(message, kind=Kind.DRAIN_STARTED, trigger=request.trigger.value)
        self._host.progress.begin(record)
        self._follow(record)

    def cancel(self, reason: str) -> None:
        if not (self.record and self.active):
            return
        log.warning(f"Calling off the drain: {reason}", kind=Kind.DRAIN_CANCELLED)
        self._end_pause(self.record)
        self.record.state.begin_return(Result.CANCELLED, now())
        self._host.progress.checkpoint(self.record)
        self._watcher.end_shutdown()
        self.released.set()
        self._switch_to(self._return_in_this_boot)
        self.on_change()

    async def wait_until_restored(self, most: float) -> None:
        """Raises HostError if that takes longer, or if another drain begins first."""
        self._hurry.set()
        current = [task for task in self._tasks if not task.cancelling()]
        endings = self.restored.wait(), *(asyncio.wait([task]) for task in current)
        await until_deadline(now() + most, first_done(*endings))
        if self.active:
            raise HostError("a later request has begun another drain")
        if not self.restored.is_set():
            raise HostError("the node is not back yet, but the agent keeps trying")

    async def clear_leftovers(self) -> None:
        """Spare systemd the pods' stray processes and mounts. The host must be going down."""
        adapters, pods = self._inventory.adapters, self.record.pods if self.record else {}
        # A pod that the time ran out for is better off with systemd's SIGTERM.
        adapters.runtime.sweep(uid for uid, pod in pods.items() if pod.began_at or pod.ended_at)
        stopped = [uid for uid, pod in pods.items() if pod.outcome is not Outcome.UNKNOWN]
        if len(stopped) <= crowd.CROWD:
            return  # systemd unmounts a few sooner than the agent can start its helper
        with contextlib.suppress(HostError, OSError):  # systemd then unmounts them itself
            began_at, names = now(), adapters.runtime.mount_names(stopped)
            if number := await adapters.volumes.detach_leftovers(stopped, names, DETACH_WAIT):
                took = seconds(now() - began_at)
                log.info(f"Detached {count(number, 'mount')} of the stopped pods in {took}")

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _end_pause(self, record: Record) -> None:
        """Whatever follows this drain must not take a paused kubelet for a stopped one."""
        if record.state.phase is Phase.MOVING:
            self._kubelet(record).unpause()

    def _can_merge(self, request: DrainRequest) -> bool:
        if not (self.record and (state := self.active)):
            return False
        if state.shutting_down:
            return True
        if state.phase is not Phase.DRAINED:
            return state.whole or not request.whole
        # A finished drain serves for a new request only if all that it stopped is still stopped.
        restarted = self._inventory.adapters.kubelet.observe() is KubeletState.RUNNING
        complete = state.result is Result.COMPLETED and not self.record.outcomes()[Outcome.UNKNOWN]
        return state.whole and (not request.whole or (complete and not restarted))

    def _merge(self, record: Record, request: DrainRequest) -> None:
        """The drain keeps its scope, which is the wider, and takes the earlier deadline."""
        state = record.state
        becomes_shutdown = not state.shutting_down and request.trigger is not Trigger.MANUAL
        # logind is asked again and again during one shutdown, and its limit counts from the first.
        repeated = state.trigger is request.trigger is Trigger.LOGIND
        sooner = request.limit and now() + request.limit < state.deadline_at and not repeated
        if not becomes_shutdown and not (sooner and state.phase is not Phase.DRAINED):
            return
        if becomes_shutdown:
            state.trigger = request.trigger
        if sooner and request.limit:
            record.shorten(now() + request.limit, now())
        left = seconds(max(0, state.deadline_at - now()))
        message = f"Joining the drain in hand, with {left} left: {_CAUSES[request.trigger]}"
        log.info(message, kind=Kind.DRAIN_STARTED)
        self._host.progress.checkpoint(record)
        self._follow(record)

    def _follow(self, record: Record, *, inherited: bool = False) -> None:
        self.record = self.last = record
        self._inventory.begin_drain()
        self.restored.clear()
        self._hurry.clear()
        if record.state.shutting_down:
            self.released.clear()
            self._watcher.begin_shutdown(record.state.deadline_at)
        self._switch_to(functools.partial(self._run_until_cancelled, record, inherited=inherited))
        self.on_change()

    def _switch_to(self, work: Callable[[], Awaitable[None]]) -> None:
        """Cancel the work in hand at once, and begin this when that has unwound."""
        earlier = set(self._tasks)
        for task in earlier:
            if not task.cancelling():
                task.cancel()

        async def after_earlier() -> None:
            if earlier:
                await asyncio.wait(earlier)
            try:
                await work()
            except Exception:
                log.exception("The drain or the return failed", kind=Kind.DEGRADED)
                self.released.set()  # or SIGTERM would wait for it

        task = asyncio.create_task(after_earlier(), name="coordinate the drain")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _run_until_cancelled(self, record: Record, *, inherited: bool) -> None:
        state, watcher = record.state, self._watcher
        if not state.shutting_down:
            await self._drain(record)
            if state.whole:
                await sleep_until((state.kubelet_stopped_at or now()) + UNATTENDED)
                self.cancel("no shutdown has followed it")
            return
        # An inherited shutdown may be long over, so look before any pod is touched.
        patience = (
            FIRST_LOOK if now() > state.deadline_at else min(FIRST_LOOK, state.available / 20)
        )
        if not (inherited and await watcher.is_cancelled(state.trigger, now() + patience)):
            async with asyncio.TaskGroup() as group:
                draining = group.create_task(self._drain_and_release(record))
                await watcher.until_cancelled(state.trigger)
                draining.cancel()
        self.cancel(_NOT_GOING_DOWN)

    async def _drain_and_release(self, record: Record) -> None:
        await self._drain(record)
        await self._host.writer.flush(min(2, record.state.deadline_at - now() - 0.2))
        if self._watcher.lock.held:
            log.info("Releasing the lock: the shutdown goes on", kind=Kind.LOCK_RELEASED)
        await self._host.log.flush(min(0.5, record.state.deadline_at - now() - 0.1))
        self._watcher.release_lock()
        self.released.set()
        self.on_change()

    async def _drain(self, record: Record) -> None:
        state = record.state
        try:
            if state.phase is not Phase.DRAINED:
                await self._wait_for_a_pod_list(state)
                kubelet = self._kubelet(record)
                drain = Drain(self._ports(), record.settings or self.settings, record, kubelet)
                await run_drain(drain, kubelet)
        except Exception:
            # Going on leaves the containers to systemd, which is better than holding the host.
            log.exception("The drain failed", kind=Kind.DEGRADED)
            if state.result is Result.RUNNING:
                state.result = Result.INTERRUPTED
                state.enter(Phase.DRAINED)
                self._host.progress.checkpoint(record)
        self._watcher.review()  # a reload may have been waiting for the drain to end
        self.on_change()

    async def _wait_for_a_pod_list(self, state: DrainState) -> None:
        """A fresh list beats a saved one and the runtime's, if it comes soon."""
        watch = self._inventory.watch
        if not watch.live:
            most = min(FRESHER_LIST if watch.pods else FIRST_LIST, state.available / 10)
            await until_deadline(state.started_at + most, self._inventory.attempted.wait())

    async def _return_at_start(self) -> None:
        if self.record and self.record.state.restart_kubelet:
            # If a shutdown is under way, its request cancels this before the kubelet is started.
            await until_deadline(now() + FIRST_LOOK, self._watcher.tried.wait())
            await self._watcher.until_host_stays_up()
        await self._return()

    async def _return_in_this_boot(self) -> None:
        self._hurry.set()
        await self._return()
        await asyncio.sleep(SECOND_LOOK)
        await self._restore_node()

    async def _return(self) -> None:
        async def reported_or_hurried() -> None:
            async def hurried() -> None:
                await self._hurry.wait()
                await asyncio.sleep(REPORT_WAIT)

            boot_id, inventory = self._host.boot_id, self._inventory
            await first_done(
                returning.wait_for_kubelet_report(lambda: inventory.adapters, boot_id), hurried()
            )
            await self._restore_node()

        async with asyncio.TaskGroup() as group:
            group.create_task(reported_or_hurried())
            if record := self.record:
                await self._restore_host(record)
        self.restored.set()

    async def _restore_host(self, record: Record) -> None:
        returning.save_report(self._host, record)
        await returning.retry_forever(lambda: self._kubelet(record).start())
        record.state.enter(Phase.IDLE)
        self.record = None
        returning.save_report(self._host, record)
        self._host.progress.clear()
        self.on_change()
        await self._inventory.end_drain()
        await self._host.hooks.run("resume", record.state.trigger, self.settings.hook_timeout)

    async def _restore_node(self) -> None:
        await returning.retry_forever(lambda: returning.restore_node(self._inventory.adapters))

    def _kubelet(self, record: Record) -> KubeletOwner:
        return KubeletOwner(self._inventory.adapters.kubelet, self._host.progress, record)

    def _ports(self) -> Ports:
        adapters = self._inventory.adapters
        return Ports(
            watch=self._inventory.watch,
            cluster=adapters.cluster,
            why_unreachable=adapters.why_unreachable,
            api_inside_kubelet=adapters.api_inside_kubelet,
            runtime=adapters.runtime,
            volumes=adapters.volumes,
            hooks=self._host.hooks,
            progress=self._host.progress,
        )
