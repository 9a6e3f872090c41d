"""The files that set logind's InhibitDelayMaxSec, and our own among them."""

import contextlib
import math
import re
from dataclasses import dataclass
from pathlib import Path

import durationpy

from agent.host.files import write_atomically
from agent.host.paths import Paths
from agent.host.systemd.config_files import CURRENT, config_files

# The last drop-in by name wins, and a vendor's name often begins with a letter, hence the zz.
# A boot empties /run, so the file cannot linger after the package has been removed.
OURS = "/run/systemd/logind.conf.d/zz-nodegrace.conf"
DEFAULT = 5.0

_SETTING = re.compile(r"^[ \t]*InhibitDelayMaxSec[ \t]*=(.*)$", re.MULTILINE)
# systemd also spells its units out, as in "1 minute 30sec". durationpy knows their first letters.
_UNIT = re.compile(r"([um]?s)(?:ec(?:onds?)?)?|(m)in(?:utes?)?|(h)(?:r|ours?)|(d)ays?|(w)eeks?")


@dataclass(frozen=True)
class Source:
    file: Path
    seconds: float


def sources(paths: Paths) -> list[Source]:
    """The files that set the limit, in the order that logind reads them: the last one wins."""
    found = []
    for file in config_files(paths, CURRENT, "systemd/logind.conf", "systemd/logind.conf.d/*.conf"):
        with contextlib.suppress(OSError):
            spans = _SETTING.findall(file.read_text(errors="replace"))
            found += [Source(file, time) for span in spans if (time := _seconds(span)) is not None]
    return found


def ask_for(paths: Paths, wanted: float) -> bool:
    """Raise the limit to `wanted` if other files set less. Return whether logind must reload."""
    ours = paths(OURS)
    found = sources(paths)
    others = [source.seconds for source in found if source.file != ours]
    current = [source.seconds for source in found if source.file == ours]
    needed = [math.ceil(wanted)] if (others[-1] if others else DEFAULT) < wanted else []
    if current == needed:
        return False
    if needed:
        text = f"# Written by nodegrace.\n[Login]\nInhibitDelayMaxSec={needed[0]}\n"
        write_atomically(ours, text.encode())
    else:
        ours.unlink(missing_ok=True)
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
