"""The mount table, with each line's fields counted as the kubelet counts them."""

import re
from dataclasses import dataclass
from pathlib import Path

from agent.core.errors import InputError

MAX_BYTES = 32 * 1024 * 1024

# The kernel escapes plain spaces in these three, so they can be found in an odd line too.
_START = re.compile(r"[^ ]* (/[^ ]*) ([^ ]+) ")
# Go splits at any Unicode space. Python counts four control characters among them.
_FIELD = re.compile(r"[\S\x1c-\x1f]+")
_ESCAPE = re.compile(r"\\([0-7]{3})")


@dataclass(frozen=True)
class MountLine:
    """It holds no options, which may include a password."""

    number: int
    fields: int
    point: str = ""
    kind: str = ""


def read_mounts(file: Path) -> list[MountLine]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    lines = enumerate(data.decode(errors="replace").split("\n"), 1)
    table = [_parse(number, line) for number, line in lines if line]
    if len(data) > MAX_BYTES or not any(line.point for line in table):
        raise InputError(f"{file} is not a mount table", "Give a copy of /proc/mounts.")
    return table


def unescape(field: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), field)


def _parse(number: int, line: str) -> MountLine:
    start = _START.match(line)
    return MountLine(
        number, len(_FIELD.findall(line)), *map(unescape, start.groups() if start else ())
    )
