"""What systemd will run when it next starts the kubelet, which may not be what runs now."""

import contextlib
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.core.errors import HostError
from agent.core.layout import Layout
from agent.host.files import read_text, unreadable
from agent.host.kubelet.discovery import find_kubelet
from agent.host.paths import Paths
from agent.host.systemd.bus import PROPERTIES, Bus, Target
from agent.host.systemd.manager import MANAGER
from agent.system.processes import run_command

TIMEOUT = 30.0  # the kubelet is large, and may have to be read from disk
_USUAL_CONFIG = "/var/lib/kubelet/config.yaml"
_MAX_SCRIPT = 256 * 1024
_WORD = re.compile(r"[^\s`;&|()<>=]+")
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
    run_before: str = ""  # the commands and scripts that run on the way to its next start
    environment: dict[str, str] = field(default_factory=dict)
    pulls_in: tuple[str, ...] = ()  # the units that start with it, among them its slice


async def read_unit(bus: Bus, paths: Paths, name: str | None) -> KubeletUnit:
    if not name:
        raise HostError("the kubelet's unit was not found")
    unit = await unit_properties(bus, name)
    if unit["LoadState"] == "not-found":
        raise HostError(f"systemd has no {name}", "Set kubeletUnit.")
    variables = dict(item.split("=", 1) for item in unit.get("Environment", []))
    for pattern, _optional in unit.get("EnvironmentFiles", []):
        named = paths(pattern)  # a glob hides a PermissionError, so with no match read the name
        for file in sorted(named.parent.glob(named.name)) or [named]:
            variables |= assignments(read_text(file) or "")
    # Each ExecStart entry holds the program, its argv, and figures about its last run.
    words = [word for start in unit.get("ExecStart", []) for word in (start[0], *start[1][1:])]
    return KubeletUnit(
        name=name,
        argv=tuple(part for word in words for part in _expand(word, variables)),
        file_state=unit["UnitFileState"],
        stale=unit["NeedDaemonReload"],
        run_before="\n".join(_with_scripts(paths, argv) for argv in await _run_first(bus, unit)),
        environment=variables,
        pulls_in=_pulled_in(unit),
    )


async def unit_properties(bus: Bus, name: str) -> Any:
    [path] = await bus.call(MANAGER, "LoadUnit", "s", name)
    [unit] = await bus.call(Target(MANAGER.name, path, PROPERTIES), "GetAll", "s", "")
    return unit


def _pulled_in(unit: Any) -> tuple[str, ...]:
    return *unit.get("Wants", []), *unit.get("Requires", [])


async def _run_first(bus: Bus, unit: Any) -> list[list[str]]:
    """Return the unit's own commands, and those of the services that a boot starts before it."""
    commands = [*unit.get("ExecStopPost", []), *unit.get("ExecStartPre", [])]
    commands += [each for each in unit.get("ExecStart", []) if Path(each[0]).name != "kubelet"]
    for name in unit.get("After", []):
        if name.endswith(".service") and not name.startswith("systemd-"):
            other = await unit_properties(bus, name)
            if name in _pulled_in(unit) or other.get("WantedBy") or other.get("RequiredBy"):
                commands += [*other.get("ExecStartPre", []), *other.get("ExecStart", [])]
    return [argv for _program, argv, *_ in commands]


def _with_scripts(paths: Paths, argv: Sequence[str]) -> str:
    """Return a command, and the text of each script that it names, without the comments."""
    texts = [" ".join(argv)]
    for word in shell_words(texts[0]):
        with contextlib.suppress(OSError):
            # A file in /proc has no size, and reading one may wait for ever.
            if word.startswith("/") and (file := paths(word)).is_file() and file.stat().st_size:
                with file.open("rb") as stream:
                    head = stream.read(_MAX_SCRIPT)
                if head.startswith(b"#!") or word.endswith(".sh"):
                    texts.append(re.sub(r"(?m)^\s*#.*", "", head.decode(errors="replace")))
    return "\n".join(texts)


def shell_words(line: str) -> list[str]:
    return _WORD.findall(line.replace('"', "").replace("'", ""))


def assignments(text: str) -> dict[str, str]:
    """Read an EnvironmentFile."""
    found = _ASSIGNMENT.findall(text.replace("\\\n", ""))
    return {name: "".join(value).replace('\\"', '"').strip() for name, *value in found}


def _expand(word: str, variables: dict[str, str]) -> list[str]:
    """Expand as systemd does: $NAME alone is split into words, and ${NAME} is not."""
    if not (alone := re.fullmatch(r"\$(\w+)", word)):
        return [re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word)]
    try:
        return shlex.split(variables.get(alone[1], ""))
    except ValueError as error:
        raise HostError(f"the kubelet's {word} has an unclosed quote") from error


def command_line(paths: Paths, layout: Layout, unit: KubeletUnit | None) -> tuple[str, ...]:
    """Take the unit's command if it runs the kubelet, else the running one's, else kubeadm's."""
    if unit and unit.argv and Path(unit.argv[0]).name == "kubelet":
        return unit.argv
    if (layout.kubelet_unit or "").startswith("k3s"):
        raise HostError("the kubelet is built into k3s, and cannot be asked")
    if process := find_kubelet(paths):
        if process.name != "kubelet":
            raise HostError(f"the kubelet is built into {process.name}, and cannot be asked")
        folder = paths.proc / str(process.pid)
        program, *arguments = (read_text(folder / "cmdline") or "").split("\0")
        if not program.startswith("/"):
            # After an upgrade, the file of that name is the one that will run next.
            try:
                program = str((folder / "exe").readlink()).removesuffix(" (deleted)")
            except OSError as error:
                raise unreadable(error) from error
        return program, *filter(None, arguments)
    if not unit and os.path.lexists(paths(_USUAL_CONFIG)):
        return "/usr/bin/kubelet", f"--config={_USUAL_CONFIG}"
    raise HostError("no kubelet was found")


async def minor_version(program: Path) -> int:
    """Ask the installed kubelet for its minor version: 34 for 1.34."""
    said = (await run_command([str(program), "--version"], TIMEOUT)).output
    if not (version := re.search(r"\bv1\.(\d+)\.", said)):
        raise HostError(f"the kubelet's version is not known: {program} did not give it")
    return int(version[1])
