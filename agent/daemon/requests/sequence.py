"""Carry out one request, as a flat list of tasks that its row in the policy table chooses."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from agent.core.errors import ApiError, HostError, NodegraceError
from agent.core.modes import Action, Then, Trigger
from agent.core.phases import Phase
from agent.core.plan import make_plan, settings_that_cut_nothing
from agent.core.pods import Pod
from agent.core.record import Record, Result
from agent.core.settings import Settings
from agent.core.text import duration, some_of
from agent.daemon.lock.watcher import RELOAD_WAIT, ShutdownWatcher
from agent.daemon.node.inventory import Inventory
from agent.daemon.requests.obstacles import Obstacles, evictions, not_seen_to_stop, unfinished_work
from agent.daemon.requests.slot_keeper import SlotKeeper
from agent.daemon.returning.way_back import WayBack
from agent.daemon.services import HostServices
from agent.daemon.settings_keeper import SettingsKeeper
from agent.drain.context import Drain
from agent.drain.run import LEASE_EVERY, run_drain
from agent.system.events import Kind, log
from agent.system.waiting import first_done, now, result_by, sleep_until, until_deadline

POLL = 1.0
UNATTENDED = 240.0  # bare pods are deleted from a node that has been silent for 300 s
CORDON_PATIENCE = 10.0  # how long a drain that cannot wait keeps trying to cordon
FIRST_LIST, FRESHER_LIST = 2.0, 0.25
FIRST_LOOK = 5.0  # how long a restarted agent waits for logind and systemd to answer

Task = Callable[[], Awaitable[None]]


class CalledOffError(Exception):
    """The request ends, for the reason given, and the node is to be put back."""


@dataclass(frozen=True)
class Parts:
    """What the daemon's requests, commands and status all work with."""

    host: HostServices
    keeper: SettingsKeeper
    watcher: ShutdownWatcher
    inventory: Inventory
    way_back: WayBack
    slots: SlotKeeper
    on_change: Callable[[], None]


