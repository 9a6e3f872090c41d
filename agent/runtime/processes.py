"""Containers' processes, found through their cgroups.

The runtime reports an exit seconds late on a busy node, and not at all when it is down.
"""

import asyncio
import contextlib
import os
import re
import select
import signal
from collections.abc import Iterable
from pathlib import Path

from agent.system.processes import signal_members

# These are a pod's cgroups under the kubelet's systemd driver, and then under cgroupfs.
_QOS_FOLDERS = (
    "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{_}.slice",
    "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{_}.slice",
    "kubepods.slice/kubepods-pod{_}.slice",
    "kubepods/burstable/pod{uid}",
    "kubepods/besteffort/pod{uid}",
    "kubepods/pod{uid}",
)
_POD = re.compile(r"(?:^|-)pod([0-9a-f_-]+)(?:\.slice)?$")
_CONTAINER = re.compile(r"(?:cri-containerd-|crio-|docker-)?([0-9a-f]{64})(?:\.scope)?")


class Process:
    """A container's first process, held by a pidfd so that its ID cannot pass to another."""

    def __init__(self, pid: int, name: str, cgroup: Path) -> None:
        self.name = name
        self._cgroup = cgroup
        self._descriptor = os.pidfd_open(pid)
        self._exit: asyncio.Event | None = None

    def close(self) -> None:
        if self._exit:
            self._on_exit()
        os.close(self._descriptor)

    def alive(self) -> bool:
        poller = select.poll()
        poller.register(self._descriptor, select.POLLIN)
        return not poller.poll(0)

    async def exited(self) -> None:
        if not self._exit:
            self._exit = asyncio.Event()
            asyncio.get_running_loop().add_reader(self._descriptor, self._on_exit)
        await self._exit.wait()

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._descriptor, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        kill_all(self._cgroup)

    def _on_exit(self) -> None:
        asyncio.get_running_loop().remove_reader(self._descriptor)
        if self._exit:
            self._exit.set()


class Cgroups:
    def __init__(self, mount: Path, proc: Path) -> None:
        unified = (mount / "cgroup.controllers").exists()
        self._root = mount if unified else mount / "pids"
        self._proc = proc

    def usable(self) -> bool:
        return (self._root / "kubepods.slice").is_dir() or (self._root / "kubepods").is_dir()

    def pod_uids(self) -> set[str]:
        parents = {(self._root / folder).parent for folder in _QOS_FOLDERS}
        found = (_POD.search(name) for parent in parents for name in _names(parent))
        return {match[1].replace("_", "-") for match in found if match}

    def containers(self, uid: str) -> dict[str, Path]:
        """The cgroups of a pod's containers and of its sandbox, by their IDs."""
        names = (folder.format(uid=uid, _=uid.replace("-", "_")) for folder in _QOS_FOLDERS)
        children = (self._root / pod / name for pod in names for name in _names(self._root / pod))
        return {m[1]: child for child in children if (m := _CONTAINER.fullmatch(child.name))}

    def first_process(self, cgroup: Path) -> Process | None:
        ages = []
        for pid in _pids(cgroup):
            with contextlib.suppress(OSError, IndexError):
                head, _, rest = (self._proc / f"{pid}/stat").read_bytes().rpartition(b") ")
                ages.append((int(rest.split()[19]), pid, os.fsdecode(head.partition(b"(")[2])))
        if not ages:
            return None
        _, pid, name = min(ages)
        try:
            process = Process(pid, name, cgroup)
        except OSError:  # it has just exited, or the kernel is older than 5.3
            return None
        if pid in _pids(cgroup):
            return process
        process.close()  # it exited before the pidfd was opened, and its ID may be another's
        return None

    def network_namespaces(self, cgroup: Path) -> set[str]:
        """Name the cgroup's network namespaces as the mount table does: net:[4026532448]."""
        found = set()
        for pid in _pids(cgroup):
            with contextlib.suppress(OSError):
                found.add(str((self._proc / f"{pid}/ns/net").readlink()))
        return found

    def listener_on(self, port: int, uids: Iterable[str]) -> str | None:
        """Which of these pods listens on that TCP port of the host."""
        sockets = set()
        for table in ("tcp", "tcp6"):
            with contextlib.suppress(OSError):
                rows = map(str.split, (self._proc / "net" / table).read_text().splitlines())
                listening = (r for r in rows if r[3] == "0A" and r[1].endswith(f":{port:04X}"))
                sockets |= {f"socket:[{row[9]}]" for row in listening}
        for uid in uids if sockets else ():
            for pid in (pid for cgroup in self.containers(uid).values() for pid in _pids(cgroup)):
                for descriptor in (self._proc / f"{pid}/fd").glob("*"):
                    with contextlib.suppress(OSError):
                        if str(descriptor.readlink()) in sockets:
                            return uid
        return None


def kill_all(cgroup: Path) -> None:
    signal_members(lambda: _pids(cgroup), signal.SIGKILL)


def _names(folder: Path) -> list[str]:
    try:
        with os.scandir(folder) as entries:
            return [entry.name for entry in entries if entry.is_dir()]
    except OSError:
        return []


def _pids(cgroup: Path) -> list[int]:
    try:
        # A process of another PID namespace shows as 0, which kill() takes for our own group.
        own = [pid for pid in map(int, (cgroup / "cgroup.procs").read_bytes().split()) if pid > 1]
    except OSError:
        return []
    return own + [pid for name in _names(cgroup) for pid in _pids(cgroup / name)]
