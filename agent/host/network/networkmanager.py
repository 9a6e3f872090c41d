"""The connections that NetworkManager takes down as soon as a shutdown is announced."""

import re
from dataclasses import dataclass
from pathlib import Path

from agent.host.files import read_text
from agent.host.paths import Paths
from agent.host.systemd.bus import BUS_DAEMON, Bus, Target

NAME = "org.freedesktop.NetworkManager"
_YES, _DEFAULT = 1, -1
_FOLDERS = ("/usr/lib/NetworkManager", "/run/NetworkManager", "/etc/NetworkManager")
_SETTING = re.compile(r"^[ \t]*connection\.down-on-poweroff[ \t]*=[ \t]*(\S*)", re.MULTILINE)


@dataclass(frozen=True)
class Connection:
    name: str
    uuid: str
    default_from: Path | None  # the file that sets it as a default; None if the profile sets it


async def connections_down_on_poweroff(bus: Bus, paths: Paths) -> list[Connection] | None:
    """Return None if NetworkManager is not running."""
    # The bus is asked first, since any call to NetworkManager would start it.
    if not (await bus.call(BUS_DAEMON, "NameHasOwner", "s", NAME))[0]:
        return None
    default_from = _file_that_turns_it_on(paths)
    manager = Target(NAME, "/org/freedesktop/NetworkManager", NAME)
    found = []
    for active in await bus.get(manager, "ActiveConnections"):
        profile = await bus.get(Target(NAME, active, f"{NAME}.Connection.Active"), "Connection")
        [groups] = await bus.call(
            Target(NAME, profile, f"{NAME}.Settings.Connection"), "GetSettings"
        )
        own = groups["connection"]
        choice = own.get("down-on-poweroff", _DEFAULT)
        if choice == _YES or (choice == _DEFAULT and default_from):
            found.append(
                Connection(own["id"], own["uuid"], None if choice == _YES else default_from)
            )
    return found


def _file_that_turns_it_on(paths: Paths) -> Path | None:
    vendor, boot, own = folders = [paths(folder) for folder in _FOLDERS]
    # A drop-in hides its namesake in an earlier folder, and the last value read wins.
    visible = {file.name: file for folder in folders for file in folder.glob("conf.d/*.conf")}
    by_folder = {f: sorted(v for v in visible.values() if v.parent.parent == f) for f in folders}
    files = [*by_folder[vendor], *by_folder[boot], own / "NetworkManager.conf", *by_folder[own]]
    values = [(file, value) for file in files for value in _SETTING.findall(read_text(file) or "")]
    return values[-1][0] if values and values[-1][1] == str(_YES) else None
