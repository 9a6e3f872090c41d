"""Find the kubelet's command line, and learn what its program can tell."""

import mmap
import os
import re
from collections.abc import Iterable
from pathlib import Path

from agent.core.errors import HostError
from agent.core.layout import Layout
from agent.host.commands import run_command
from agent.host.discovery import find_kubelet
from agent.host.kubelet_unit import KubeletUnit
from agent.host.paths import Paths
from agent.host.reading import read_text, unreadable

TIMEOUT = 30.0  # a large program, perhaps on a cold disk
_USUAL_CONFIG = "/var/lib/kubelet/config.yaml"


def command_line(paths: Paths, layout: Layout, unit: KubeletUnit | None) -> tuple[str, ...]:
    """The unit's if it runs the kubelet itself, else the running kubelet's, else kubeadm's."""
    if unit and unit.argv and Path(unit.argv[0]).name == "kubelet":
        return unit.argv
    if (layout.kubelet_unit or "").startswith("k3s"):
        raise HostError("k3s makes its kubelet's configuration anew at each start")
    if process := find_kubelet(paths):
        folder = paths.proc / str(process.pid)
        program, *arguments = (read_text(folder / "cmdline") or "").split("\0")
        if not program.startswith("/"):
            # After an upgrade, the file of that name is the one that will run next.
            program = _link(folder / "exe").removesuffix(" (deleted)")
        return program, *arguments
    if not unit and os.path.lexists(paths(_USUAL_CONFIG)):
        return "/usr/bin/kubelet", f"--config={_USUAL_CONFIG}"
    raise HostError("no kubelet was found")


async def minor_version(program: Path) -> int:
    """34 for 1.34."""
    try:
        said = (await run_command([str(program), "--version"], TIMEOUT)).output
    except HostError as error:
        raise HostError(f"the kubelet's version is not known: {error.message}") from error
    if not (version := re.search(r"\bv1\.(\d+)\.", said)):
        raise HostError(f"the kubelet's version is not known: {program} did not give it")
    return int(version[1])


def unknown_gates(program: Path, names: Iterable[str]) -> list[str]:
    """Gates that the program does not even mention. It has no command that lists them all."""
    try:
        with program.open("rb") as f, mmap.mmap(f.fileno(), 0, access=mmap.ACCESS_READ) as code:
            if code.find(b"unrecognized feature gate") >= 0:  # or it is only a wrapper
                return [name for name in names if code.find(name.encode(errors="replace")) < 0]
    except OSError as error:
        raise unreadable(error) from error
    except ValueError:  # the file is empty
        pass
    raise HostError(f"{program} does not show which feature gates it knows")


def _link(link: Path) -> str:
    try:
        return str(link.readlink())
    except OSError as error:
        raise unreadable(error) from error
