"""Track running containers by their processes, or by CRI's listing if those are hidden."""

import asyncio
import contextlib
import math
from collections.abc import Collection
from dataclasses import dataclass, field

from agent.core.errors import ContainerError
from agent.core.pods import Container, Pod
from agent.runtime.cri import Cri, Listed
from agent.runtime.processes import Cgroups, Process
from agent.system.waiting import first_done, now

POLL = 0.1
RETRY_AFTER = 2.0  # a failed listing is not retried sooner, so callers share one timeout


@dataclass
class Tracked:
    listed: Listed
    process: Process | None  # None under a runtime that hides it, such as Kata or gVisor
    unlisted: asyncio.Event = field(default_factory=asyncio.Event)

    def alive(self) -> bool:
        return self.process.alive() if self.process else not self.unlisted.is_set()


class Tracker:
    def __init__(self, cri: Cri, cgroups: Cgroups) -> None:
        self.cri, self.cgroups = cri, cgroups
        self.tracked: dict[str, Tracked] = {}
        self._by_pod: dict[str, list[Tracked]] = {}
        self.sandboxes: set[str] = set()
        self._pods: dict[str, Pod] = {}
        self._asked_about: set[str] = set()
        self._next: asyncio.Task[ContainerError | None] | None = None
        self._listing = asyncio.Lock()
        self._tasks: set[asyncio.Task[ContainerError | None]] = set()
        self._failure: ContainerError | None = None
        self._retry_at = -math.inf
        self._polling = asyncio.Lock()

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for tracked in self.tracked.values():
            if tracked.process:
                tracked.process.close()
        self.tracked, self._by_pod = {}, {}
        self.cri.close()

    def forget_exited(self) -> None:
        for tracked in [tracked for tracked in self.tracked.values() if not tracked.alive()]:
            del self.tracked[tracked.listed.id]
            self._by_pod[tracked.listed.pod_uid].remove(tracked)
            if tracked.process:
                tracked.process.close()
        self._by_pod = {uid: found for uid, found in self._by_pod.items() if found}
        self._asked_about.clear()

    async def pods(self, known: Collection[str]) -> list[Pod]:
        """The pods that run here and whose UIDs are not in `known`."""
        present = self.cgroups.pod_uids() if self.cgroups.usable() else None
        if present is None or present.difference(known, self._pods, self._asked_about):
            await self.refresh()
            self._asked_about |= present or set()

        def remains(uid: str) -> bool:  # the listing can be old
            alive = (tracked.alive() for tracked in self._by_pod.get(uid, []))
            return present is None or uid in present or any(alive)

        return [pod for uid, pod in self._pods.items() if uid not in known and remains(uid)]

    async def running(self, pod: Pod) -> list[Container]:
        uid = pod.local_uid
        if self._needs_listing(uid):
            try:
                await self.refresh()
            except ContainerError:
                if not self.cgroups.usable():
                    raise
            self._track_unlisted(pod)
        alive = (tracked.listed for tracked in self._by_pod.get(uid, []) if tracked.alive())
        # A sandbox that was still starting can have been taken for a container.
        return [Container(c.id, c.name, bool(c.hook)) for c in alive if c.id not in self.sandboxes]

    async def exited(self, container: Container) -> None:
        if not (tracked := self.tracked.get(container.id)):
            return
        if tracked.process:
            await tracked.process.exited()
        else:
            await first_done(tracked.unlisted.wait(), self._poll())

    async def refresh(self) -> None:
        """Wait for a CRI listing that begins after this call. Concurrent callers share one."""
        if not self._next:
            self._next = asyncio.create_task(self._list(), name="list containers")
            self._tasks.add(self._next)
            self._next.add_done_callback(self._tasks.discard)
        if failure := await asyncio.shield(self._next):
            raise ContainerError(failure.message, failure.hint)

    def _needs_listing(self, uid: str) -> bool:
        if not self.cgroups.usable():
            return True
        found, known = self.cgroups.containers(uid), self._by_pod.get(uid, [])
        untracked = any(name not in self.tracked and name not in self.sandboxes for name in found)
        hidden = any(tracked.alive() for tracked in known if not tracked.process)
        return untracked or hidden or (bool(found) and not known)

    def _track_unlisted(self, pod: Pod) -> None:
        """Track containers that have a cgroup but are not listed, as when the runtime is down."""
        for name, cgroup in self.cgroups.containers(pod.local_uid).items():
            if name in self.tracked or name in self.sandboxes:
                continue
            if process := self.cgroups.first_process(cgroup):
                if process.name == "pause" and name not in pod.status.container_ids:
                    process.close()
                    self.sandboxes.add(name)
                else:
                    called = pod.status.container_ids.get(name, name[:12])
                    self._track(Listed(name, called, pod.local_uid), process)

    def _track(self, listed: Listed, process: Process | None) -> None:
        self.tracked[listed.id] = tracked = Tracked(listed, process)
        self._by_pod.setdefault(listed.pod_uid, []).append(tracked)

    async def _poll(self) -> None:
        async with self._polling:  # one waiter at a time polls for all of them
            while True:
                began_at = now()
                with contextlib.suppress(ContainerError):
                    await self.refresh()
                await asyncio.sleep(max(POLL, min(1, now() - began_at)))

    async def _list(self) -> ContainerError | None:
        async with self._listing:
            self._next = None
            if now() < self._retry_at:
                return self._failure
            try:
                listing = await self.cri.list_running()
            except ContainerError as error:
                self._failure, self._retry_at = error, now() + RETRY_AFTER
                return error
        self.sandboxes, self._pods = listing.sandboxes, listing.pods
        for listed in listing.containers:
            if tracked := self.tracked.get(listed.id):
                tracked.listed = listed
            else:
                cgroup = self.cgroups.containers(listed.pod_uid).get(listed.id)
                self._track(listed, self.cgroups.first_process(cgroup) if cgroup else None)
        for name in self.tracked.keys() - {listed.id for listed in listing.containers}:
            self.tracked[name].unlisted.set()
        return None
