"""The mount table, split as the kubelet splits it."""

import re
from dataclasses import dataclass
from pathlib import Path

from agent.core.errors import InputError

MAX_BYTES = 32 * 1024 * 1024
# Go's strings.Fields. Python's split() would also break at the four separators from 0x1c.
_FIELD = re.compile(r"[\S\x1c-\x1f]+")


@dataclass(frozen=True)
class MountLine:
    number: int
    fields: list[str]


def read_mounts(file: Path) -> list[MountLine]:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    lines = enumerate(data.decode(errors="replace").split("\n"), 1)
    table = [MountLine(number, _FIELD.findall(line)) for number, line in lines if line]
    if len(data) > MAX_BYTES or not any(len(line.fields) == 6 for line in table):
        raise InputError(f"{file} is not a mount table", "Give a copy of /proc/mounts.")
    return table
