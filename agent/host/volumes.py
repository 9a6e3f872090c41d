"""Pods' persistent volumes. This process reads the mount table, and never touches a mount."""

import asyncio
import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from agent.core.errors import HostError
from agent.core.pods import Pod
from agent.host.commands import run_on_host
from agent.host.mounts import unescape
from agent.host.paths import Paths

_SCRATCH = ("empty-dir", "secret", "configmap", "projected", "downward-api")
_FRESH = 0.1  # every pod of a step asks, and the table is long


@dataclass(frozen=True)
class Mount:
    device: str
    source: str  # the folder of the device that is mounted
    point: str

    def shows(self, other: "Mount") -> bool:
        inside = f"{other.source}/".startswith(f"{self.source.rstrip('/')}/")
        return self.device == other.device and inside


class Volumes:
    def __init__(self, paths: Paths, kubelet_root: str) -> None:
        self._paths = paths
        # The mount table has no symbolic links, and the kubelet's folder is often one.
        self._root = os.path.realpath(paths(kubelet_root))
        self._cached: tuple[float, list[Mount]] | None = None

    def mounted(self, pod: Pod) -> list[str]:
        return [mount.point for mount in self._mounts_of(pod)]

    def attachments(self, pod: Pod) -> list[str]:
        """The pod's CSI volumes, by their names in the Node's `volumesInUse`."""
        folder = Path(self._root, "pods", pod.local_uid, "volumes")
        names = []
        for file in folder.glob("kubernetes.io~csi/*/vol_data.json"):  # beside the mount
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                data = json.loads(file.read_bytes())
                names.append(f"kubernetes.io/csi/{data['driverName']}^{data['volumeHandle']}")
        return names

    async def unmount(self, pod: Pod, seconds: float) -> None:
        """Sync and unmount the pod's volumes, and then each device that it was the last to use."""
        ends_at = asyncio.get_running_loop().time() + seconds
        own = self._mounts_of(pod)
        await self._unmount_all(own, ends_at)
        table = self._table()
        in_use = [mount for mount in table if mount.point.startswith(f"{self._root}/pods/")]
        staged = [
            mount
            for mount in table
            if mount.point.startswith(f"{self._root}/plugins/")
            and any(map(mount.shows, own))
            and not any(map(mount.shows, in_use))
        ]
        await self._unmount_all(staged, ends_at)

    async def _unmount_all(self, mounts: list[Mount], ends_at: float) -> None:
        # Together, so that one dead mount does not keep the others mounted.
        points = {mount.point for mount in mounts}
        attempts = (self._unmount(point, ends_at) for point in points)
        if failures := [failure for failure in await asyncio.gather(*attempts) if failure]:
            raise HostError("; ".join(failures))

    async def _unmount(self, point: str, ends_at: float) -> str | None:
        now = asyncio.get_running_loop().time
        failure = None
        with contextlib.suppress(HostError):  # the unmount may work all the same
            await run_on_host(self._paths, ["sync", "--file-system", point], (ends_at - now()) / 2)
        try:
            umount = ["umount", "--recursive", "--no-canonicalize", point]
            await run_on_host(self._paths, umount, ends_at - now())
        except HostError as error:
            failure = f"umount {point}: {error}"
        self._cached = None
        # A pod that shares the device may have got there first.
        return failure if any(mount.point == point for mount in self._table()) else None

    def _mounts_of(self, pod: Pod) -> list[Mount]:
        folder = f"{self._root}/pods/{pod.local_uid}/"
        mounts = [mount for mount in self._table() if mount.point.startswith(folder)]
        scratch = tuple(f"{folder}volumes/kubernetes.io~{kind}/" for kind in _SCRATCH)
        volumes = [
            mount
            for mount in mounts
            if mount.point.startswith(f"{folder}volumes/") and not mount.point.startswith(scratch)
        ]
        subpaths = [
            mount
            for mount in mounts
            if mount.point.startswith(f"{folder}volume-subpaths/")
            and any(volume.shows(mount) for volume in volumes)
        ]
        return subpaths + volumes

    def _table(self) -> list[Mount]:
        now = asyncio.get_running_loop().time()
        if not self._cached or now - self._cached[0] > _FRESH:
            try:
                text = os.fsdecode((self._paths.proc / "1/mountinfo").read_bytes())
            except OSError as error:
                raise HostError(f"cannot read the mount table: {error.strerror}") from error
            rows = (line.split(" ", 5) for line in text.split("\n"))
            mounts = [Mount(row[2], row[3], unescape(row[4])) for row in rows if len(row) == 6]
            self._cached = now, mounts
        return self._cached[1]
