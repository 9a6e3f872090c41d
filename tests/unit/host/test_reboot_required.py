import re
import time
import zoneinfo
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.host.reboot_required import is_flagged, is_required

PROJECT = Path(__file__).parents[3]
RUNNING, NEWER = "6.1.0-9-amd64", "6.1.0-10-amd64"
HOOK = {"/etc/kernel/postinst.d/unattended-upgrades": "touch /var/run/reboot-required\n"}


def host(root, files=(), kernels=(RUNNING,)):
    files = {"/proc/sys/kernel/osrelease": RUNNING, **dict(files)}
    for name, text in (files | {f"/boot/vmlinuz-{each}": "" for each in kernels}).items():
        Paths(root)(name).parent.mkdir(parents=True, exist_ok=True)
        Paths(root)(name).write_text(text)
    return Paths(root)


@pytest.mark.parametrize(
    ("files", "required"),
    [
        (HOOK, False),
        (HOOK | {"/run/reboot-required": ""}, True),
        ({"/usr/bin/zypper": ""}, False),
        ({"/run/reboot-needed": ""}, True),
    ],
)
async def test_a_flag_counts_and_so_does_its_absence_if_something_would_set_it(
    tmp_path, files, required
):
    paths = host(tmp_path, files)
    assert is_flagged(paths) == await is_required(paths) == required


@pytest.mark.parametrize("files", [{}, {"/etc/kernel/postinst.d/zz-update-grub": "update-grub"}])
async def test_with_nothing_that_sets_a_flag_it_cannot_tell(tmp_path, files):
    with pytest.raises(HostError, match="cannot tell"):
        await is_required(host(tmp_path, files))


async def test_a_newer_kernel_needs_no_flag_unless_a_boot_has_passed_it_over(tmp_path, monkeypatch):
    paths = host(tmp_path, HOOK, (RUNNING, NEWER))
    assert (is_flagged(paths), await is_required(paths)) == (True, True)
    monkeypatch.setattr("agent.host.reboot_required.booted_at", lambda: time.time() + 1)
    assert (is_flagged(paths), await is_required(paths)) == (False, False)


def test_the_docs_say_that_helsinki_skips_the_timers_hour_once_a_year():
    [hour] = re.findall(
        r"OnCalendar=\S+ (\d+):00", (PROJECT / "systemd/nodegrace-reboot.timer").read_text()
    )
    zone, first = zoneinfo.ZoneInfo("Europe/Helsinki"), datetime(2026, 1, 1, tzinfo=UTC)
    hours = [(first + timedelta(hours=n)).astimezone(zone) for n in range(365 * 24)]
    skips = len({each.date() for each in hours if each.hour == int(hour)}) < 365
    assert skips == ("Helsinki" in (PROJECT / "docs/reboots.md").read_text())
