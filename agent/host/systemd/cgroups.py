"""The host's cgroup version, and the processes of a systemd unit."""

import contextlib
from pathlib import Path

from agent.host.paths import Paths

V1_WARNING = (
    "cgroup v1 detected. From Kubernetes 1.35 the kubelet refuses to start on cgroup v1 by "
    "default. To migrate, run 'nodegrace check', add systemd.unified_cgroup_hierarchy=1 to the "
    "kernel command line and reboot"
)


def cgroup_version(paths: Paths) -> int:
    """2 if the file system at /sys/fs/cgroup is cgroup2. A hybrid host is v1."""
    # Only cgroup2 has this file, so the mount table and its odd lines are not needed.
    return 2 if (paths.cgroups / "cgroup.controllers").exists() else 1


def unit_processes(paths: Paths, unit: str) -> dict[int, str]:
    """Return the names of the unit's processes by their IDs. This works without the bus."""
    # kubepods.slice is left out: it holds no service, and is slow to search.
    slices = [each for each in _root(paths).glob("*.slice") if each.name != "kubepods.slice"]
    parents = (*slices, *(child for folder in slices for child in folder.glob("*.slice")))
    return next(filter(None, (_processes(paths, parent / unit) for parent in parents)), {})


def cgroup_processes(paths: Paths, cgroup: str) -> dict[int, str]:
    return _processes(paths, _root(paths) / cgroup.lstrip("/"))


def _root(paths: Paths) -> Path:
    return paths.cgroups if cgroup_version(paths) == 2 else paths.cgroups / "systemd"


def _processes(paths: Paths, folder: Path) -> dict[int, str]:
    names = {}
    with contextlib.suppress(OSError):
        for pid in (folder / "cgroup.procs").read_text().split():
            with contextlib.suppress(OSError):
                names[int(pid)] = (paths.proc / pid / "comm").read_text(errors="replace").strip()
    return names
