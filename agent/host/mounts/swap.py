"""The swap that is on now, and the swap that the next boot will turn on."""

import os

from agent.core.errors import HostError
from agent.host.files import read_text
from agent.host.mounts.table import unescape
from agent.host.paths import Paths


def active_swap(paths: Paths) -> list[str]:
    table = read_text(paths.proc / "swaps")  # absent if the kernel was built without swap
    if table is None and not paths.proc.is_dir():
        raise HostError(f"{paths.proc} is missing")
    rows = [line.split() for line in (table or "").splitlines()[1:]]
    return [unescape(row[0]) for row in rows if row]


def swap_at_boot(paths: Paths) -> list[str]:
    """Return the swap that /etc/fstab or an enabled unit turns on, unless it is masked."""
    units = paths("/etc/systemd/system")
    masked = {u.name for u in units.glob("*swap*") if os.path.realpath(u) == os.devnull}
    links = (*units.glob("*.wants/*.swap"), *units.glob("*.requires/*.swap"))
    enabled = sorted({u.name for u in links if masked.isdisjoint((u.name, u.parent.stem))})
    if any(name.endswith((".swap", "swap.target")) for name in masked):
        return enabled  # fstab's units are named by device, so a masked one is taken to be fstab's
    rows = (line.split() for line in (read_text(paths("/etc/fstab")) or "").splitlines())
    entries = [
        unescape(row[0])
        for row in rows
        if row[2:3] == ["swap"]
        and not row[0].startswith("#")
        and "noauto" not in "".join(row[3:4]).split(",")
    ]
    return [e for e in entries if not e.startswith("/") or os.path.lexists(paths(e))] + enabled
