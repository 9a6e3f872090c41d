"""The swap that is on now, and the swap that the next boot will turn on."""

import os
from dataclasses import dataclass

from agent.core.errors import HostError
from agent.host.files import read_text
from agent.host.mounts.table import unescape
from agent.host.paths import Paths


@dataclass(frozen=True)
class Swap:
    active: tuple[str, ...] = ()
    at_boot: tuple[str, ...] = ()  # by /etc/fstab, or by an enabled unit


def read_swap(paths: Paths) -> Swap:
    table = read_text(paths.proc / "swaps")  # a kernel that cannot swap has none
    if table is None and not paths.proc.is_dir():
        raise HostError(f"{paths.proc} is missing")
    rows = [line.split() for line in (table or "").splitlines()[1:]]
    return Swap(tuple(unescape(row[0]) for row in rows if row), _at_boot(paths))


def _at_boot(paths: Paths) -> tuple[str, ...]:
    # Masking is the other usual way to turn swap off for good.
    units = paths("/etc/systemd/system")
    masked = {u.name for u in units.glob("*swap*") if os.path.realpath(u) == os.devnull}
    links = (*units.glob("*.wants/*.swap"), *units.glob("*.requires/*.swap"))
    enabled = sorted({u.name for u in links if masked.isdisjoint((u.name, u.parent.stem))})
    if any(name.endswith((".swap", "swap.target")) for name in masked):
        return tuple(enabled)
    rows = (line.split() for line in (read_text(paths("/etc/fstab")) or "").splitlines())
    entries = [
        unescape(row[0])
        for row in rows
        if row[2:3] == ["swap"]
        and not row[0].startswith("#")
        and "noauto" not in "".join(row[3:4]).split(",")
    ]
    return *(e for e in entries if not e.startswith("/") or os.path.lexists(paths(e))), *enabled
