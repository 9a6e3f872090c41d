import os

import pytest

from agent.core.errors import HostError
from agent.core.pods import Pod
from agent.host.mounts.volumes import Volumes
from agent.host.paths import Paths
from agent.system import commands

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
    monkeypatch.setattr(commands, "_PATH", str(tmp_path))
    return Host(tmp_path)


async def test_only_a_pods_own_persistent_volumes_count(host):
    host.mount(
        ("8:1", DATA),
        ("0:9", "pods/uid1/volumes/kubernetes.io~projected/token"),
        ("8:2", "pods/uid2/volumes/kubernetes.io~csi/other/mount"),
    )
    (point,) = host.volumes.mounted(POD)
    assert point.endswith("/my data/mount")


async def test_the_last_user_unmounts_the_device_too(host):
    host.mount(("8:1", STAGED), ("8:1", DATA))
    await host.volumes.unmount(POD, 60)
    assert host.unmounted() == [DATA.replace("\\040", " "), STAGED]


async def test_a_device_that_another_pod_uses_stays(host):
    host.mount(("8:1", STAGED), ("8:1", DATA), ("8:1", DATA.replace("uid1", "uid2")))
    await host.volumes.unmount(POD, 60)
    assert STAGED not in host.unmounted()
    assert host.volumes.mounted(POD) == []


async def test_a_dead_mount_is_left_to_a_child_that_is_abandoned(host):
    """rook#2517"""
    host.mount(("0:50", DATA))
    os.mkfifo(host.root / "dead")
    for name in ("sync", "umount"):
        host.command(name, f"read line <{host.root}/dead")
    with pytest.raises(HostError, match=r"my data/mount: it did not end within"):
        await host.volumes.unmount(POD, 0.4)
    assert len(host.volumes.mounted(POD)) == 1
