"""A drain, from top to bottom."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from agent.core.drain_state import Result
from agent.core.modes import Then
from agent.core.phases import Phase
from agent.core.plan import Step
from agent.core.text import seconds
from agent.drain.announce import CORDON_WAIT, announce_end, announce_failed_hooks, mark_node
from agent.drain.context import Drain, PodTermination, Stage
from agent.drain.kubelet import KubeletOwner
from agent.drain.pods.closed_budgets import evict_closed_first
from agent.drain.pods.crowd import evict_past_kubelet, pick_crowd
from agent.drain.pods.evict import evict_and_stop_in_place, evict_through_kubelet
from agent.drain.pods.release import (
    KUBELET_REPORTS,
    remove_evicted_object,
    wait_for_kubelet_reports,
)
from agent.drain.pods.termination import close_vanished, confirm_presumed, terminate_all
from agent.drain.replacements.choosing import look_ahead, note_uncovered, prepare_replacements
from agent.drain.replacements.freezing import freeze_for_step
from agent.drain.replacements.siblings import in_rounds, wait_for_siblings
from agent.drain.steps.accounting import account_for_arrivals, account_for_every_pod
from agent.drain.steps.last_calls import finish_before_freeze, finish_before_step
from agent.drain.steps.pending import PendingSteps
from agent.drain.steps.running import running_step
from agent.system.events import Kind, log
from agent.system.waiting import first_done, now, until_deadline

LEASE_EVERY = 5.0
_LIST_POLL = 0.5
_NEGLIGIBLE = 0.1  # looking for hooks and finding none must not round a grace period down


async def run_drain(drain: Drain, kubelet: KubeletOwner) -> None:
    """Runs a drain, or resumes it in the phase that it had reached. It ends before the deadline."""
    async with contextlib.aclosing(drain):
        chores = _keep_node_ready(drain), drain.freeze.end_before_watchdog()
        await first_done(_Phases(drain, kubelet).run_all(), *chores)


async def _keep_node_ready(drain: Drain) -> None:
    """Renew the Lease until cancelled, since a NotReady Node's pods leave their Services."""
    while True:
        if drain.state.restart_kubelet and not drain.api.lost:  # the kubelet is frozen or stopped
            await drain.api.attempt("renew the node's Lease", drain.ports.cluster.renew_lease)
        await asyncio.sleep(LEASE_EVERY)


