"""The files that set logind's InhibitDelayMaxSec, and our own among them."""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from agent.host.files import write_atomically
from agent.host.paths import Paths

# Drop-ins sort by name across all folders, and vendors' names often begin with a letter.
# Under /run, it goes with the boot and so cannot outlive the agent's removal.
OURS = "/run/systemd/logind.conf.d/zz-nodegrace.conf"
DEFAULT = 5.0

_FOLDERS = ("/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd")
_SETTING = re.compile(r"^[ \t]*InhibitDelayMaxSec[ \t]*=(.*)$", re.MULTILINE)
_SPAN = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)")
_UNITS = {
    unit: size
    for size, units in [
        (1e-6, "us usec"),
        (1e-3, "ms msec"),
        (1, "s sec second seconds"),
        (60, "m min minute minutes"),
        (3600, "h hr hour hours"),
        (86400, "d day days"),
        (604800, "w week weeks"),
    ]
    for unit in units.split()
}


@dataclass(frozen=True)
class Source:
    file: Path
    seconds: float


def sources(paths: Paths) -> list[Source]:
    """The files that set the limit, in the order that logind reads them: the last one wins."""
    folders = [paths(folder) for folder in _FOLDERS]
    main = [file for folder in folders if (file := folder / "logind.conf").exists()][-1:]
    drop_ins = {f.name: f for folder in folders for f in folder.glob("logind.conf.d/*.conf")}
    found = []
    for file in [*main, *(drop_ins[name] for name in sorted(drop_ins))]:
        try:
            spans = _SETTING.findall(file.read_text(errors="replace"))
        except OSError:
            continue
        found += [Source(file, value) for span in spans if (value := _seconds(span)) is not None]
    return found


def ask_for(paths: Paths, wanted: float) -> bool:
    """Raise the limit to `wanted`, and never lower it. True if logind has to reload."""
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
    parts = _SPAN.findall(span)
    if not parts or _SPAN.sub("", span).strip() or any(u and u not in _UNITS for _, u in parts):
        return None  # logind ignores it too
    return sum(float(number) * _UNITS.get(unit, 1) for number, unit in parts)
