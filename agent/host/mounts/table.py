"""The kernel's mount table, as /proc/mounts or as mountinfo."""

import asyncio
import math
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from agent.core.errors import HostError, InputError
from agent.host.files import read_text

MAX_BYTES = 32 * 1024 * 1024
MIN_INTERVAL = 0.1  # seconds between two readings of the host's table
MAX_AGE = 2.0  # seconds for which a reading may be reused

# The kernel escapes spaces in the captured fields, so they match even if the options have spaces.
_MOUNTS = re.compile(r"[^ ]* (?P<point>/[^ ]*) (?P<kind>[^ ]+) ")
_MOUNTINFO = re.compile(
    r"\d+ \d+ (?P<device>[^ ]+) (?P<source>[^ ]+) (?P<point>[^ ]+) .*?- (?P<kind>[^ ]+) "
)
# The kubelet splits at Unicode spaces. Python's \s also has four control codes, which Go's lacks.
_FIELD = re.compile(r"[\S\x1c-\x1f]+")
_ESCAPE = re.compile(r"\\([0-7]{3})")


class Mount(NamedTuple):
    """One line of the table, without its options, which may include a password."""

    number: int
    fields: int  # as the kubelet counts them
    point: str = ""
    kind: str = ""
    device: str = ""  # only mountinfo has these two
    source: str = ""  # the folder of the device that is mounted

    def contains(self, other: "Mount") -> bool:
        """Whether the other's files can be seen through this mount."""
        inside = f"{other.source}/".startswith(f"{self.source.rstrip('/')}/")
        return self.device == other.device and inside


def parse_table(text: str, layout: re.Pattern[str]) -> list[Mount]:
    mounts = []
    for number, line in enumerate(text.split("\n"), 1):
        if line:
            named = match.groupdict() if (match := layout.match(line)) else {}
            texts = {name: unescape(field) for name, field in named.items()}
            mounts.append(Mount(number, len(_FIELD.findall(line)), **texts))
    return mounts


def unescape(field: str) -> str:
    return _ESCAPE.sub(lambda match: chr(int(match[1], 8)), field) if "\\" in field else field


def read_mounts(file: Path) -> list[Mount]:
    """Read /proc/mounts, or a copy of it that the user names."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
    table = parse_table(data.decode(errors="replace"), _MOUNTS) if len(data) <= MAX_BYTES else []
    if not any(line.point for line in table):
        raise InputError(f"{file} is not a mount table", "Give a copy of /proc/mounts.")
    return table


def read_mountinfo(proc: Path) -> list[Mount]:
    """Read the host's own table: the agent's unit has another."""
    return parse_table(read_text(proc / "1/mountinfo") or "", _MOUNTINFO)


class Snapshot:
    """The host's mounts at one moment, indexed so that a lookup for one pod is quick."""

    def __init__(self, mountinfo: Path, pods_folder: str) -> None:
        self.mounts = parse_table(os.fsdecode(mountinfo.read_bytes()), _MOUNTINFO)
        self.by_pod: dict[str, list[Mount]] = defaultdict(list)
        self.by_device: dict[str, list[Mount]] = defaultdict(list)
        for mount in self.mounts:
            self.by_device[mount.device].append(mount)
            if mount.point.startswith(pods_folder):
                self.by_pod[mount.point.removeprefix(pods_folder).partition("/")[0]].append(mount)


class HostMounts:
    """Caches the mount table, which can be long, and which every stopping pod asks for."""

    def __init__(self, proc: Path, kubelet_root: str) -> None:
        self._arguments = proc / "1/mountinfo", f"{kubelet_root}/pods/"
        self._reading = asyncio.Lock()
        self._last: Snapshot | None = None
        self._began_at = self._ended_at = self._expires_at = -math.inf

    def forget(self) -> None:
        self._last = None

    async def read(self, *, since: float | None = None) -> Snapshot:
        """Return a recent reading or, with `since`, one that began after that moment."""
        now = asyncio.get_running_loop().time
        asked_at = now()
        async with self._reading:
            recent = asked_at < self._expires_at if since is None else self._began_at > since
            if self._last and recent:
                return self._last
            await asyncio.sleep(self._ended_at + MIN_INTERVAL - now() if self._last else 0)
            began_at = now()
            try:
                self._last = await asyncio.to_thread(Snapshot, *self._arguments)
            except OSError as error:
                raise HostError(f"cannot read the mount table: {error.strerror}") from error
            self._began_at, self._ended_at = began_at, now()
            # A slow reading is reused for longer, so that polling leaves the CPU to the kubelet.
            self._expires_at = now() + min(MAX_AGE, max(MIN_INTERVAL, 15 * (now() - began_at)))
            return self._last