class Sequence:
    def __init__(self, parts: Parts, record: Record, released: asyncio.Event) -> None:
        self._host, self._watcher, self._inventory = parts.host, parts.watcher, parts.inventory
        self._way_back, self._slots, self._released = parts.way_back, parts.slots, released
        self._on_change = parts.on_change
        self._record, self._state, self._intent = record, record.state, record.state.intent
        self._settings = record.settings or Settings()
        in_place = self._intent.in_place
        self._obstacles = Obstacles(self._settings, self._host.logind, in_place=in_place)
        self.waiting_for: list[str] = []

    async def run(self, *, inherited: bool) -> None:
        """Returns with the node drained, or raises CalledOffError. Another request cancels it."""
        if not self._state.shutting_down:
            await self._run_tasks(inherited=inherited)
            return
        if not (inherited and await self._shutdown_is_long_over()):
            async with asyncio.TaskGroup() as group:
                draining = group.create_task(self._run_tasks(inherited=inherited))
                await self._watcher.until_cancelled(self._state.trigger)
                draining.cancel()
        raise CalledOffError("the shutdown was cancelled, or was a soft reboot")

    async def _run_tasks(self, *, inherited: bool) -> None:
        """Run the tasks that the policy asks for, except those that the phase shows are done."""
        state, policy = self._state, self._state.policy
        first_phase = Phase.WAITING if policy.keeps_budgets else Phase.ANNOUNCING
        begins = state.phase is first_phase
        will_ask = policy.then is Then.ASK_LOGIND and not state.shutdown_asked
        tasks: list[tuple[Task, bool]] = [
            (self._start_kubelet, not (policy.stops_all_pods or state.shutdown_asked)),
            (self._run_waiting_hooks, will_ask and not inherited),
            (self._refuse_what_cannot_work, will_ask and begins),
            (self._take_slot, policy.needs_slot and begins),
            (self._cordon, policy.needs_cordon and begins),
            (self._wait_for_work, policy.keeps_budgets and begins),
            (self._drain_within_budgets, policy.keeps_budgets and not state.shutdown_asked),
            (self._drain, not policy.keeps_budgets),
            (self._look_again, will_ask),
            (self._refuse_what_cannot_work, will_ask),
            (self._make_time_for_the_rest, will_ask),
            (self._stop_standby_kubelet, will_ask and policy.overrules_standby),
            (self._ask_logind, will_ask),
            (self._wait_for_shutdown, policy.then is Then.ASK_LOGIND),
            (self._release_lock, policy.then is Then.RELEASE_LOCK),
            (self._keep_node_ready, policy.then is Then.HOLD_FOR_NOTICE and policy.stops_all_pods),
            (self._time_out, policy.then is Then.TIMER),
        ]
        for task, wanted in tasks:
            if wanted:
                await task()

    async def _shutdown_is_long_over(self) -> bool:
        """No pod may be touched for a shutdown that was cancelled while no agent ran."""
        state, overdue = self._state, now() > self._state.deadline_at
        patience = FIRST_LOOK if overdue else min(FIRST_LOOK, state.available / 20)
        return bool(await result_by(now() + patience, self._watcher.is_cancelled(state.trigger)))

    async def _start_kubelet(self) -> None:
        """Start the kubelet, since the drain before this one may have left it stopped."""
        if self._state.phase is not Phase.MOVING:
            with contextlib.suppress(HostError):  # the way back tries again
                await self._way_back.kubelet(self._record).start()

    async def _run_waiting_hooks(self) -> None:
        await self._host.hooks.run("waiting", self._record, self._settings.hook_timeout)

    async def _refuse_what_cannot_work(self) -> None:
        if refusals := self._obstacles.refusals(self._pods, self._state.available):
            raise CalledOffError(some_of(refusals))

    async def _take_slot(self) -> None:
        await self._until_clear(self._rivals)

    async def _cordon(self) -> None:
        async def cordon() -> list[str]:
            await self._inventory.adapters.cluster.cordon(
                unschedulable=self._settings.evict or self._intent.in_place,
                exclude=False,
                stay=self._intent.stay_cordoned,
            )
            return [] if self._inventory.watch.live else ["a list of the node's pods"]

        brief = min(CORDON_PATIENCE, self._state.available / 3)
        await self._until_clear(cordon, None if self._state.policy.keeps_budgets else brief)

    async def _wait_for_work(self) -> None:
        await self._until_clear(self._work)
        self._state.enter(Phase.ANNOUNCING)
        self._host.progress.checkpoint(self._record)
        self._inventory.begin_drain()

    async def _drain_within_budgets(self) -> None:
        async def show_evictions() -> None:
            while True:
                await asyncio.sleep(POLL)
                self._show(evictions(self._record))

        try:
            if self._state.phase is not Phase.DRAINED:
                await self._or_give_up(first_done(self._drain(), show_evictions()))
        except CalledOffError:
            if self._state.phase is not Phase.DRAINED:  # or only its last Events were left to send
                raise
        if self._state.result is not Result.COMPLETED:
            raise CalledOffError("the drain failed")

    async def _drain(self) -> None:
        state, kubelet = self._state, self._way_back.kubelet(self._record)
        try:
            if state.phase is not Phase.DRAINED:
                await self._wait_for_a_pod_list()
                ports = self._inventory.adapters.ports(self._inventory.watch, self._host)
                await run_drain(Drain(ports, self._settings, self._record, kubelet), kubelet)
            elif self._intent.stay_cordoned:  # a request may have joined to ask for this
                await self._mark_to_stay()
        except Exception:
            # Going on leaves the containers to systemd, which is better than holding the host.
            log.exception("The drain failed", kind=Kind.DEGRADED)
            kubelet.end_pause()
            if state.result is Result.RUNNING:
                state.result = Result.INTERRUPTED
                state.enter(Phase.DRAINED)
                self._host.progress.checkpoint(self._record)
        self._watcher.review()  # a reload may have been waiting for the drain to end
        self._on_change()

    async def _look_again(self) -> None:
        """The shutdown stops the remaining pods whatever their budgets, so those are asked now."""

        async def look() -> list[str]:
            found, cluster = await self._rivals(), self._inventory.adapters.cluster
            if not self._inventory.watch.live:
                return ["the API server"]
            found += await self._obstacles.on_node(cluster, self._pods)
            return found + not_seen_to_stop(self._record, self._pods)

        await self._until_clear(look)

    async def _make_time_for_the_rest(self) -> None:
        pods, watcher = self._pods, self._watcher
        settings = self._record.settings = settings_that_cut_nothing(pods, self._settings)
        self._host.progress.begin(self._record)
        watcher.review(reloaded=True)
        reloaded_by = now() + RELOAD_WAIT
        while watcher.limit < settings.wanted and now() < reloaded_by:
            await asyncio.sleep(0.1)
        plan = make_plan(pods, settings, watcher.limit)
        if cut := [pod.ref for pod, _, _ in plan.cuts()]:
            allowed = f"logind allows a shutdown only {duration(plan.available)}"
            raise CalledOffError(f"{allowed}, which would cut the grace of {some_of(cut)}")

    async def _stop_standby_kubelet(self) -> None:
        """The kubelet's own graceful shutdown would cut the remaining pods' graces."""
        await self._watcher.check_standby()
        if self._watcher.left_to_kubelet:  # another shutdown has begun, and needs the kubelet
            await self._wait_for_shutdown()
        if self._watcher.standby:
            await self._way_back.kubelet(self._record).stop()

    async def _ask_logind(self) -> None:
        self._state.shutdown_asked = True  # saved first, so that a crash cannot make it ask twice
        self._host.progress.checkpoint(self._record)
        try:
            await self._watcher.shut_down(self._intent.action or Action.REBOOT)
        except HostError as error:
            raise CalledOffError(f"logind refused: {error}") from error

    async def _wait_for_shutdown(self) -> None:
        await self._watcher.until_cancelled(Trigger.LOGIND)
        raise CalledOffError("the shutdown did not begin, or was cancelled")

    async def _release_lock(self) -> None:
        await self._host.writer.flush(min(2, self._state.deadline_at - now() - 0.2))
        if self._watcher.lock.held:
            log.info("Releasing the lock: the shutdown goes on", kind=Kind.LOCK_RELEASED)
        await self._host.log.flush(min(0.5, self._state.deadline_at - now() - 0.1))
        self._watcher.lock.release()
        self._released.set()
        self._on_change()

    async def _keep_node_ready(self) -> None:
        """The control plane deletes the bare pods of a node that has been silent for 300 s."""
        while True:
            with contextlib.suppress(ApiError):  # the pod watch reports a lost server
                await self._inventory.adapters.cluster.renew_lease()
            await asyncio.sleep(LEASE_EVERY)

    async def _time_out(self) -> None:
        await sleep_until((self._state.kubelet_stopped_at or now()) + UNATTENDED)
        raise CalledOffError("no shutdown has followed it")

    @property
    def _pods(self) -> list[Pod]:
        return list(self._inventory.watch.pods.values())

    async def _rivals(self) -> list[str]:
        slots = self._obstacles.slots
        return self._obstacles.slot(await self._slots.take(slots)) if slots else []

    async def _work(self) -> list[str]:
        return unfinished_work(self._pods) if self._inventory.watch.live else ["the API server"]

    async def _until_clear(
        self, look: Callable[[], Awaitable[list[str]]], most: float | None = None
    ) -> None:
        async def keep_looking() -> None:
            while True:
                try:
                    self._show(await look())
                except NodegraceError as error:
                    self._show([f"an answer ({error})"])
                if not self.waiting_for:
                    return
                await asyncio.sleep(POLL)

        await self._or_give_up(keep_looking(), most)

    async def _or_give_up(self, work: Awaitable[None], most: float | None = None) -> None:
        """Call the request off unless `work` ends within `most` seconds, and by its expiry."""
        until = min(now() + (most or math.inf), self._state.request_expires_at)
        if not await until_deadline(until, work):
            had = duration(most or self._state.available)
            waited_for = some_of(self.waiting_for) or "the API server"
            raise CalledOffError(f"its {had} ran out while it waited for {waited_for}")
        self._show([])

    def _show(self, found: list[str]) -> None:
        if found != self.waiting_for:
            self.waiting_for = found
            if found:
                left = duration(self._state.request_expires_at - now())
                log.info(f"Waiting for {some_of(found)}, with {left} left", kind=Kind.WAITING)
            self._on_change()

    async def _mark_to_stay(self) -> None:
        cluster = self._inventory.adapters.cluster
        with contextlib.suppress(ApiError):
            marking = cluster.cordon(unschedulable=True, exclude=False, stay=True)
            await until_deadline(now() + min(FIRST_LIST, self._state.available / 10), marking)

    async def _wait_for_a_pod_list(self) -> None:
        """A fresh list is better than a saved one or the runtime's, if it comes soon."""
        watch = self._inventory.watch
        if not watch.live:
            most = min(FRESHER_LIST if watch.pods else FIRST_LIST, self._state.available / 10)
            await until_deadline(self._state.started_at + most, self._inventory.attempted.wait())
