"""The steps still to run, kept up to date as pods arrive."""

import contextlib
from dataclasses import replace

import structlog

from agent.core.errors import ContainerError
from agent.core.events import Kind
from agent.core.plan import Plan, Step, make_plan
from agent.core.pods import Pod
from agent.core.record import Outcome
from agent.core.timetable import Timetable
from agent.drain.context import Context

log = structlog.get_logger()


class Agenda:
    def __init__(self, drain: Context) -> None:
        self._drain = drain
        self._pods: dict[str, Pod] = {}  # by their UIDs on the node
        self._late: set[str] = set()
        self._done: set[str] = set()
        self._unsettled: list[Pod] = []
        self._runtime_failed = False
        self._add(list(drain.ports.watch.pods.values()))
        self._late.clear()
        self.plan = self._make_plan()

    @property
    def timetable(self) -> Timetable:
        return Timetable(self._drain.head, self.plan)

    def finish(self, step: Step) -> None:
        self._done |= {pod.local_uid for pod in step.pods}
        if not self._drain.kubelet_stopped.is_set():
            self._unsettled += [pod for pod in step.pods if not pod.status.ready]

    async def pending(self) -> list[Step]:
        """Each step with just the pods that have yet to stop."""
        drain = self._drain
        if drain.head.whole and await self._look_for_more():
            self.plan = self._make_plan()
        steps = []
        for step in self.plan.steps:
            pods = [pod for pod in step.pods if pod.local_uid not in self._done]
            if not drain.head.whole:
                pods = [pod for pod in pods if pod.uid in step.to_evict and not step.critical]
            if pods:
                steps.append(replace(step, pods=tuple(pods)))
        return steps

    def _make_plan(self) -> Plan:
        # A late pod may be a replacement that got past the cordon: evicting it would loop.
        drain = self._drain
        return make_plan(self._pods.values(), drain.settings, drain.head.available, self._late)

    def _add(self, pods: list[Pod]) -> bool:
        # The real pod first, should a forged mirror claim its UID.
        new = [
            pod for pod in sorted(pods, key=lambda p: p.static) if pod.local_uid not in self._pods
        ]
        for pod in new:
            self._pods.setdefault(pod.local_uid, pod)
            self._late.add(pod.uid)
        return bool(new)

    async def _look_for_more(self) -> bool:
        ports = self._drain.ports
        found = self._add(list(ports.watch.pods.values()))
        if ports.watch.live and not self._drain.record.steps and self.plan.steps:
            return found  # the list is fresh, and nothing should delay the first step
        try:
            found |= self._add(await ports.runtime.pods(self._pods.keys()))
        except ContainerError as error:
            if not self._runtime_failed:
                self._runtime_failed = True
                message = f"Pods that only the runtime knows of will be missed: {error}"
                log.warning(message, kind=Kind.DEGRADED)
        await self._reopen_restarted()
        return found

    async def _reopen_restarted(self) -> None:
        """A pod that was still starting can get a container after it seemed to have stopped."""
        drain = self._drain
        for pod in list(self._unsettled):
            entry = drain.record.pods[pod.local_uid]
            with contextlib.suppress(ContainerError):
                if entry.outcome is not Outcome.UNKNOWN and await drain.ports.runtime.running(pod):
                    entry.ended_at, entry.outcome = None, Outcome.UNKNOWN
                    self._done.discard(pod.local_uid)
                    self._unsettled.remove(pod)
        if drain.kubelet_stopped.is_set():
            self._unsettled.clear()
