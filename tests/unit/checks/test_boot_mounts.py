import os
from unittest import mock

import pytest

from agent.core.errors import HostError
from agent.host.boot.fstab import types_on_disk
from tests.rig.host import need, run

MOUNTED = ("/", "/data", "/my\\040data")


@pytest.fixture
def host(host):
    lines = (f"1 0 254:1 / {point} rw - ext4 /dev/vda1 rw\n" for point in MOUNTED)
    host.write("/proc/1/mountinfo", "".join(lines))
    host.write("/proc/cmdline", "ro")
    for name in ("vdb", "disk/by-uuid/here", "disk/by-label/my\\x20disk"):
        host.write(f"/dev/{name}", "")
    return host


def status(host, fstab, types=None):
    host.write("/etc/fstab", fstab)
    return host.verdict("boot-mounts", types_on_disk=types or {}).status


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("UUID=here /data ext4 defaults 0 2", "ok"),
        ('UUID="here"\t/data/\text4\r', "ok"),
        ("LABEL=my\\040disk /my\\040data xfs defaults", "ok"),
        ("UUID=gone /data ext4 defaults 0 2", "fail"),
        ("/dev/sdz1 /data", "fail"),
        ("/srv/gone.img /data ext4 loop 0 0", "fail"),
        ("UUID=gone /data ext4 noauto,auto 0 2", "fail"),
        ("UUID=gone /data ext4 defaults,nofail 0 2", "ok"),
        ("UUID=gone /data ext4 noauto 0 2", "ok"),
        ("UUID=gone /data ext4 x-systemd.automount 0 2", "ok"),
        ("UUID=gone /data ext4 x-systemd.wanted-by=a.service 0 2", "ok"),
        ("  # UUID=gone /data ext4 defaults 0 2", "ok"),
        ("a stray line", "ok"),
        ("UUID=gone /data ext4 nofail\n/dev/vdb /data/inner ext4 defaults", "fail"),
        ("UUID=gone /data ext4 _netdev 0 2", "warn"),
        ("UUID=gone /data ext4 x-systemd.requires=make-it.service 0 2", "warn"),
        ("UUID=gone none swap sw 0 0", "warn"),
        ("/srv/gone /data none bind 0 0", "ok"),
        ("server:/export /data nfs defaults 0 0", "ok"),
        ("//server/share /data cifs defaults 0 0", "ok"),
        ("/dev/vdb /new ext4 defaults 0 2", "warn"),
        ("UUID=gone / ext4 defaults 0 1", "fail"),
        ("/dev/root / ext4 defaults 0 1", "ok"),
    ],
)
def test_only_what_the_boot_cannot_do_without_fails(host, line, expected):
    assert status(host, f"{line}\n") == expected


def test_a_root_under_an_old_uuid_boots_and_stays_as_the_command_line_left_it(host):
    assert status(host, "UUID=gone / ext4 defaults 0 1") == "fail"
    assert host.verdict("boot-mounts").message.startswith("the root will stay read-only")
    host.write("/proc/cmdline", "rw")
    assert host.verdict("boot-mounts").status == "warn"


def test_a_unit_takes_the_place_of_a_line_and_is_judged_if_the_boot_requires_it(host):
    host.write("/etc/systemd/system/data.mount", "[Mount]\nWhat=/dev/sdz\nWhere=/data\n")
    assert status(host, "UUID=gone /data ext4 defaults") == "ok"
    host.write("/etc/systemd/system/local-fs.target.requires/data.mount", "")
    assert status(host, "") == "fail"


def test_the_boot_may_open_an_encrypted_device_that_is_closed_now(host):
    host.write("/etc/crypttab", "vault UUID=here /etc/key\n")
    assert status(host, "/dev/mapper/vault /data ext4 defaults") == "warn"


def test_devices_that_cannot_be_seen_are_not_judged(host):
    assert status(host, "UUID=here /data ext4", HostError("only root can")) == "skip"
    host.paths("/proc/1/root/dev").mkdir(parents=True)
    assert status(host, "UUID=gone /data ext4 defaults") == "skip"


@pytest.mark.parametrize(("kind", "expected"), [("xfs", "fail"), ("ext4", "ok"), ("auto", "ok")])
async def test_findmnt_tells_the_type_on_the_disk(host, kind, expected):
    need("e2fsprogs")
    run("mkfs.ext2", disk := host.write("/disk.img", ""), "1M")
    host.write(str(disk), "")
    host.stand_in_for_systemd_run()
    host.write("/etc/fstab", fstab := f"{disk} /data {kind} loop 0 0\n")
    with mock.patch.object(os, "geteuid", return_value=0):
        assert status(host, fstab, await types_on_disk(host.paths)) == expected
