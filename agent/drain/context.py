"""What the parts of one drain share."""

import asyncio
from dataclasses import dataclass

import structlog

from agent.core.errors import HostError
from agent.core.events import Kind
from agent.core.plan import Step
from agent.core.pods import Pod
from agent.core.record import PodEntry, Record
from agent.core.settings import Settings
from agent.core.timetable import Window
from agent.drain.gate import ApiGate
from agent.drain.ports import Ports
from agent.drain.waiting import Errands, now

log = structlog.get_logger()


class Context:
    def __init__(self, ports: Ports, settings: Settings, record: Record) -> None:
        self.ports = ports
        self.settings = settings
        self.record = record
        self.head = record.head
        self.scale = min(1, self.head.available / settings.wanted)
        self.errands = Errands()
        self.api = ApiGate(ports, self.errands, self.head.available)
        self.kubelet_stopped = asyncio.Event()
        self.unsignalled: set[str] = set()  # UIDs of pods that the kubelet never saw evicted
        self._restart_owed = self.head.restart_kubelet  # by an earlier drain
        self._kubelet_state: asyncio.Task[object] | None = None
        self._stopping: asyncio.Task[object] | None = None

    async def kubelet_state(self) -> str:
        """As it was before the drain touched it."""
        if not self._kubelet_state:
            self._kubelet_state = self.errands.start("ask systemd", self._ask_kubelet_state())
        return str(await asyncio.shield(self._kubelet_state))

    async def stop_kubelet(self) -> None:
        if not self._stopping:
            self._stopping = self.errands.start("stop the kubelet", self._stop_kubelet())
        await self.kubelet_stopped.wait()

    def pause_kubelet(self) -> bool:
        """On record as a stop, so that after a crash or a cancellation it is not left frozen."""
        if self._stopping or not self.ports.pauser:
            return False
        self._note_kubelet(stopped=True)
        if not (paused := self.ports.pauser.pause()):
            self._note_kubelet(stopped=False)
        return paused

    def unpause_kubelet(self) -> bool:
        """False if it is being stopped by now."""
        if self._stopping or not self.ports.pauser:
            return False
        self.ports.pauser.unpause()
        self._note_kubelet(stopped=False)
        return True

    def post_event(
        self, reason: str, message: str, pod: Pod | None = None, *, warning: bool = False
    ) -> None:
        request = self.ports.cluster.post_event(reason, message, pod, warning=warning)
        self.api.beside("post an Event", request)

    def _note_kubelet(self, *, stopped: bool) -> None:
        self.head.restart_kubelet = stopped or self._restart_owed
        self.head.kubelet_stopped_at = now() if stopped else None
        self.ports.progress.note(self.record)

    async def _ask_kubelet_state(self) -> str:
        try:
            return await self.ports.kubelet.state()
        except HostError:
            return "active"

    async def _stop_kubelet(self) -> None:
        try:
            if self.head.kubelet_stopped_at is None:
                self.head.restart_kubelet |= await self.kubelet_state() not in (
                    "inactive",
                    "failed",
                )
                self.head.kubelet_stopped_at = now()
                self.ports.progress.note(self.record)  # first, so that a crash cannot lose it
            log.info(await self.ports.kubelet.stop(), kind=Kind.KUBELET_STOPPED)
        except HostError as error:
            message = f"Could not stop the kubelet, so it may restart containers: {error}"
            log.warning(message, kind=Kind.DEGRADED)
        finally:
            self.kubelet_stopped.set()


@dataclass(frozen=True)
class Turn:
    """One pod's turn to stop."""

    drain: Context
    step: Step
    window: Window
    pod: Pod
    entry: PodEntry

    def save(self) -> None:
        self.drain.ports.progress.note_pod(self.entry)

    def current(self) -> Pod | None:
        """The pod as the API server last showed it."""
        return self.drain.ports.watch.pods.get(self.pod.uid)

    def begin(self, how: str) -> None:
        self.entry.began_at = self.entry.began_at or now()
        self.save()
        message = f"{self.pod.ref}: {how}, with {self.entry.grace}s of grace"
        log.info(message, kind=Kind.POD_STOPPING, pod=self.pod.ref, grace_seconds=self.entry.grace)

    def warn(self, kind: Kind, message: str) -> None:
        log.warning(f"{self.pod.ref}: {message}", kind=kind, pod=self.pod.ref)
