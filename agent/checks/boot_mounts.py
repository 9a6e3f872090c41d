"""Will the mounts that the boot waits for be there?"""

import os
import re
from pathlib import Path

from agent.checks.boot import NO_BOOT
from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, fail, known, ok, skip, warn, worst
from agent.core.text import count
from agent.host.boot.fstab import BootMount, awaited_mounts
from agent.host.boot.kernels import NextKernel, running_options
from agent.host.boot.view import device_path, is_absent
from agent.host.files import read_text
from agent.host.mounts.table import read_mountinfo
from agent.host.paths import Paths

# The types that no other type's driver can mount. ext4's driver mounts ext2 and ext3 too.
_FAMILY = re.compile(r"ext(?=[234]$)|xfs$|btrfs$|vfat$|swap$|LVM2_member$|crypto_LUKS$")
_IN_A_FILE = re.compile(r"ext[234]|xfs|btrfs|vfat|iso9660|squashfs|erofs|swap")


def boot_mounts(facts: Facts) -> Verdict:
    mounts = awaited_mounts(facts.paths)
    mounted = {mount.point for mount in read_mountinfo(facts.paths.proc)}
    if found := worst([each for mount in mounts if (each := _fault(facts, mount, mounted))]):
        return found
    if mounts:
        known(facts.types_on_disk)
    return ok(f"the boot waits for {count(len(mounts), 'mount')}, and none is missing")


def _fault(facts: Facts, mount: BootMount, mounted: set[str]) -> Verdict | None:
    what = "swap" if mount.kind == "swap" else mount.point
    mend = f"In {mount.origin}, correct the entry for {what}"
    mend += "." if what == "/" else ", remove it, or give it nofail."
    # systemd creates a bind mount's source. The root is mounted again by its tag alone.
    is_device = device_path(mount.source).startswith("/dev/")
    is_file = mount.source.startswith("/") and bool(_IN_A_FILE.fullmatch(mount.kind))
    is_needed = (is_device or is_file) and not mount.options & {"bind", "rbind"}
    if is_needed and (mount.point != "/" or not mount.source.startswith("/")):
        if (absent := is_absent(facts.paths, mount.source)) is None:
            return skip(f"whether {mount.source} is there cannot be seen")
        if absent:
            message = f"{what} needs {mount.source}, which is not there"
            harm = "the root will stay read-only" if what == "/" else NO_BOOT
            is_fatal = _stops_the_boot(facts, mount)
            return fail(f"{harm}: {message}", mend) if is_fatal else warn(message, mend)
    on_disk = facts.types_on_disk.get(what, "") if isinstance(facts.types_on_disk, dict) else ""
    families = [_FAMILY.match(kind) for kind in (mount.kind, on_disk)]
    if families[0] and families[1] and families[0][0] != families[1][0]:
        message = f"{what} is listed as {mount.kind}, but {mount.source} holds {on_disk}"
        is_fatal = what != "/" and _stops_the_boot(facts, mount)
        return fail(f"{NO_BOOT}: {message}", mend) if is_fatal else warn(message, mend)
    if mount.kind != "swap" and not _is_mounted(facts.paths, mount.point, mounted):
        return warn(f"{what} is not mounted now, so it is untried", "Try it: mount -a", mend)
    return None


def _is_mounted(paths: Paths, point: str, mounted: set[str]) -> bool:
    # A link is followed only if need be, since a look at a dead network mount would hang.
    return point in mounted or Path(os.path.realpath(paths(point))) in map(paths, mounted)


def _stops_the_boot(facts: Facts, mount: BootMount) -> bool:
    """The boot goes on without swap or a remote mount. Another unit may yet make a device."""
    if mount.kind == "swap" or mount.is_remote or "x-systemd.requires" in mount.options:
        return False
    kernel = facts.kernel
    options = (
        kernel.entry.options if isinstance(kernel, NextKernel) else running_options(facts.paths)
    )
    if mount.point == "/":
        return "rw" not in options  # it would stay read-only
    encrypted = re.findall(r"(?m)^\s*([^#\s]+)", read_text(facts.paths("/etc/crypttab")) or "")
    return "fstab=no" not in options and mount.source.removeprefix("/dev/mapper/") not in encrypted
