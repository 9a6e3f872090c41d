"""Find and unmount pods' volumes. Child processes unmount, since a dead mount can hang."""

import asyncio
import contextlib
import json
import os
import sys
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from agent.core.errors import HostError
from agent.core.pods import CSI_VOLUME, Pod
from agent.host.mounts.table import HostMounts, Mount, Snapshot
from agent.host.paths import Paths
from agent.system.processes import run_on_host
from agent.system.waiting import now

_SCRATCH = ("empty-dir", "secret", "configmap", "projected", "downward-api")
# An overlay's writes are in the file system beneath it, which systemd still syncs and unmounts.
_NOTHING_TO_WRITE = ("overlay", "tmpfs", "nsfs")
_DETACH = Path(__file__).with_name("detach.py")


class Volumes:
    def __init__(self, paths: Paths, kubelet_root: str) -> None:
        self._proc = paths.proc
        # The mount table has no symbolic links, and the kubelet's folder is often one.
        self._root = os.path.realpath(paths(kubelet_root))
        self._table = HostMounts(paths.proc, self._root)

    def forget(self) -> None:
        """Free the copy of the table, which is of no use between drains."""
        self._table.forget()

    async def mounted(self, pod: Pod) -> list[str]:
        """Where the pod's persistent volumes are mounted."""
        return [mount.point for mount in self._persistent(await self._table.read(), pod)]

    def attachments(self, pod: Pod) -> list[str]:
        """The pod's CSI volumes, by their names in the Node's `volumesInUse`."""
        own = Path(self._root, "pods", pod.local_uid)
        files = list(own.glob("volumes/kubernetes.io~csi/*/vol_data.json"))
        devices = Path(self._root, "plugins/kubernetes.io/csi/volumeDevices")
        with contextlib.suppress(OSError):
            raw_blocks = os.listdir(own / "volumeDevices/kubernetes.io~csi")  # noqa: PTH208
            files += [devices / name / "data/vol_data.json" for name in raw_blocks]
        names = []
        for file in files:
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                data = json.loads(file.read_bytes())
                names.append(f"{CSI_VOLUME}{data['driverName']}^{data['volumeHandle']}")
        return names

    async def unmount(self, pod: Pod, seconds: float) -> None:
        """Sync and unmount the pod's volumes, and then each device that it was the last to use."""
        ends_at = now() + seconds
        own = self._persistent(await self._table.read(), pod)
        table = await self._unmount_all(own, ends_at)
        related = [other for device in {m.device for m in own} for other in table.by_device[device]]
        in_use = [mount for mount in related if mount.point.startswith(f"{self._root}/pods/")]
        staged = [
            mount
            for mount in related
            if mount.point.startswith(f"{self._root}/plugins/")
            and any(map(mount.contains, own))
            and not any(map(mount.contains, in_use))
        ]
        if staged:
            await self._unmount_all(staged, ends_at)

    async def detach_leftovers(
        self, uids: Collection[str], names: Collection[str], seconds: float
    ) -> int:
        """Detach what stopped pods leave mounted, and return how many mounts that was.

        systemd would run `umount` for each, and read the whole table again after each. `names` are
        the pods' container IDs, sandbox IDs and network namespaces.
        """
        table = await self._table.read(since=now())
        chosen = {mount for uid in uids for mount in self._scratch(table, uid)}
        chosen |= {
            mount
            for mount in table.mounts
            if mount.source in names or any(part in names for part in mount.point.split("/"))
        }
        chosen = {mount for mount in chosen if mount.kind in _NOTHING_TO_WRITE}
        # Detaching a mount takes along all that is mounted on it or below it.
        kept = {PurePosixPath(mount.point) for mount in table.mounts if mount not in chosen}
        covering = {str(path) for point in kept for path in (point, *point.parents)}
        points = sorted((m.point for m in chosen if m.point not in covering), reverse=True)
        if points:
            await run_on_host(self._proc, [sys.executable, "-IS", str(_DETACH), *points], seconds)
        return len(points)

    async def _unmount_all(self, mounts: list[Mount], ends_at: float) -> Snapshot:
        """Unmount concurrently, so that one dead mount does not keep the others mounted."""
        by_point = {mount.point: mount for mount in mounts}
        unmounts = (self._unmount(point, ends_at) for point in by_point)
        errors = await asyncio.gather(*unmounts, return_exceptions=True)
        table = await self._table.read(since=now())
        # A failure does not matter if a pod that shares the device has unmounted it meanwhile.
        failures = [
            f"umount {mount.point}: {error}"
            for mount, error in zip(by_point.values(), errors, strict=True)
            if error and any(left.point == mount.point for left in table.by_device[mount.device])
        ]
        if failures:
            raise HostError("; ".join(failures))
        return table

    async def _unmount(self, point: str, ends_at: float) -> None:
        with contextlib.suppress(HostError, OSError):  # the unmount may work all the same
            await run_on_host(self._proc, ["sync", "--file-system", point], (ends_at - now()) / 2)
        umount = ["umount", "--recursive", "--no-canonicalize", point]
        await run_on_host(self._proc, umount, ends_at - now())

    def _scratch(self, table: Snapshot, uid: str) -> Iterator[Mount]:
        folder = f"{self._root}/pods/{uid}/volumes/kubernetes.io~"
        folders = tuple(f"{folder}{kind}/" for kind in _SCRATCH)
        return (mount for mount in table.by_pod[uid] if mount.point.startswith(folders))

    def _persistent(self, table: Snapshot, pod: Pod) -> list[Mount]:
        folder, mounts = f"{self._root}/pods/{pod.local_uid}", table.by_pod[pod.local_uid]
        scratch = set(self._scratch(table, pod.local_uid))
        volumes = [
            mount
            for mount in mounts
            if mount.point.startswith(f"{folder}/volumes/") and mount not in scratch
        ]
        subpaths = [
            mount
            for mount in mounts
            if mount.point.startswith(f"{folder}/volume-subpaths/")
            and any(volume.contains(mount) for volume in volumes)
        ]
        return subpaths + volumes
