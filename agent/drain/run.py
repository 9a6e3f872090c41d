"""A drain, from top to bottom."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

import structlog

from agent.core.errors import HostError
from agent.core.events import Kind
from agent.core.phases import Phase, Trigger
from agent.core.plan import Step
from agent.core.record import Outcome, Result
from agent.core.text import seconds
from agent.drain.accounting import account_for_arrivals, account_for_every_pod
from agent.drain.context import Drain, PodTermination
from agent.drain.crowd import evict_past_kubelet, pick_crowd
from agent.drain.evict import evict_and_stop_in_place, evict_through_kubelet
from agent.drain.kubelet import KubeletOwner
from agent.drain.last_calls import finish_before_freeze, finish_before_step
from agent.drain.move import find_services, pause_for_movers
from agent.drain.release import remove_evicted_object, wait_for_kubelet_reports
from agent.drain.steps import PendingSteps, running_step
from agent.drain.termination import close_vanished, confirm_presumed, terminate_all
from agent.system.waiting import first_done, now, until_deadline

CORDON_WAIT = 5.0
LEASE_EVERY = 5.0
_NEGLIGIBLE = 0.1  # looking for hooks and finding none must not round a grace period down

log = structlog.get_logger()


async def run_drain(drain: Drain, kubelet: KubeletOwner) -> None:
    """Runs a drain, or resumes it in the phase that it had reached. It ends before the deadline."""
    async with contextlib.aclosing(drain):
        await first_done(_Phases(drain, kubelet).run_all(), _keep_node_ready(drain, kubelet))


async def _keep_node_ready(drain: Drain, kubelet: KubeletOwner) -> None:
    """Once the Node is not Ready, all its pods leave their Services. Runs until cancelled."""
    while True:
        if kubelet.is_silenced() and not drain.api.lost:
            await drain.api.attempt("renew the node's Lease", drain.ports.cluster.renew_lease)
        await asyncio.sleep(LEASE_EVERY)


class _Phases:
    def __init__(self, drain: Drain, kubelet: KubeletOwner) -> None:
        self._drain, self._state, self._kubelet = drain, drain.state, kubelet
        self._pending = PendingSteps(drain)
        self._out_of_time = False
        self._cordoning = self._mark_node()
        confirm_presumed(drain)
        if drain.settings.evict and drain.settings.replacement_wait:
            drain.replacements.look_up(self._pending.pods)
        if drain.pause.active:
            # The process before this one died in a pause, perhaps with a crowd half evicted.
            for entry in drain.record.pods.values():
                if entry.ended_at is None and not entry.via_runtime:
                    entry.via_runtime = True
                    drain.save(entry)

    async def run_all(self) -> None:
        await self.run(Phase.ANNOUNCING, self.announce)
        await self.run(Phase.EVICTING, self.evict)
        await self.run(Phase.STOPPING, self.stop_in_place)
        await self.conclude()

    async def run(self, phase: Phase, work: Callable[[], Awaitable[None]]) -> None:
        state, give_up_at = self._state, self._pending.timetable.give_up_at
        current = Phase.EVICTING if state.phase is Phase.MOVING else state.phase
        if current.is_after(phase) or (phase is Phase.STOPPING and not state.whole):
            return
        self._out_of_time |= now() >= give_up_at
        if not self._out_of_time:
            if current is not phase:
                state.enter(phase)
                self._drain.save()
            self._out_of_time = not await until_deadline(give_up_at, work())
        self._drain.pause.end()

    async def announce(self) -> None:
        """Wait for the cordon, so that the evicted pods' replacements go elsewhere."""
        drain = self._drain
        if not self._state.whole:
            # A drain that began while the last one was being undone inherits its stopped kubelet.
            with contextlib.suppress(HostError):
                await self._kubelet.start()
        if not self._state.prepared:
            await drain.api.wait_for(self._cordoning, CORDON_WAIT * drain.scale)
            await self._prepare()
        self._pending.admit_arrivals()

    async def evict(self) -> None:
        """Evict the regular pods that will be replaced, while the kubelet is there to end them."""
        drain, pending, whole = self._drain, self._pending, self._state.whole
        await close_vanished(drain, pending.pods)
        if whole and not (drain.pause.active or await self._kubelet.is_running()):
            return
        while not (whole and drain.api.lost):
            await pending.look_again()
            if not pending.evicting_steps():
                break
            step, *later = pending.steps()
            # The pods that this step hands over will need a moment of their own.
            handed_over = [replace(step, guarantee=0)] if whole else []
            with running_step(drain, pending.timetable, step, [*handed_over, *later]) as tasks:
                await first_done(self._evict_step(tasks, later), self._stranded())
        drain.pause.end()
        if whole and await self._kubelet.is_running():
            await self._wait_for_kubelet_reports(pending.steps())

    async def stop_in_place(self) -> None:
        """Stop the kubelet, which would restart them, and then every other pod."""
        if self._drain.ports.api_inside_kubelet():
            running = await self._kubelet.is_running()
            await finish_before_freeze(self._drain, self._pending, reachable=running)
        await self._kubelet.stop()
        await first_done(self._stop_remaining_pods(), self._kubelet.keep_stopped())

    async def conclude(self) -> None:
        drain, state, record = self._drain, self._state, self._drain.record
        timetable = self._pending.timetable
        if self._out_of_time:
            log.warning("The time ran out before the last step ended", kind=Kind.DEGRADED)
        await account_for_every_pod(drain, self._pending, out_of_time=self._out_of_time)
        if not (state.concluded or (state.patient and state.intent.action)):  # its shutdown will
            state.concluded = True
            drain.save()
            limit = min(drain.settings.hook_timeout, timetable.give_up_at - now())
            await drain.ports.hooks.run("post-drain", record, limit)
        await drain.background.finish(timetable.release_at)
        await drain.api.flush(timetable.give_up_at)
        if not state.whole:
            account_for_arrivals(drain, self._pending)
        blind = self._out_of_time and not record.pods and not drain.ports.watch.live
        state.result, state.ended_at = Result.INTERRUPTED if blind else Result.COMPLETED, now()
        summary = f"Drain finished in {seconds(record.seconds)}: {record.summary()}"
        log.info(summary, kind=Kind.DRAIN_FINISHED, seconds=round(record.seconds, 3))
        pods = record.pods.values()
        trouble = any(pod.outcome is not Outcome.EXITED or pod.budget_overridden for pod in pods)
        drain.post_event("DrainFinished", summary, warning=trouble)
        state.enter(Phase.DRAINED)
        drain.ports.progress.checkpoint(record)
        await drain.api.flush(timetable.release_at)
        drain.api.warn_of_unsent()

    def _mark_node(self) -> asyncio.Task[object]:
        """In any phase: the process before this one may have died before it could."""
        drain, cluster, settings = self._drain, self._drain.ports.cluster, self._drain.settings
        state = self._state
        why = "The node is shutting down" if state.shutting_down else "Root asked for a drain"
        if reason := state.intent.reason:
            why = reason if state.trigger is Trigger.NOTICE else f"{why}: {reason}"
        first_time, exclude = not self._state.prepared, settings.exclude_from_load_balancers

        def after_cordon(cordoning: asyncio.Task[object]) -> None:
            if not cordoning.cancelled():
                drain.api.update("set the node's condition", lambda: cluster.set_condition(why))
                if first_time:
                    drain.post_event("DrainStarted", why)

        async def cordon(delay: float) -> None:
            await asyncio.sleep(delay)
            stay = state.intent.stay_cordoned
            await cluster.cordon(unschedulable=settings.evict, exclude=exclude, stay=stay)

        async def cordon_surely() -> None:
            """A request can vanish on a dead connection, and every eviction depends on this one."""
            await first_done(cordon(0), cordon(CORDON_WAIT * 0.9))

        cordoning = drain.api.update("cordon the node", cordon_surely)
        cordoning.add_done_callback(after_cordon)
        return cordoning

    async def _prepare(self) -> None:
        """Hooks and load balancers share at most half of the first step's guarantee."""
        drain, state, settings = self._drain, self._state, self._drain.settings
        state.prepared = True
        drain.save()
        began_at, plan = now(), self._pending.plan
        most = (plan.steps[0].guarantee if plan.steps else plan.total) / 2
        await drain.ports.hooks.run("pre-drain", drain.record, min(settings.hook_timeout, most))
        if settings.settle_time and not drain.api.lost:
            settle = min(settings.settle_time, most)
            log.info(f"Giving load balancers {seconds(settle)} to take the node out")
            await asyncio.sleep(began_at + settle - now())
        if (took := now() - began_at) > _NEGLIGIBLE:
            state.spent += took

    async def _evict_step(self, tasks: list[PodTermination], later: Sequence[Step]) -> None:
        drain, window = self._drain, tasks[0].window
        last = len(self._pending.evicting_steps()) == 1
        await find_services(drain, tasks)
        if not (crowd := pick_crowd(drain, tasks) if last else []):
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
            window.claim(now() - window.opened_at + grace if others else 0)
            if not (in_time and await evict_past_kubelet(drain, crowd)):
                await self._evict_through_kubelet(crowd)

    async def _evict_through_kubelet(self, tasks: Sequence[PodTermination]) -> None:
        await pause_for_movers(self._drain, tasks)
        await terminate_all(tasks, evict_through_kubelet)

    async def _stranded(self) -> None:
        """Ends when the API is lost and pods are waiting: the kubelet has no more to offer."""
        drain = self._drain
        while not (self._state.whole and drain.api.lost and drain.handed_over):
            await (asyncio.sleep(0.1) if drain.api.lost else drain.api.until_lost())

    async def _wait_for_kubelet_reports(self, pending: Sequence[Step]) -> None:
        until = self._pending.timetable.slack_until(pending)
        await wait_for_kubelet_reports(self._drain, pending, until)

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
                await find_services(drain, tasks)
                await terminate_all(tasks, evict_and_stop_in_place)
