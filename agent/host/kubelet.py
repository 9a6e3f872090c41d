"""Pause or stop the kubelet for a drain, and start it again."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Iterable

from agent.core.errors import HostError
from agent.host.cgroups import unit_processes
from agent.host.discovery import KUBELET_NAMES
from agent.host.paths import Paths
from agent.host.systemd import Systemd

PATIENCE = 2.0  # it keeps no state that a clean exit would save
_SUPERVISORS = (*KUBELET_NAMES, "rke2")  # RKE2 would replace a kubelet that does not answer
_RUNTIMES = ("containerd", "crio")


class Kubelet:
    def __init__(self, paths: Paths, systemd: Systemd, unit: str | None) -> None:
        self._paths = paths
        self._systemd = systemd
        self._unit_name = unit
        self._paused: list[int] = []

    @property
    def _unit(self) -> str:
        if not self._unit_name:
            raise HostError("the kubelet's unit was not found", "Set kubeletUnit.")
        return self._unit_name

    async def state(self) -> str:
        """Its unit's ActiveState."""
        return await self._systemd.active_state(self._unit)

    def pause(self) -> bool:
        """Only a plain kubelet: k3s is the way to the API server too, and RKE2 would replace it."""
        processes = unit_processes(self._paths, self._unit_name) if self._unit_name else {}
        others = {*_SUPERVISORS, *_RUNTIMES} - {"kubelet"}
        plain = others.isdisjoint(processes.values())
        self._paused = [pid for pid, name in processes.items() if plain and name == "kubelet"]
        _signal(self._paused, signal.SIGSTOP)
        return bool(self._paused)

    def unpause(self) -> None:
        _signal(self._paused, signal.SIGCONT)

    async def stop(self) -> str:
        """Returns once the kubelet can no longer restart a container, and says how."""
        processes = unit_processes(self._paths, self._unit)
        pids = [pid for pid, name in processes.items() if name in _SUPERVISORS]
        if pids and any(name in _RUNTIMES for name in processes.values()):
            _signal(pids, signal.SIGSTOP)
            return f"Froze the kubelet, since {self._unit} runs the container runtime too"
        try:
            stopping = await self._systemd.stopping()
            # systemd would wake a frozen one, and it would act on the evictions that it missed.
            if frozen := self._frozen(pids):
                _signal(frozen, signal.SIGKILL)
                pids = []
            if stopping:
                # The stop job that it already has is waiting for ours.
                _signal(pids, signal.SIGTERM)
            else:
                await self._systemd.stop(self._unit)
        except HostError as error:
            if not pids:
                raise
            _signal(pids, signal.SIGSTOP)  # one that exited would be restarted
            return f"Froze the kubelet, since {self._unit} could not be stopped: {error}"
        try:
            async with asyncio.timeout(PATIENCE):
                while any(self._process_state(pid) not in "ZX" for pid in pids):
                    await asyncio.sleep(0.02)
        except TimeoutError:
            _signal(pids, signal.SIGKILL)
        return f"Stopped {self._unit}"

    async def start(self, *, afresh: bool) -> None:
        """`afresh`: its volumes were unmounted, and a thawed kubelet would not know."""
        frozen = self._frozen(unit_processes(self._paths, self._unit))
        if frozen and afresh:
            _signal(frozen, signal.SIGKILL)
            await self._systemd.restart(self._unit)
        elif frozen:
            _signal(frozen, signal.SIGCONT)
        else:
            await self._systemd.start(self._unit)

    def _frozen(self, pids: Iterable[int]) -> list[int]:
        return [pid for pid in pids if self._process_state(pid) == "T"]

    def _process_state(self, pid: int) -> str:
        try:
            return chr((self._paths.proc / f"{pid}/stat").read_bytes().rpartition(b") ")[2][0])
        except (OSError, IndexError):
            return "X"


def _signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