class _Phases:
    def __init__(self, drain: Drain, kubelet: KubeletOwner) -> None:
        self._drain, self._state, self._kubelet = drain, drain.state, kubelet
        self._pending = PendingSteps(drain)
        self._out_of_time = False
        self._cordoning = mark_node(drain)
        confirm_presumed(drain)
        look_ahead(drain, self._pending.pods)
        if drain.freeze.active:
            # The process before this one died in a freeze, perhaps with a crowd half evicted.
            for entry in drain.record.pods.values():
                if entry.ended_at is None and not entry.may_be_signalled:
                    entry.may_be_signalled = True
                    drain.save(entry)

    async def run_all(self) -> None:
        await self.run(Phase.ANNOUNCING, self.announce)
        await self.run(Phase.EVICTING, self.evict)
        await self.run(Phase.STOPPING, self.stop_in_place)
        await self.conclude()

    async def run(self, phase: Phase, work: Callable[[], Awaitable[None]]) -> None:
        state, phases_end_at = self._state, self._pending.timetable.phases_end_at
        current = Phase.EVICTING if state.phase is Phase.KUBELET_FROZEN else state.phase
        if current.is_after(phase) or (phase is Phase.STOPPING and not state.stops_all_pods):
            return
        self._out_of_time |= now() >= phases_end_at
        if not self._out_of_time:
            if current is not phase:
                state.enter(phase)
                self._drain.save()
            self._out_of_time = not await until_deadline(phases_end_at, work())
        self._drain.freeze.end()

    async def announce(self) -> None:
        """Wait for the cordon, so that the evicted pods' replacements go elsewhere."""
        drain = self._drain
        if not self._state.pre_hooks_started:
            await drain.api.wait_for(self._cordoning, CORDON_WAIT * drain.scale)
            await self._run_hooks_and_settle()
        self._pending.admit_arrivals()

    async def evict(self) -> None:
        """Evict the pods that will be replaced, while the kubelet is there to end them."""
        drain, pending, stops_all = self._drain, self._pending, self._state.stops_all_pods
        await close_vanished(drain, pending.pods)
        if stops_all and not (drain.freeze.active or await self._kubelet.is_running()):
            return
        while not (stops_all and drain.api.lost):
            await pending.look_again()
            if not pending.evicting_steps():
                await self._wait_for_a_fresh_list()
            if not pending.evicting_steps():
                break
            step, *later = pending.steps()
            # The pods that this step defers to the in-place phase will need a moment there.
            deferred = [replace(step, guarantee=0)] if stops_all else []
            with running_step(drain, pending.timetable, step, [*deferred, *later]) as tasks:
                await first_done(self._evict_step(tasks, later), self._until_kubelet_is_useless())
        drain.freeze.end()
        if stops_all and await self._kubelet.is_running():
            await self._wait_for_kubelet_reports(pending.steps())
        elif self._state.policy.then is Then.ASK_LOGIND and drain.ports.kubelet_lock.standby:
            # The kubelet is stopped before this reboot, so the shutdown's drain cannot wait for it.
            until = min(now() + 2 * KUBELET_REPORTS, pending.slack_until([]))
            await wait_for_kubelet_reports(drain, pending.plan.steps, until)

    async def stop_in_place(self) -> None:
        """Stop the kubelet, which would restart them, and then every other pod."""
        if self._drain.ports.api_inside_kubelet():
            running = not self._state.kubelet_stopped_at and await self._kubelet.is_running()
            await finish_before_freeze(self._drain, self._pending, reachable=running)
        await self._kubelet.stop()
        await first_done(self._stop_remaining_pods(), self._kubelet.keep_stopped())

    async def conclude(self) -> None:
        drain, state, record = self._drain, self._state, self._drain.record
        timetable = self._pending.timetable
        if self._out_of_time:
            log.warning("The time ran out before the last step ended", kind=Kind.DEGRADED)
        await account_for_every_pod(drain, self._pending, out_of_time=self._out_of_time)
        note_uncovered(drain, self._pending.pods)
        blind = state.stops_all_pods and self._pending.is_blind
        # A planned reboot leaves these hooks to the drain of its shutdown.
        if not (state.post_hooks_started or state.policy.then is Then.ASK_LOGIND):
            state.post_hooks_started = True
            drain.save()
            limit = min(drain.settings.hook_timeout, timetable.phases_end_at - now())
            await self._run_hooks("post-drain", limit)
        await drain.background.finish(timetable.release_at)
        await drain.api.flush(timetable.phases_end_at)
        if not state.stops_all_pods:
            account_for_arrivals(drain, self._pending)
        state.result, state.ended_at = Result.INTERRUPTED if blind else Result.COMPLETED, now()
        summary = f"Drain finished in {seconds(record.seconds)}: {record.summary()}"
        log.info(summary, kind=Kind.DRAIN_FINISHED, seconds=round(record.seconds, 3))
        announce_end(drain, summary)
        state.enter(Phase.DRAINED)
        drain.ports.drain_log.checkpoint(record)
        await drain.api.flush(timetable.release_at)
        drain.api.warn_of_unsent()

    async def _run_hooks(self, phase: str, limit: float) -> None:
        drain = self._drain
        if failures := await drain.ports.hooks.run(phase, drain.record, limit):
            self._state.failed_hooks |= failures
            drain.save()
            announce_failed_hooks(drain, list(failures))

    async def _run_hooks_and_settle(self) -> None:
        """Hooks and load balancers share at most half of the first step's guarantee."""
        drain, state, settings = self._drain, self._state, self._drain.settings
        state.pre_hooks_started = True
        drain.save()
        began_at, plan = now(), self._pending.plan
        most = (plan.steps[0].guarantee if plan.steps else plan.total) / 2
        await self._run_hooks("pre-drain", min(settings.hook_timeout, most))
        if settings.settle_time and not drain.api.lost:
            settle = min(settings.settle_time, most)
            log.info(f"Giving load balancers {seconds(settle)} to take the node out")
            await asyncio.sleep(began_at + settle - now())
        if (took := now() - began_at) > _NEGLIGIBLE:
            state.spent += took

    async def _wait_for_a_fresh_list(self) -> None:
        """An agent that restarted in an outage may not know of every pod that it has to evict."""
        drain, state = self._drain, self._state
        may_wait = drain.keeps_budgets and state.policy.then is not Then.STAY_FOR_NOTICE
        if self._pending.is_from_a_fresh_list or state.stops_all_pods or not may_wait:
            return
        drain.freeze.end()
        while not drain.ports.watch.live:
            await asyncio.sleep(_LIST_POLL)
        self._pending.admit_arrivals()

    async def _evict_step(self, tasks: list[PodTermination], later: Sequence[Step]) -> None:
        drain, window = self._drain, tasks[0].window
        last = len(self._pending.evicting_steps()) == 1
        # Before a cloud's notice, every pod has to go, whatever becomes of the others.
        if drain.keeps_budgets and self._state.policy.then is not Then.STAY_FOR_NOTICE:
            await evict_closed_first(tasks, later, self._evict_in_rounds)
            return
        await prepare_replacements(drain, tasks)
        crowd = pick_crowd(drain, tasks) if last else []
        if not (crowd and self._kubelet.can_freeze()):
            await self._evict_through_kubelet(tasks)
            return
        in_crowd = {task.entry.uid for task in crowd}
        others = [task for task in tasks if task.entry.uid not in in_crowd]
        grace = max(task.entry.grace for task in crowd)

        async with asyncio.TaskGroup() as group:
            ending = group.create_task(self._evict_through_kubelet(others))

            async def kubelet_done() -> None:
                await asyncio.wait([ending])
                await self._wait_for_kubelet_reports(later)

            # The crowd waits for the others only while its own grace still fits.
            waits_until = max(window.opened_at + window.left - grace, now() + _NEGLIGIBLE)
            in_time = await until_deadline(waits_until, kubelet_done())
            window.charge_time(now() - window.opened_at + grace if others else 0)
            if not (in_time and await evict_past_kubelet(drain, crowd)):
                await self._evict_through_kubelet(crowd)

    async def _evict_in_rounds(self, tasks: Sequence[PodTermination]) -> None:
        await prepare_replacements(self._drain, tasks)
        for together in in_rounds(tasks):
            await wait_for_siblings(together)
            await self._evict_through_kubelet(together)

    async def _evict_through_kubelet(self, tasks: Sequence[PodTermination]) -> None:
        await freeze_for_step(self._drain, tasks)
        await terminate_all(tasks, evict_through_kubelet)

    async def _until_kubelet_is_useless(self) -> None:
        """Ends once pods wait for the in-place phase, and no eviction can reach the kubelet."""
        drain = self._drain
        stages, in_place_follows = drain.stages.values(), self._state.stops_all_pods
        while not (in_place_follows and drain.api.lost and Stage.DEFERRED_TO_IN_PLACE in stages):
            await (asyncio.sleep(0.1) if drain.api.lost else drain.api.until_lost())

    async def _wait_for_kubelet_reports(self, pending: Sequence[Step]) -> None:
        await wait_for_kubelet_reports(self._drain, pending, self._pending.slack_until(pending))

    async def _stop_remaining_pods(self) -> None:
        drain, pending = self._drain, self._pending
        await close_vanished(drain, pending.pods)
        coming = {pod.local_uid for step in pending.steps() for pod in step.pods}
        for entry in drain.record.pods.values():
            if entry.uid not in coming:
                remove_evicted_object(drain, entry)
        while True:
            await pending.look_again()
            if not (steps := pending.steps()):
                return
            await finish_before_step(drain, pending, steps)
            with running_step(drain, pending.timetable, steps[0], steps[1:]) as tasks:
                async with asyncio.TaskGroup() as group:
                    group.create_task(pending.unmount_unlisted(tasks[0].window.unmount_by(now())))
                    await prepare_replacements(drain, tasks)
                    await terminate_all(tasks, evict_and_stop_in_place)
