"""The files that set logind's InhibitDelayMaxSec, and our own among them."""

import contextlib
import math
import os
import re
from pathlib import Path

import durationpy

from agent.host.files import write_atomically
from agent.host.paths import Paths
from agent.host.systemd.config_files import CURRENT, config_files

# The last drop-in by name wins, and a vendor's name often begins with a letter, hence the zz.
# A boot empties /run, so the file cannot linger after the package has been removed.
OURS = "/run/systemd/logind.conf.d/zz-nodegrace.conf"
DEFAULT = 5.0

_LABEL = "security.selinux"
_SETTING = re.compile(r"^[ \t]*InhibitDelayMaxSec[ \t]*=(.*)$", re.MULTILINE)
# systemd also spells its units out, as in "1 minute 30sec". durationpy knows their first letters.
_UNIT = re.compile(r"([um]?s)(?:ec(?:onds?)?)?|(m)in(?:utes?)?|(h)(?:r|ours?)|(d)ays?|(w)eeks?")


def on_disk(paths: Paths, *, but_for: Path | None = None) -> tuple[float, Path | None]:
    """The limit that logind would read now, and the file that sets it. The last one wins."""
    found: tuple[float, Path | None] = DEFAULT, None
    for file in config_files(paths, CURRENT, "systemd/logind.conf", "systemd/logind.conf.d/*.conf"):
        with contextlib.suppress(OSError):
            for span in _SETTING.findall(file.read_text(errors="replace")):
                if file != but_for and (time := _seconds(span)) is not None:
                    found = time, file
    return found


def ask_for(paths: Paths, wanted: float) -> bool:
    """Raise the limit to `wanted` if other files set less. Return whether logind must reload."""
    ours = paths(OURS)
    text = f"# Written by nodegrace.\n[Login]\nInhibitDelayMaxSec={math.ceil(wanted)}\n".encode()
    needed = text if on_disk(paths, but_for=ours)[0] < wanted else None
    if (ours.read_bytes() if ours.exists() else None) == needed:
        return False
    if needed:
        write_atomically(ours, needed)
        # SELinux lets logind read a file of /etc, and not one of /run. Other hosts have no label.
        with contextlib.suppress(OSError):
            os.setxattr(ours, _LABEL, os.getxattr(paths("/etc"), _LABEL))
    else:
        ours.unlink()
    return True


def _seconds(span: str) -> float | None:
    if span.strip() == "infinity":
        return math.inf
    with_units = re.sub(r"(?<=\d)\s*$|(?<=\d)\s+(?=\d)", "s", span)  # the default unit
    short = _UNIT.sub(r"\1\2\3\4\5", "".join(with_units.split()))
    try:
        return float(durationpy.from_str(short).total_seconds())
    except ValueError:
        return None  # logind also ignores a time span that it cannot parse
