"""What systemd will run when it next starts the kubelet, which may not be what runs now."""

import re
import shlex
from dataclasses import dataclass

from agent.core.errors import HostError
from agent.host.bus import PROPERTIES, Bus, Target
from agent.host.paths import Paths
from agent.host.reading import read_text
from agent.host.systemd import MANAGER

# A line of an EnvironmentFile. Quoted or not, the value may hold spaces.
_ASSIGNMENT = re.compile(
    r"""^[ \t]*(\w+)[ \t]*=[ \t]*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|(.*))""", re.MULTILINE
)


@dataclass(frozen=True)
class KubeletUnit:
    name: str
    argv: tuple[str, ...]
    file_state: str  # enabled, disabled, masked...
    stale: bool  # its files changed after systemd read them
    turns_swap_off: bool


async def read_unit(bus: Bus, paths: Paths, name: str | None) -> KubeletUnit:
    if not name:
        raise HostError("the kubelet's unit was not found")
    [path] = await bus.call(MANAGER, "LoadUnit", "s", name)
    [unit] = await bus.call(Target(MANAGER.name, path, PROPERTIES), "GetAll", "s", "")
    if unit["LoadState"] == "not-found":
        raise HostError(f"systemd has no {name}", "Set kubeletUnit.")
    variables = dict(item.split("=", 1) for item in unit.get("Environment", []))
    for pattern, _optional in unit.get("EnvironmentFiles", []):
        named = paths(pattern)  # a glob would pass over a closed folder in silence
        for file in sorted(named.parent.glob(named.name)) or [named]:
            variables |= _assignments(read_text(file) or "")
    # Each command is its program, its words, and figures about its last run.
    words = [word for start in unit.get("ExecStart", []) for word in (start[0], *start[1][1:])]
    return KubeletUnit(
        name=name,
        argv=tuple(part for word in words for part in _expand(word, variables)),
        file_state=unit["UnitFileState"],
        stale=unit["NeedDaemonReload"],
        turns_swap_off=any("swapoff" in " ".join(c[1]) for c in unit.get("ExecStartPre", [])),
    )


def _assignments(text: str) -> dict[str, str]:
    found = _ASSIGNMENT.findall(text.replace("\\\n", ""))
    return {name: "".join(value).replace('\\"', '"').strip() for name, *value in found}


def _expand(word: str, variables: dict[str, str]) -> list[str]:
    """$NAME on its own gives any number of words. ${NAME} stays within its word."""
    if not (alone := re.fullmatch(r"\$(\w+)", word)):
        return [re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word)]
    try:
        return shlex.split(variables.get(alone[1], ""))
    except ValueError as error:
        raise HostError(f"the kubelet's {word} has an unclosed quote") from error
