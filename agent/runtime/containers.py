"""Stop containers by signalling their processes, or through CRI where that is not possible."""

import asyncio
import contextlib
import signal
from collections.abc import Iterable
from pathlib import Path

from agent.core.pods import Container, Pod
from agent.runtime.cri import Cri
from agent.runtime.prestop import run_prestop
from agent.runtime.processes import Cgroups, kill_all
from agent.runtime.tracker import POLL, Tracker
from agent.system.waiting import cancel_all, now, until_deadline

_NO_KILL = 365 * 86400  # seconds
_KILLED = 128 + signal.SIGKILL


class Containers(Tracker):
    def __init__(self, socket: str | None, cgroups: Path, proc: Path) -> None:
        super().__init__(Cri(socket), Cgroups(cgroups, proc))
        self._stop_signals: dict[str, int | None] = {}  # by image
        self._stops_when_cancelled = False

    async def prepare(self) -> None:
        """List the containers and their stop signals now, since the runtime is slow in a drain."""
        self.forget_exited()
        await self.refresh()
        images = {t.listed.image for t in self.tracked.values() if t.process} - {""}
        for image in images - self._stop_signals.keys():
            self._stop_signals[image] = _signal_number(await self.cri.stop_signal(image))
        self._stop_signals = {image: self._stop_signals[image] for image in images}
        self._stops_when_cancelled = (await self.cri.version())[0] == "containerd"

    async def run_hook(
        self, pod: Pod, container: Container, seconds: float, ran_for: float | None
    ) -> None:
        listed = self.tracked[container.id].listed
        await run_prestop(self.cri, listed, pod.status.address, seconds, ran_for)

    def signal(self, container: Container, *, guess: bool = False) -> bool:
        """Return whether the stop signal was sent. With `guess`, an unknown one is SIGTERM."""
        tracked = self.tracked[container.id]
        number = self._stop_signals.get(tracked.listed.image) or (guess and signal.SIGTERM)
        if not tracked.process or not number:
            return False
        try:
            tracked.process.signal(number)
        except PermissionError:  # a security module may forbid this, and yet allow the runtime
            return False
        return True

    async def stop(self, container: Container, grace: int) -> None:
        """Stop it through CRI. If the runtime hangs, raise while some of the grace is left."""
        call = asyncio.create_task(self._stop_through_runtime(container, grace))
        try:
            # A slow container and a hanging runtime look alike, so see whether the runtime answers.
            if not (await asyncio.wait([call], timeout=grace / 3))[0]:
                await self.cri.version()
            await call
        finally:
            await cancel_all([call])

    async def _stop_through_runtime(self, container: Container, grace: int) -> None:
        if self._stops_when_cancelled:
            await self.cri.stop(container.id, grace)
        # CRI-O goes on to its kill even if the drain is cancelled, so it is given no time for one.
        elif not await until_deadline(now() + grace, self.cri.stop(container.id, _NO_KILL)):
            await self.cri.stop(container.id, 0)

    async def kill(self, container: Container) -> None:
        if process := self.tracked[container.id].process:
            with contextlib.suppress(PermissionError):
                process.kill()
                return
        await self.cri.stop(container.id, 0)

    async def was_killed(self, container_id: str) -> bool:
        while (status := await self.cri.exit_code(container_id)) is None:
            await asyncio.sleep(POLL)
        return status == _KILLED

    def kill_leftovers(self, uids: Iterable[str]) -> None:
        """Kill what these pods' containers have left, so that systemd has nothing to wait for.

        A sandbox ends at systemd's SIGTERM. Killing it now would only set the runtime tidying
        up, in competition with the shutdown.
        """
        for uid in uids:
            for name, cgroup in self.cgroups.containers(uid).items():
                if name not in self.sandboxes:
                    with contextlib.suppress(PermissionError):
                        kill_all(cgroup)

    def mount_names(self, uids: Iterable[str]) -> set[str]:
        """Return the container IDs, sandbox IDs and network namespaces in these pods' mounts."""
        names = set()
        for uid in uids:
            for tracked in self._by_pod.get(uid, []):
                names |= {tracked.listed.id, tracked.listed.sandbox_id}
            for name, cgroup in self.cgroups.containers(uid).items():
                names |= {name, *self.cgroups.network_namespaces(cgroup)}
        return names - {""}


def _signal_number(name: str | None) -> int | None:
    """Return None for an unknown name, such as SIGRTMIN+3, whose number varies by C library."""
    if name is None:
        return None
    if name.isdecimal():
        return int(name) if int(name) in signal.valid_signals() else None
    return signal.Signals.__members__.get(f"SIG{name.upper().removeprefix('SIG')}")
