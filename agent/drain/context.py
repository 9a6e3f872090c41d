"""What the parts of one drain share, and what the parts of one pod's termination share."""

import asyncio
import functools
import time
from dataclasses import dataclass

import structlog

from agent.core.events import Kind
from agent.core.phases import Phase
from agent.core.plan import Step
from agent.core.pods import Pod
from agent.core.record import PodEntry, Record
from agent.core.settings import Settings
from agent.core.timetable import Window
from agent.drain.api import ApiAccess
from agent.drain.kubelet import KubeletOwner
from agent.drain.pause import KubeletPause
from agent.drain.ports import Ports
from agent.drain.replacements import Replacements
from agent.system.waiting import BackgroundTasks, now

log = structlog.get_logger()


class Drain:
    def __init__(
        self, ports: Ports, settings: Settings, record: Record, kubelet: KubeletOwner
    ) -> None:
        self.ports = ports
        self.settings = settings = settings.unhurried() if record.state.patient else settings
        self.record = record
        self.state = record.state
        self.scale = min(1, self.state.plan_limit / settings.wanted)
        self.api = ApiAccess(ports, self.state.plan_limit)
        self.replacements = Replacements(self.api, ports.cluster)
        self.pause = KubeletPause(kubelet, ports.progress, record)
        self.background = BackgroundTasks()
        self.step_message = ""  # the last that was logged
        # Each holds UIDs on the node. A restarted agent can work them out again.
        self.finished: set[str] = set()  # nothing more is to be done for these
        self.handed_over: set[str] = set()  # the evicting phase leaves these to the next
        self.taken_over: set[str] = set()  # the kubelet did not end these in time
        # An earlier process or drain began to evict these, and may not have seen the answer.
        self.inherited = {uid for uid, entry in record.pods.items() if entry.via_runtime}
        self.released: set[str] = set()  # not UIDs, but volumes that have left `volumesInUse`

    @property
    def kubelet_is_working(self) -> bool:
        """Whether the phase is one in which the kubelet ends evicted pods."""
        return not self.state.phase.is_after(Phase.MOVING)

    def save(self, entry: PodEntry | None = None) -> None:
        """Put a pod's entry, or else the drain's state, where a restarted agent finds it."""
        if entry:
            self.ports.progress.note_pod(entry, self.state.number)
        else:
            self.ports.progress.note(self.record)

    def post_event(
        self, reason: str, message: str, pod: Pod | None = None, *, warning: bool = False
    ) -> None:
        key = format(time.time_ns(), "x")  # so that a second try adds no second Event
        post = self.ports.cluster.post_event
        self.api.update(
            "post an Event", functools.partial(post, reason, message, pod, warning=warning, key=key)
        )

    async def aclose(self) -> None:
        self.pause.end()
        self.ports.watch.resume()
        try:
            await self.api.close("the drain is over")
        finally:
            await asyncio.gather(self.background.close(), self.replacements.close())


@dataclass(frozen=True)
class PodTermination:
    """One pod being stopped, within one step's share of the time."""

    drain: Drain
    step: Step
    window: Window
    pod: Pod
    entry: PodEntry

    def save(self) -> None:
        self.drain.save(self.entry)

    def current(self) -> Pod | None:
        """The pod as the API server last showed it."""
        return self.drain.ports.watch.pods.get(self.pod.uid)

    def is_going(self) -> bool:
        """Whether the API server shows it as deleted, or as ended by itself."""
        return not (pod := self.current()) or pod.status.terminating or pod.status.finished

    def route_through_runtime(self) -> None:
        """From now on the runtime may signal it, so the agent must not do so directly."""
        if not self.entry.via_runtime:
            self.entry.via_runtime = True
            self.save()

    def begin(self, how: str) -> None:
        self.entry.began_at = self.entry.began_at or now()
        self.save()
        message = f"{self.pod.ref}: {how}, with {self.entry.grace}s of grace"
        log.info(message, kind=Kind.POD_STOPPING, pod=self.pod.ref, grace_seconds=self.entry.grace)

    def warn(self, kind: Kind, message: str) -> None:
        log.warning(f"{self.pod.ref}: {message}", kind=kind, pod=self.pod.ref)
