"""Carry out one request's drain, as a flat list of tasks for each kind of request.

What comes before and after the drain of a planned reboot is its turn's, in daemon/planned/.
"""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

from agent.core.baseline import Baseline, unready_by_controller
from agent.core.drain_state import DrainState, Result
from agent.core.errors import ApiError, HostError
from agent.core.modes import Then
from agent.core.obstacles import Obstacle, no_answer
from agent.core.phases import Phase
from agent.core.pods import Pod
from agent.core.record import Record
from agent.core.settings import Settings
from agent.daemon.parts import Parts
from agent.daemon.requests.obstacles import Obstacles, ask_for_real, evictions, held_pods
from agent.daemon.requests.patience import POLL, CalledOffError, Patience
from agent.drain.context import Drain
from agent.drain.run import LEASE_EVERY, run_drain
from agent.system.events import Kind, log
from agent.system.waiting import first_done, now, result_by, sleep_until, until_deadline

UNATTENDED = 240.0  # bare pods are deleted from a node that has been silent for 300 s
CORDON_PATIENCE = 10.0  # how long a drain that cannot wait keeps trying to cordon
ASK_EVERY = 5.0  # for the eviction of unfinished work that a webhook's operator would move
FIRST_LIST, FRESHER_LIST = 2.0, 0.25
FIRST_LOOK = 5.0  # how long a restarted agent waits for logind and systemd to answer

Task = Callable[[], Awaitable[None]]


def has_just_been_cleared(state: DrainState) -> bool:
    """Whether the last process had stopped the kubelet, and was just about to ask logind."""
    return bool(state.kubelet_stopped_at and now() < state.kubelet_stopped_at + FIRST_LOOK)


class Sequence:
    def __init__(self, parts: Parts, record: Record, released: asyncio.Event) -> None:
        self._host, self._watcher, self._inventory = parts.host, parts.watcher, parts.inventory
        self._way_back, self._released = parts.way_back, released
        self._on_change = parts.on_change
        self._record, self._state, self._intent = record, record.state, record.state.intent
        self._settings = record.settings or Settings()
        self._asked_at = -math.inf
        self.patience = Patience(lambda: record.state, parts.inventory.warn, parts.on_change)

    async def run(self, *, inherited: bool) -> None:
        """Returns with the node drained, or raises CalledOffError. Another request cancels it."""
        if not self._state.shutting_down:
            await self._run_tasks()
            return
        if not (inherited and await self._shutdown_is_long_over()):
            async with asyncio.TaskGroup() as group:
                draining = group.create_task(self._run_tasks())
                await self._watcher.until_cancelled(self._state.trigger)
                draining.cancel()
        raise CalledOffError("the shutdown was cancelled, or was a soft reboot")

    async def _run_tasks(self) -> None:
        for task in self._tasks():
            await task()

    def _tasks(self) -> list[Task]:
        """A request that is resumed leaves out those that its phase shows are done."""
        state, policy = self._state, self._state.policy
        if policy.stops_all_pods:
            afterwards = {
                Then.RELEASE_LOCK: self._release_lock,
                Then.STAY_FOR_NOTICE: self._keep_node_ready,
                Then.TIMER: self._time_out,
            }
            return [self._note_baseline, self._drain, afterwards[policy.then]]
        if not policy.keeps_budgets:
            cordon: list[Task] = [self._cordon] if state.phase is Phase.ANNOUNCING else []
            return [self._start_kubelet, *cordon, self._drain]
        if state.shutdown_asked or has_just_been_cleared(state):
            return []
        if state.phase is not Phase.WAITING:
            return [self._start_kubelet, self._drain_within_budgets]
        if policy.takes_turns:  # the turn cordons and waits, and then has this run again
            return [self._start_kubelet]
        waiting = [self._cordon, self._wait_for_work, self._end_waiting]
        return [self._start_kubelet, *waiting, self._drain_within_budgets]

    async def _shutdown_is_long_over(self) -> bool:
        """No pod may be touched for a shutdown that was cancelled while no agent ran."""
        state, overdue = self._state, now() > self._state.deadline_at
        patience = FIRST_LOOK if overdue else min(FIRST_LOOK, state.available / 20)
        return bool(await result_by(now() + patience, self._watcher.is_cancelled(state.trigger)))

    async def _start_kubelet(self) -> None:
        """Start the kubelet, since the drain before this one may have left it stopped."""
        if self._state.phase is not Phase.KUBELET_FROZEN:
            with contextlib.suppress(HostError):  # the way back tries again
                await self._way_back.kubelet(self._record).start()

    async def _cordon(self) -> None:
        async def cordon() -> list[Obstacle]:
            await self._inventory.adapters.cluster.cordon(
                unschedulable=self._settings.evict, exclude=False, stay=self._intent.stay_cordoned
            )
            return [] if self._inventory.watch.live else [no_answer("no list of the node's pods")]

        brief = min(CORDON_PATIENCE, self._state.available / 3)
        most = None if self._state.policy.waits_for_api else brief
        await self.patience.until_clear(cordon, most=most)

    async def _wait_for_work(self) -> None:
        on_node = Obstacles(self._settings, self._host.logind, in_place=False)

        async def look() -> list[Obstacle]:
            if not self._inventory.watch.live:
                return [no_answer()]
            found = held_pods(self._pods) + on_node.work(self._pods)
            if found and now() > self._asked_at + ASK_EVERY:
                self._asked_at = now()
                await ask_for_real(self._inventory.adapters.cluster, self._pods)
            return found

        await self.patience.until_clear(look)

    async def _note_baseline(self) -> None:
        """A reboot may follow, after which the node is held to what was ready now."""
        state = self._state
        if state.phase is Phase.ANNOUNCING and self._inventory.watch.live and not state.baseline:
            state.baseline = Baseline(unready_by_controller(self._pods), boot_id=state.boot_id)

    async def _end_waiting(self) -> None:
        self._state.enter(Phase.ANNOUNCING)
        self._host.drain_log.checkpoint(self._record)
        self._inventory.begin_drain()

    async def _drain_within_budgets(self) -> None:
        async def show_evictions() -> None:
            while True:
                await asyncio.sleep(POLL)
                self.patience.show(evictions(self._record))

        try:
            if self._state.phase is not Phase.DRAINED:
                await self.patience.or_give_up(first_done(self._drain(), show_evictions()))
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
                ports = self._inventory.adapters.ports(
                    self._inventory.watch, self._host, self._watcher
                )
                await run_drain(Drain(ports, self._settings, self._record, kubelet), kubelet)
            elif self._intent.stay_cordoned:  # a request may have joined to ask for this
                await self._mark_to_stay()
        except Exception:
            # Going on leaves the containers to systemd, which is better than holding the host.
            log.exception("The drain failed", kind=Kind.DEGRADED)
            kubelet.end_freeze()
            if state.result is Result.RUNNING:
                state.result = Result.INTERRUPTED
                state.enter(Phase.DRAINED)
                self._host.drain_log.checkpoint(self._record)
        self._watcher.review()  # a reload may have been waiting for the drain to end
        self._on_change()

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
