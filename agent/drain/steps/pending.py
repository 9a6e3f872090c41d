"""The steps that are still to run."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from agent.core.errors import ContainerError
from agent.core.plan import LONG_FLOOR, Method, Step, make_plan
from agent.core.pod_entry import PodEntry, PodOutcome
from agent.core.pods import Pod, join_pod_lists, with_api_relay
from agent.core.timetable import Timetable
from agent.drain.context import Drain
from agent.drain.pods.release import unmount_unlisted
from agent.system.waiting import now, until_deadline

_LOOK_IN_A_GRACE, _BRIEF_LOOK, _GLANCE = 1.0, 0.25, 0.02


class PendingSteps:
    """What is left of the plan, which is made again whenever a pod arrives."""

    def __init__(self, drain: Drain) -> None:
        self._drain = drain
        self._from_api = dict(drain.ports.watch.pods)
        self.is_from_a_fresh_list = drain.ports.watch.live
        self._from_runtime: dict[str, Pod] = {}
        self._api_relay = drain.ports.api_relay(self._from_api.values())
        self._late: set[str] = set()
        self._checked_stopped: set[str] = set()
        self._checked_mounts: set[str] = set()
        self._runtime_answered = self._runtime_failed = False
        self._make_plan()

    @property
    def timetable(self) -> Timetable:
        return Timetable(self._drain.state, self.plan)

    @property
    def is_blind(self) -> bool:
        """With no list of pods from anywhere, nothing shows that none is left on the node."""
        return not (self._drain.ports.watch.live or self._from_api or self._runtime_answered)

    def admit_arrivals(self) -> None:
        """Pods that came before the cordon are not late, and can be evicted like any other."""
        pods = self._from_api | self._drain.ports.watch.pods
        self.is_from_a_fresh_list |= self._drain.ports.watch.live
        if pods != self._from_api:  # on a full node, planning delays the first eviction
            self._from_api = pods
            self._make_plan()

    async def look_again(self) -> None:
        """Take in the pods that have arrived, and those that only the runtime knows of."""
        drain, watch = self._drain, self._drain.ports.watch
        if not drain.state.stops_all_pods:
            return
        self._add_late_pods()
        begun = self._in_grace()
        if begun and begun <= {pod.local_uid for step in self.steps() for pod in step.pods}:
            return  # a restarted agent has signals to send, and knows of all their pods
        # With a fresh list, nothing should delay the first step.
        if drain.record.steps or not (watch.live and self.plan.steps):
            due_at = min(self._runtime_due_at(), now() + _LOOK_IN_A_GRACE if begun else math.inf)
            if not await until_deadline(due_at, self._ask_runtime()):
                self._runtime_failed = True
            if self._runtime_failed:
                self._recall_pods()
            await self._reopen_restarted()
            self._add_late_pods()  # the API server may have come back meanwhile
            await self._unmount_before_next_step()

    def steps(self) -> list[Step]:
        """List the steps in order, beginning with the evictions that the kubelet carries out."""
        evicting = self.evicting_steps()
        if not self._drain.state.stops_all_pods:
            return evicting
        elsewhere = {pod.local_uid for step in evicting for pod in step.pods}
        in_place = []
        for step in self._unfinished():
            if pods := tuple(pod for pod in step.pods if pod.local_uid not in elsewhere):
                late = not step.critical and all(pod.uid in self._late for pod in pods)
                used = late or len(pods) < len(step.pods) or self._has_run(step)
                in_place.append(replace(step, pods=pods, guarantee=self._guarantee(step, used)))
        return evicting + (
            self._resumed_first(in_place) if self._is_resumed(in_place) else in_place
        )

    def evicting_steps(self) -> list[Step]:
        drain = self._drain

        def evicts(step: Step, pod: Pod) -> bool:
            deferred = self._is_deferred(step, drain.record.pods.get(pod.local_uid))
            # A request that can wait leaves no critical workload's budget to the shutdown.
            is_due = drain.keeps_budgets or step.evicts_first
            is_due |= not (step.critical or drain.state.stops_all_pods)  # no later phase would
            return step.method(pod) is Method.EVICT and is_due and not deferred

        if drain.state.stops_all_pods and not drain.kubelet_is_working:
            return []
        halves = (
            replace(step, pods=tuple(pod for pod in step.pods if evicts(step, pod)))
            for step in self._unfinished()
        )
        return [step for step in halves if step.pods]

    def slack_until(self, steps: Sequence[Step]) -> float:
        """A restarted agent has no time to spare before a step whose graces are running."""
        return now() if self._is_resumed(steps) else self.timetable.slack_until(steps)

    async def unmount_unlisted(self, until: float) -> None:
        """The runtime shows no pod that has ended, though its volumes may still be mounted."""
        drain = self._drain
        planned = {pod.local_uid for step in self.plan.steps for pod in step.pods}
        entries = [
            entry
            for entry in drain.record.pods.values()
            if entry.outcome is not PodOutcome.UNKNOWN and entry.ended_at and not entry.volume_stuck
            if entry.uid not in planned and entry.uid not in self._checked_mounts
            if not drain.is_finished_with(entry.uid)
        ]
        self._checked_mounts |= {entry.uid for entry in entries}
        await asyncio.gather(*(unmount_unlisted(drain, entry, until) for entry in entries))

    def _resumed_first(self, steps: list[Step]) -> list[Step]:
        """A restarted agent may know less of the pods, and so group them differently."""
        record, begun, (first, *later) = self._drain.record, self._in_grace(), steps
        strays = tuple(pod for step in later for pod in step.pods if pod.local_uid in begun)
        own = tuple(pod for pod in first.pods if pod.local_uid in record.pods)
        if others := tuple(pod for pod in first.pods if pod.local_uid not in record.pods):
            guarantee = self._guarantee(first, used=True)
            later.insert(0, replace(first, pods=others, guarantee=guarantee))
        return [replace(first, pods=own + strays), *later]

    def _add_late_pods(self) -> None:
        """A late pod may be a replacement that got past the cordon: evicting it would loop."""
        pods = self._drain.ports.watch.pods
        if arrived := {uid: pod for uid, pod in pods.items() if uid not in self._from_api}:
            self._late |= arrived.keys()
            self._from_api |= arrived
            self._make_plan()

    def _unfinished(self) -> Iterator[Step]:
        for step in self.plan.steps:
            if pods := tuple(p for p in step.pods if not self._drain.is_finished_with(p.local_uid)):
                yield replace(step, pods=pods)

    def _in_grace(self) -> set[str]:
        entries = self._drain.record.pods.values()
        return {entry.uid for entry in entries if entry.in_place_at and not entry.ended_at}

    def _is_resumed(self, steps: Sequence[Step]) -> bool:
        return bool(steps and self._in_grace() & {pod.local_uid for pod in steps[0].pods})

    def _has_run(self, step: Step) -> bool:
        record = self._drain.record
        # A step leaves the record if none of its pods ended, but a refusal has used its time.
        entries = (record.pods.get(pod.local_uid) for pod in step.pods)
        if any(e and e.method is Method.STOP and self._is_deferred(step, e) for e in entries):
            return True
        return any(each.title == step.title and each.ended_at for each in record.steps)

    def _guarantee(self, step: Step, used: bool) -> float:
        """Pods that come after their step has had its time still get a floor."""
        most = step.most if step.to_evict and step.evicts_first else step.guarantee
        floor = min(most, LONG_FLOOR * self.plan.scale)
        # Pods that the evicting phase has deferred may have spent some of their grace on waiting.
        entries = (self._drain.record.pods.get(pod.local_uid) for pod in step.pods)
        left = max(e.grace if e and self._is_deferred(step, e) else math.inf for e in entries)
        return floor if used else max(floor, min(step.guarantee, left))

    def _is_deferred(self, step: Step, entry: PodEntry | None) -> bool:
        """Whether the evicting phase has left this pod to the in-place phase."""
        if not entry:
            return False
        gave_up = entry.uid in self._drain.stages or entry.method is Method.STOP
        return entry.uid in step.to_evict and step.evicts_first and gave_up

    def _make_plan(self) -> None:
        drain = self._drain
        joined = join_pod_lists(self._from_api.values(), self._from_runtime.values())
        self.pods = with_api_relay(joined, self._api_relay)
        self.plan = make_plan(self.pods, drain.settings, drain.state.plan_limit, self._late)

    def _runtime_due_at(self) -> float:
        """A runtime that hangs must not cost the waiting steps their time."""
        if not (steps := self.steps()):
            return math.inf
        if self._runtime_failed:
            return now() + _GLANCE  # a listing goes on meanwhile, and serves the next look
        return max(now() + _BRIEF_LOOK, self.slack_until(steps))

    async def _ask_runtime(self) -> None:
        # Mirror pods are left out, since their sandboxes have to vouch for them.
        known = {uid for uid, pod in self._from_api.items() if not pod.static}
        try:
            found = await self._drain.ports.runtime.pods(known | self._from_runtime.keys())
        except ContainerError as error:
            self._runtime_failed = True
            message = f"Pods that only the runtime knows of will be missed: {error}"
            self._drain.runtime_warning.report(message)
            return
        self._runtime_answered = True
        if found:
            self._from_runtime |= {pod.local_uid: pod for pod in found}
            self._make_plan()

    def _recall_pods(self) -> None:
        """With no list from anywhere, the record still shows the pods that were being stopped."""
        drain, listed = self._drain, {pod.local_uid for pod in self.pods}
        if unlisted := [drain.record.pods[uid] for uid in sorted(self._in_grace() - listed)]:
            for entry in unlisted:
                pod = replace(drain.pod_of(entry), grace=entry.grace, persistent=True)
                self._from_runtime[entry.uid] = pod
            self._make_plan()

    async def _unmount_before_next_step(self) -> None:
        if self._drain.kubelet_is_working or self._is_resumed(steps := self.steps()):
            return  # a step that is resumed has signals to send, so it does this meanwhile
        until = min(self.slack_until(steps), now() + LONG_FLOOR * self.plan.scale)
        if (taken := self._drain.record.steps) and (window := taken[-1].window):
            until = max(until, window.unmount_by(now()))  # their own step is still open
        await self.unmount_unlisted(max(until, now() + _BRIEF_LOOK))

    async def _reopen_restarted(self) -> None:
        """A pod that was still starting can get a container after it seemed to have stopped."""
        drain = self._drain
        if drain.kubelet_is_working:
            return
        for pod in self.pods:
            uid = pod.local_uid
            if not drain.is_finished_with(uid) or uid in self._checked_stopped:
                continue
            self._checked_stopped.add(uid)
            entry = drain.record.pods[uid]
            if entry.deleted and not pod.status.ready and entry.outcome is not PodOutcome.UNKNOWN:
                with contextlib.suppress(ContainerError):
                    if await drain.ports.runtime.running(pod):
                        entry.ended_at, entry.outcome = None, PodOutcome.UNKNOWN
                        drain.save(entry)
                        del drain.stages[uid]
