import asyncio
import os
import threading

import pytest

from agent.core.errors import HostError
from agent.core.pods import Pod
from agent.host.mounts import table, volumes
from agent.host.mounts.volumes import Volumes
from agent.host.paths import Paths
from agent.system import processes

POD = Pod("default", "db", "uid1")
DATA = "pods/uid1/volumes/kubernetes.io~csi/my\\040data/mount"
STAGED = "plugins/kubernetes.io/csi/disk/1/globalmount"


class Host:
    """Its mount points do not exist, so any access to one from the agent would fail."""

    def __init__(self, root):
        self.root = root
        self.table = root / "proc/1/mountinfo"
        self.table.parent.mkdir(parents=True)
        self.volumes = Volumes(Paths(root), "/kubelet")
        self.command("sync", "")
        # It takes the last argument's line out of the table, and notes the order.
        self.command(
            "umount",
            f"""echo "$3" >>{root}/unmounted
            point=$(printf %s "$3" | /bin/sed 's/ /\\\\040/g')
            /bin/grep -vF " $point " {self.table} >{root}/rest; /bin/mv {root}/rest {self.table}""",
        )

    def mount(self, *mounts):
        lines = (
            f"1 1 {device} / {self.root}/kubelet/{point} rw - x y z" for device, point in mounts
        )
        self.table.write_text("\n".join(lines))

    def command(self, name, script):
        (self.root / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.root / name).chmod(0o755)

    def unmounted(self):
        lines = (self.root / "unmounted").read_text().splitlines()
        return [line.removeprefix(f"{self.root}/kubelet/") for line in lines]


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.setattr(processes, "_PATH", str(tmp_path))
    return Host(tmp_path)


async def test_only_a_pods_own_persistent_volumes_count(host):
    host.mount(
        ("8:1", DATA),
        ("0:9", "pods/uid1/volumes/kubernetes.io~projected/token"),
        ("8:2", "pods/uid2/volumes/kubernetes.io~csi/other/mount"),
    )
    (point,) = await host.volumes.mounted(POD)
    assert point.endswith("/my data/mount")


async def test_the_last_user_unmounts_the_device_too(host):
    host.mount(("8:1", STAGED), ("8:1", DATA))
    await host.volumes.unmount(POD, 60)
    assert host.unmounted() == [DATA.replace("\\040", " "), STAGED]


async def test_a_device_that_another_pod_uses_stays(host):
    host.mount(("8:1", STAGED), ("8:1", DATA), ("8:1", DATA.replace("uid1", "uid2")))
    await host.volumes.unmount(POD, 60)
    assert STAGED not in host.unmounted()
    assert await host.volumes.mounted(POD) == []


async def test_a_dead_mount_is_left_to_a_child_that_is_abandoned(host):
    """rook#2517"""
    host.mount(("0:50", DATA))
    os.mkfifo(host.root / "dead")
    for name in ("sync", "umount"):
        host.command(name, f"read line <{host.root}/dead")
    with pytest.raises(HostError, match=r"my data/mount: it did not end within"):
        await host.volumes.unmount(POD, 0.4)
    assert len(await host.volumes.mounted(POD)) == 1


async def test_a_steps_pods_share_their_readings_of_the_table_off_the_event_loop(host, monkeypatch):
    def parse_table(*arguments):
        threads.append(threading.current_thread())
        return real(*arguments)

    threads, real = [], table.parse_table
    monkeypatch.setattr(table, "parse_table", parse_table)
    pods = [Pod("default", "db", f"uid{number}") for number in range(110)]
    own = [(f"8:{n}", DATA.replace("uid1", pod.uid)) for n, pod in enumerate(pods)]
    host.mount(*own, *(("0:9", f"other/{number}") for number in range(10_000)))
    found = await asyncio.gather(*map(host.volumes.mounted, pods))
    assert [len(points) for points in found] == [1] * 110
    assert len(threads) == 1
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(("takes", "readings"), [(0, 64), (1 / 16, 8), (1, 4)])
async def test_polling_reads_a_slow_table_less_often(host, monkeypatch, takes, readings):
    def parse_table(*_):
        read_at.append(clock[0])
        clock[0] += takes
        return []

    clock, read_at = [0], []
    monkeypatch.setattr(table, "parse_table", parse_table)
    host.mount()
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "time", lambda: clock[0])
        for _ in range(64):
            await host.volumes.mounted(POD)
            clock[0] += 1 / 8
    assert len(read_at) == readings


async def test_only_the_stopped_pods_mounts_that_hold_no_data_are_detached(host, monkeypatch):
    async def run_on_host(_proc, argv, _seconds):
        detached.extend(argv[3:])

    own = f"{host.root}/kubelet/pods/uid1/volumes/kubernetes.io~"
    goes = [
        ("tmpfs", "/", f"{own}projected/token"),
        ("overlay", "/", "/run/containerd/task/sandbox1/rootfs"),
        ("tmpfs", "/", "/run/containerd/sandboxes/sandbox1/shm"),
        ("nsfs", "net:[7]", "/run/netns/cni-1"),
    ]
    stays = [
        ("ext4", "/", f"{own}csi/data/mount"),
        ("tmpfs", "/", f"{own}csi/secrets/mount"),
        ("tmpfs", "/", f"{own}empty-dir/above"),
        ("nfs", "/", f"{own}empty-dir/above/share"),
        ("btrfs", "/", "/run/containerd/task/container1/rootfs"),
        ("tmpfs", "/", f"{own.replace('uid1', 'uid2')}projected/token"),
        ("overlay", "/", "/run/containerd/task/sandbox2/rootfs"),
        ("nsfs", "net:[8]", "/run/netns/cni-2"),
    ]
    lines = (f"1 1 0:1 {source} {point} rw - {kind} x y" for kind, source, point in goes + stays)
    host.table.write_text("\n".join(lines))
    detached, names = [], {"sandbox1", "container1", "net:[7]"}
    monkeypatch.setattr(volumes, "run_on_host", run_on_host)
    assert await host.volumes.detach_leftovers(["uid1"], names, 5) == len(goes)
    assert sorted(detached) == sorted(point for *_, point in goes)
