"""The mounts that a boot makes, and what systemd does when one of them fails."""

import os
import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from agent.core.errors import HostError, NeedsRootError
from agent.host.files import read_text
from agent.host.mounts.table import unescape
from agent.host.paths import Paths
from agent.host.systemd.transient import run_as_unit

FSTAB = "/etc/fstab"
TIMEOUT = 10
_UNITS = "/etc/systemd/system"
_REMOTE = re.compile(
    r"(fuse\.)?(afs|ceph|cifs|davfs|gfs2?|glusterfs|lustre|ncp(fs)?|nfs4?|ocfs2|pvfs2|smb3|smbfs"
    r"|sshfs)"
)
_OPTIONAL = {"noauto", "nofail", "x-systemd.automount", "x-systemd.wanted-by"}
_MISMATCH = re.compile(r"(?m)^(/.*)\n(?: .*\n)*? .* does not match with on-disk (\S+)")


@dataclass(frozen=True)
class BootMount:
    source: str
    point: str
    kind: str
    options: frozenset[str]  # without their values
    origin: str  # the file that has it

    @property
    def is_optional(self) -> bool:
        return bool(self.options & (_OPTIONAL | {"x-systemd.required-by"}))

    @property
    def is_remote(self) -> bool:
        return "_netdev" in self.options or bool(_REMOTE.fullmatch(self.kind))


def read_fstab(paths: Paths) -> list[BootMount] | None:
    if (text := read_text(paths(FSTAB))) is None:
        return None
    rows = ([unescape(field) for field in line.split()] for line in text.splitlines())
    return [_mount(FSTAB, *row[:4]) for row in rows if row[1:] and not row[0].startswith("#")]


def _mount(origin: str, source: str, point: str, kind: str = "", options: str = "") -> BootMount:
    names = [each.partition("=")[0] for each in options.split(",")]
    # Of two opposite options, the later one counts.
    for no, yes in (("noauto", "auto"), ("nofail", "fail")):
        if [name for name in names if name in (no, yes)][-1:] == [yes]:
            names = [name for name in names if name != no]
    return BootMount(source, os.path.normpath(point), kind, frozenset(names), origin)


def awaited_mounts(paths: Paths) -> list[BootMount]:
    """Return what the boot waits for, from /etc/fstab and from the units that it requires."""
    units, fstab = _required_units(paths), read_fstab(paths)
    if fstab is None and not units:
        raise HostError(f"there is no {FSTAB}")
    mounts = units + [
        mount
        for mount in fstab or []
        # A unit in /etc, or a mask, takes the place of the line.
        if mount.kind == "swap"
        or (mount.point.startswith("/") and not os.path.lexists(paths(_unit_file(mount.point))))
    ]
    # A mount requires those above it, whatever their options.
    required = [PurePosixPath(mount.point) for mount in mounts if not mount.is_optional]
    above = {str(parent) for point in required for parent in point.parents} - {"/"}
    return [mount for mount in mounts if not mount.is_optional or mount.point in above]


def _unit_file(point: str) -> str:
    escaped = re.sub(r"[^\w:./]", lambda match: f"\\x{ord(match[0]):02x}", point.strip("/"))
    return f"{_UNITS}/{escaped.replace('/', '-') or '-'}.mount"


def _required_units(paths: Paths) -> list[BootMount]:
    mounts = []
    for link in sorted(paths(_UNITS).glob("local-fs.target.requires/*.mount")):
        text = read_text(paths(file := f"{_UNITS}/{link.name}")) or ""
        keys = dict(re.findall(r"(?m)^(What|Where|Type)\s*=\s*(.*\S)", text))
        if keys.keys() >= {"What", "Where"}:
            mounts.append(_mount(file, keys["What"], keys["Where"], keys.get("Type", "")))
    return mounts


async def types_on_disk(paths: Paths) -> dict[str, str]:
    """Return, by mount point, each file system that is not of the type that /etc/fstab gives.

    The other errors of `findmnt --verify` are not systemd's: it objects to `nofail` lines, and to
    mount points that systemd would create.
    """
    if os.geteuid():
        raise NeedsRootError("only root can read the disks", "Run this as root.")
    # It runs as a unit of its own, since the agent's unit may open no disk.
    argv = ["findmnt", "--verify", f"--tab-file={paths(FSTAB)}"]
    done = await run_as_unit(paths, argv, TIMEOUT, {"LC_ALL": "C", "BLKID_FILE": "/dev/null"})
    if not re.search(rb"Success|parse errors?,", done.stdout + done.stderr):
        raise HostError(f"findmnt --verify did not finish: {done.output or 'it said nothing'}")
    found = _MISMATCH.findall(done.stdout.decode(errors="replace"))
    return {os.path.normpath(point): kind for point, kind in found}
