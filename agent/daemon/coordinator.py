"""Turn requests into one drain at a time, and follow it through crashes until the node is back."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace

import structlog

from agent.core.errors import ApiError, HostError
from agent.core.events import Kind
from agent.core.phases import DrainRequest, KubeletState, Phase
from agent.core.record import DrainState, Record, Result
from agent.core.settings import Settings
from agent.core.text import seconds
from agent.daemon import requests, returning
from agent.daemon.inventory import Inventory
from agent.daemon.planned import PlannedRequest
from agent.daemon.readiness import not_ready
from agent.daemon.services import HostServices
from agent.daemon.settings_keeper import SettingsKeeper
from agent.daemon.slot_keeper import SlotKeeper
from agent.daemon.watcher import ShutdownWatcher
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
        slots: SlotKeeper,
    ) -> None:
        self._host, self._watcher, self._inventory, self._keeper = host, watcher, inventory, keeper
        self._slots = slots
        self._planned: PlannedRequest | None = None
        self._undo_all = False  # the return lifts even a cordon that was asked to stay
        self.stays_cordoned = False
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
    def waiting_for(self) -> list[str]:
        return self._planned.waiting_for if self._planned and self.active else []

    @property
    def settings(self) -> Settings:
        """A reload changes nothing for a running drain, or for one that stopped the kubelet."""
        state = self.active
        keeps_its_own = state and (
            state.whole or state.intent.action or state.phase is not Phase.DRAINED
        )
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
            self._undo_all = record.state.undo_all
            self._switch_to(self._return_at_start)
            return
        if record.state.phase is not Phase.DRAINED:
            left = seconds(max(0, record.state.gives_up_at - now()))
            log.warning(f"Resuming the drain, with {left} left", kind=Kind.DRAIN_RESUMED)
        self._follow(record, inherited=True)

    def request(self, request: DrainRequest) -> None:
        earlier, kubelet = self.record, self._inventory.adapters.kubelet
        if earlier and self.active and requests.can_merge(earlier, request, kubelet.observe):
            if requests.merge(earlier, request):
                self._host.progress.checkpoint(earlier)
                self._follow(earlier)
            return
        self._number += 1
        # The shutdown that a planned reboot asks for keeps the longer bands that were made for it.
        waited = self.active and self.active.patient and not self.active.shutdown_asked
        settings = self._keeper.current if waited else self.settings
        record = requests.new_record(request, settings, self.active, self._host.boot_id)
        record.state.number = self._number
        if earlier:
            self._end_pause(earlier)
            record = replace(earlier.succeeded_by(record.state), settings=record.settings)
            earlier.state.begin_return(Result.CANCELLED, now())
            returning.save_report(self._host, earlier)
        log.info(
            requests.opening(record.state), kind=Kind.DRAIN_STARTED, trigger=request.trigger.value
        )
        self._host.progress.begin(record)
        self._follow(record)

    def cancel(self, reason: str) -> None:
        if not (self.record and (state := self.active)):
            return
        log.warning(f"Calling off the {state.cause}: {reason}", kind=Kind.DRAIN_CANCELLED)
        if state.intent.action or (state.patient and state.phase is not Phase.DRAINED):
            state.gave_up = reason
        self._end_pause(self.record)
        state.undo_all = self._undo_all
        state.begin_return(Result.CANCELLED, now())
        self._host.progress.checkpoint(self.record)
        self._watcher.end_shutdown()
        self.released.set()
        self._switch_to(self._return_in_this_boot)
        self.on_change()

    def undo_all(self, reason: str) -> None:
        """As `cancel`, and it lifts a cordon that was asked to stay."""
        self._undo_all = True
        if self.active:
            self.cancel(reason)
        elif self.stays_cordoned and not self.record:
            self.restored.clear()
            self._switch_to(self._return_in_this_boot)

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

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _end_pause(self, record: Record) -> None:
        """Whatever follows this drain must not take a paused kubelet for a stopped one."""
        if record.state.phase is Phase.MOVING:
            self._kubelet(record).unpause()

    def _follow(self, record: Record, *, inherited: bool = False) -> None:
        self.record = self.last = record
        self._planned, self._undo_all, self.stays_cordoned = None, False, False
        if record.state.phase is not Phase.WAITING:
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
        if state.patient:
            await self._carry_out_plan(record, inherited=inherited)
            return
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

    async def _carry_out_plan(self, record: Record, *, inherited: bool) -> None:
        host = self._host
        self._planned = PlannedRequest(host, self._watcher, self._inventory, self._slots, record)
        self._planned.on_change = self.on_change
        if record.state.intent.action and not inherited:
            await host.hooks.run("waiting", record, self.settings.hook_timeout)
        try:
            failure = await self._planned.carry_out(functools.partial(self._drain, record))
        except Exception as error:
            log.exception("The planned request failed", kind=Kind.DEGRADED)
            failure = repr(error)
        if failure:
            self.undo_all(failure)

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
            elif state.intent.stay_cordoned:  # a later request may have added that
                await self._mark_to_stay(state)
        except Exception:
            # Going on leaves the containers to systemd, which is better than holding the host.
            log.exception("The drain failed", kind=Kind.DEGRADED)
            if state.result is Result.RUNNING:
                state.result = Result.INTERRUPTED
                state.enter(Phase.DRAINED)
                self._host.progress.checkpoint(record)
        self._watcher.review()  # a reload may have been waiting for the drain to end
        self.on_change()

    async def _mark_to_stay(self, state: DrainState) -> None:
        cluster = self._inventory.adapters.cluster
        with contextlib.suppress(ApiError):
            marking = cluster.cordon(unschedulable=True, exclude=False, stay=True)
            await until_deadline(now() + min(FIRST_LIST, state.available / 10), marking)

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
        record = self.record
        await self._return()
        if record and record.state.intent.action and not record.state.gave_up:
            while await not_ready(self._inventory, self._host.boot_id, daemons_only=True):
                await asyncio.sleep(2)
            await self._host.hooks.run("back", record, self.settings.hook_timeout)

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
        self.on_change()

    async def _restore_host(self, record: Record) -> None:
        returning.save_report(self._host, record)
        await returning.retry_forever(lambda: self._kubelet(record).start())
        record.state.enter(Phase.IDLE)
        self.record = None
        returning.save_report(self._host, record)
        self._host.progress.clear()
        self.on_change()
        await self._inventory.end_drain()
        await self._host.hooks.run("resume", record, self.settings.hook_timeout)
        if record.state.intent.action and record.state.gave_up:
            await self._host.hooks.run("gave-up", record, self.settings.hook_timeout)

    async def _restore_node(self) -> None:
        self.stays_cordoned = await returning.retry_forever(
            lambda: returning.restore_node(self._inventory.adapters, undo_all=self._undo_all)
        )

    def _kubelet(self, record: Record) -> KubeletOwner:
        return KubeletOwner(self._inventory.adapters.kubelet, self._host.progress, record)

    def _ports(self) -> Ports:
        adapters = self._inventory.adapters
        return Ports(
            watch=self._inventory.watch,
            cluster=adapters.cluster,
            why_unreachable=adapters.why_unreachable,
            api_inside_kubelet=adapters.api_inside_kubelet,
            api_relay=adapters.api_relay,
            runtime=adapters.runtime,
            volumes=adapters.volumes,
            hooks=self._host.hooks,
            progress=self._host.progress,
        )
