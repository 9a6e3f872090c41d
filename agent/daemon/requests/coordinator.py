"""Turn requests into one drain at a time, and follow it through crashes until the node is back."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from dataclasses import replace

from agent.core.baseline import Baseline
from agent.core.drain_state import DrainState, Result
from agent.core.errors import HostError
from agent.core.modes import (
    Action,
    Decision,
    Request,
    Standing,
    Stay,
    Trigger,
    decide,
    full_mode_of,
)
from agent.core.obstacles import Obstacle
from agent.core.phases import KubeletState, Phase
from agent.core.pod_entry import PodOutcome
from agent.core.record import Record
from agent.core.settings import Settings
from agent.core.text import seconds
from agent.daemon.parts import Parts
from agent.daemon.requests import records
from agent.daemon.requests.patience import CalledOffError
from agent.daemon.requests.sequence import FIRST_LOOK, Sequence
from agent.daemon.returning.readiness import not_ready
from agent.system.events import Kind, log
from agent.system.waiting import (
    cancel_all,
    first_done,
    now,
    retry_forever,
    sleep_until,
    until_deadline,
)

SECOND_LOOK = 16.0  # by then, any request that the drain gave up on has landed or failed


class DrainCoordinator:
    """`submit` and `cancel` change the phase before they return, so the last call always wins."""

    def __init__(self, parts: Parts) -> None:
        self._parts, self._keeper, self._way_back = parts, parts.keeper, parts.way_back
        self._host, self._watcher, self._inventory = parts.host, parts.watcher, parts.inventory
        self._record: Record | None = None
        self._sequence: Sequence | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._number = max(parts.host.store.report_numbers(), default=0)
        self.last = parts.host.store.load_last_report()  # the newest drain, of any boot
        self.released = asyncio.Event()  # no drain holds up the host
        self.resumes = 0  # how often root has asked to resume

    @property
    def record(self) -> Record | None:
        """The drain in hand, from its start until the kubelet is back."""
        return self._record if self._record and self._record.state.phase is not Phase.IDLE else None

    @property
    def active(self) -> DrainState | None:
        """The drain that is running, or that holds the node drained."""
        return self._record.state if self._record and not self._record.state.is_over else None

    @property
    def last_state(self) -> DrainState | None:
        return self.last.state if self.last else None

    @property
    def has_stopped_all(self) -> bool:
        """Whether the drain in hand stops every pod, short of a shutdown, and none is back."""
        drain = self.active
        is_full = drain and drain.stops_all_pods and not drain.shutting_down
        return bool(is_full) and self._standing() is not Standing.SPOILT

    @property
    def waiting_for(self) -> list[Obstacle]:
        return self._sequence.patience.waiting_for if self._sequence and self.active else []

    @property
    def settings(self) -> Settings:
        """A reload changes nothing for a running drain, or for one that stopped the kubelet."""
        state = self.active
        keeps_its_own = state and (state.stops_all_pods or state.is_unfinished)
        own = self._record.settings if self._record and keeps_its_own else None
        return own or self._keeper.current

    def start(self) -> None:
        """Pick up where the last process, or the last boot, left off."""
        self.released.set()
        self._record = record = self._way_back.find_drain(self.last)
        if record and record.state.number >= max(1, self._number):
            self._number, self.last = record.state.number, record
        if not record or record.state.is_over:
            self._switch_to(self._return_at_start)
            return
        record.settings = record.settings or self._keeper.current  # release 0.1.0 stored none
        if record.state.phase is not Phase.DRAINED:
            left = seconds(max(0, record.state.request_expires_at - now()))
            log.warning(f"Resuming the drain, with {left} left", kind=Kind.DRAIN_RESUMED)
        self._follow(record, inherited=True)

    def submit(self, request: Request) -> Decision:
        """Begin or join a drain. A decision to refuse, or to ask logind, is left to the caller."""
        state = self.active
        decision = decide((state.mode, self._standing()) if state else None, request)
        if decision is Decision.TAKE_OVER:
            self._begin(request)
        elif decision is Decision.JOIN and self._record and records.join(self._record, request):
            self._host.drain_log.checkpoint(self._record)
            self._follow(self._record)
        return decision

    def withdraw(self, trigger: Trigger, reason: str) -> None:
        """End this trigger's request. If the drain serves another too, it goes on for that one."""
        if not (self._record and (state := self.active)):
            return
        if state.fallback is trigger:
            state.fallback = None
        elif state.trigger is trigger and state.fallback:
            log.info(f"Keeping the node drained for root, though {reason}", kind=Kind.DRAIN_RESUMED)
            state.trigger, state.fallback = state.fallback, None
            state.mode = full_mode_of(state.trigger)
            self._host.drain_log.checkpoint(self._record)
            self._follow(self._record)
        elif state.trigger is trigger:
            self.cancel(reason)

    def begin_evictions(self) -> None:
        """The turn has cordoned the node, and nothing is left to wait for."""
        if self._record and (state := self.active):
            state.enter(Phase.ANNOUNCING)
            self._host.drain_log.checkpoint(self._record)
            self._follow(self._record)

    async def until_news(self, at_most: float) -> None:
        """Wait until that moment, or until the drain or the return in hand has ended."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=max(0, at_most - now()))
        else:
            await sleep_until(at_most)

    def cancel(self, reason: str) -> None:
        """End the drain in hand, and undo what no other request still wants."""
        if not (self._record and (state := self.active)):
            return
        log.warning(f"Calling off the {state.cause}: {reason}", kind=Kind.DRAIN_CANCELLED)
        if state.intent.action or (state.policy.needs_cordon and state.is_unfinished):
            state.gave_up = reason
            self._inventory.warn("DrainGaveUp", f"Gave up the {state.cause}: {reason}")
        self._put_back(self._record)

    def requeue(self, reason: str) -> None:
        """Put the node back for a turn that will come again. That is no failure."""
        if self._record and (state := self.active):
            log.info(f"Putting the node back for now, since {reason}", kind=Kind.WAITING)
            state.is_requeued = True
            self._put_back(self._record)

    def conclude(self) -> None:
        """Put the node back after a task that needs no reboot."""
        if self._record and self.active:
            self._put_back(self._record)

    def _put_back(self, record: Record) -> None:
        state = record.state
        is_undone = state.gave_up or state.is_requeued
        if is_undone and state.intent.stay_cordoned and state.others_stay is not Stay.UNTIL_RESUME:
            state.lifts_stay_mark = True
        self._way_back.kubelet(record).end_freeze()
        state.begin_return(Result.CANCELLED, now())
        self._way_back.expect(state)
        self._host.drain_log.checkpoint(record)
        self._watcher.end_shutdown()
        self.released.set()
        self._switch_to(self._return_in_this_boot)
        self._parts.on_change()

    def resume(self, reason: str = "root asked to resume") -> None:
        """End every request, and lift a cordon that was asked to stay too."""
        self.resumes += 1
        stays = self._way_back.stay
        self._way_back.drop_stays(self.record or self.last)
        if self.active:
            self.cancel(reason)
        elif stays:
            self._way_back.restored.clear()
            self._switch_to(self._return_in_this_boot)

    def end_stays_until_boot(self) -> None:
        """End such stays as the host goes down, since a soft reboot would keep the boot's ID."""
        if self._record and self._record.state.others_stay is Stay.UNTIL_BOOT:
            self._record.state.others_stay = Stay.NONE
            self._host.drain_log.checkpoint(self._record)

    async def wait_until_restored(self, most: float) -> None:
        """Raise HostError if the node is not back in `most` seconds, or another drain begins."""
        self._way_back.hurry.set()
        current = [task for task in self._tasks if not task.cancelling()]
        endings = self._way_back.restored.wait(), *(asyncio.wait([task]) for task in current)
        await until_deadline(now() + most, first_done(*endings))
        if self.active:
            raise HostError("a later request has begun another drain")
        if not self._way_back.restored.is_set():
            raise HostError("the node is not back yet, but the agent keeps trying")

    async def stop(self, *, restarts: bool) -> None:
        """Cancel the work in hand. The kubelet stays frozen only if the agent `restarts` now."""
        await cancel_all(self._tasks)
        if self._record and not restarts:
            self._way_back.kubelet(self._record).end_freeze()

    def _standing(self) -> Standing:
        record = self._record
        if not record or record.state.phase is not Phase.DRAINED:
            return Standing.RUNNING
        restarted = self._inventory.adapters.kubelet.observe() is KubeletState.RUNNING
        unsure = (
            record.state.result is not Result.COMPLETED or record.outcomes()[PodOutcome.UNKNOWN]
        )
        spoilt = unsure or (restarted and record.state.stops_all_pods)
        return Standing.SPOILT if spoilt else Standing.FINISHED

    def _begin(self, request: Request) -> None:
        earlier, state = self.record, self.active
        # A request that waits may be hours old, so the settings of today count. But the shutdown
        # that a planned reboot has asked for keeps the longer bands that were made for it.
        waited = state and state.policy.keeps_budgets and not state.shutdown_asked
        settings = self._keeper.current if waited or request.policy.keeps_budgets else self.settings
        record = records.new_record(request, settings, state, self._host.boot_id)
        record.state.number = self._number = self._number + 1
        if not state:
            record.state.others_stay = self._way_back.stay
        # The API server may not have heard yet of a `resume` that came just before.
        lifts = bool(self.last and self.last.state.lifts_stay_mark)
        record.state.lifts_stay_mark = lifts and not record.state.intent.stay_cordoned
        if self.last and self.last.state.boot_id == self._host.boot_id:
            pods = self._inventory.watch.pods
            record.state.maybe_evicted = [uid for uid in self.last.maybe_evicted() if uid in pods]
        if earlier:
            self._way_back.kubelet(earlier).end_freeze()
            record = replace(earlier.succeeded_by(record.state), settings=record.settings)
            earlier.state.begin_return(Result.CANCELLED, now())
            self._way_back.save_report(earlier)
        opening = records.opening(record.state)
        log.info(opening, kind=Kind.DRAIN_STARTED, trigger=request.trigger.value)
        self._host.drain_log.begin(record)
        self._follow(record)

    def _follow(self, record: Record, *, inherited: bool = False) -> None:
        self._record = self.last = record
        self._sequence = Sequence(self._parts, record, self.released)
        if record.state.phase is not Phase.WAITING:
            self._inventory.begin_drain()
        self._way_back.restored.clear()
        self._way_back.hurry.clear()
        if record.state.shutting_down:
            self.released.clear()
            self._watcher.begin_shutdown(record.state.deadline_at)
        self._switch_to(functools.partial(self._sequence.run, inherited=inherited))
        self._parts.on_change()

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
            except CalledOffError as reason:
                self.cancel(str(reason))
            except Exception as error:
                log.exception("The drain or the return failed", kind=Kind.DEGRADED)
                self.released.set()  # or SIGTERM would wait for it
                if self.active and not self.active.shutting_down:
                    self.cancel(repr(error))

        task = asyncio.create_task(after_earlier(), name="coordinate the drain")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _return_at_start(self) -> None:
        record = self.record
        if record and record.state.restart_kubelet:
            # If a shutdown is under way, its request cancels this before the kubelet is started.
            await until_deadline(now() + FIRST_LOOK, self._watcher.tried.wait())
            await self._watcher.until_host_stays_up()
        await self._return()
        has_rebooted = record and record.state.cause in tuple(Action)
        has_rebooted = has_rebooted and record and not record.state.is_requeued
        if record and has_rebooted and not record.state.gave_up:
            before = record.state.baseline or Baseline(is_known=False)
            while await not_ready(self._inventory, self._host.boot_id, before):
                await asyncio.sleep(2)
            await self._host.hooks.run("back", record, self.settings.hook_timeout)

    async def _return_in_this_boot(self) -> None:
        self._way_back.hurry.set()
        await self._return()
        await asyncio.sleep(SECOND_LOOK)
        await self._way_back.restore_node()

    async def _return(self) -> None:
        way_back = self._way_back
        async with asyncio.TaskGroup() as group:
            group.create_task(way_back.restore_node_once_kubelet_reports())
            if record := self.record:
                await retry_forever(lambda: way_back.restore_host(record))
                self._parts.on_change()
                self._inventory.end_drain()
                await way_back.run_hooks(record, self.settings)
        way_back.restored.set()
        self._parts.on_change()
