"""Keep the kubelet from hearing of evictions, so that the evicted pods are not signalled yet."""

import asyncio
from collections.abc import Iterable

from agent.core.phases import Phase
from agent.core.record import Record
from agent.drain.kubelet.owner import KubeletOwner
from agent.drain.ports import Progress


class KubeletPause:
    """The moving phase. It lasts while anyone holds it, and it can never stop the kubelet.

    It outlasts a drain that is cancelled, so that a restarted agent can go on with the wait.
    Whoever cancels a drain for good has to call `KubeletOwner.end_pause`.
    """

    def __init__(self, kubelet: KubeletOwner, progress: Progress, record: Record) -> None:
        self._kubelet, self._progress, self._record = kubelet, progress, record
        self._drain_task = asyncio.current_task()
        self._holders: set[str] = set()
        self._changing = asyncio.Lock()
        self._over = asyncio.Event()
        if not self.active:
            self._over.set()

    @property
    def active(self) -> bool:
        return self._record.state.phase is Phase.MOVING

    def is_held_by(self, holder: str) -> bool:
        return self.active and holder in self._holders

    async def hold(self, holders: Iterable[str]) -> bool:
        """Whether the kubelet is now paused."""
        async with self._changing:
            self._holders.update(holders)
            if not self.active and self._holders and self._kubelet.can_pause():
                self._over.clear()
                self._record.state.enter(Phase.MOVING)
                if not await self._kubelet.pause():
                    self.end()
            if not self.active:
                self._holders.clear()
            return self.active

    def release(self, holder: str) -> None:
        self._holders.discard(holder)
        if not self._holders:
            self.end()

    async def until_over(self) -> None:
        await self._over.wait()

    def end(self) -> None:
        if self.active and not (self._drain_task and self._drain_task.cancelling()):
            self._kubelet.end_pause()
            self._holders.clear()
            self._over.set()

    def leave_paused(self) -> None:
        """Leave the kubelet paused, for the next phase to stop."""
        self._holders.clear()
        self._record.state.enter(Phase.EVICTING)
        self._progress.note(self._record)
        self._over.set()
