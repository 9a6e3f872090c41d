"""What runs on the way to the kubelet's next start, and may mend the host first."""

import fnmatch
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from agent.host.files import read_text
from agent.host.kubelet.command_line import shell_words
from agent.host.paths import Paths
from agent.host.systemd.config_files import AFTER_BOOT, config_files

_SETS_A_VARIABLE = re.compile(r"\w=|\bfor \w+ in ")
_REMOVER = re.compile(r"\b(rm|unlink|mv)\s|\s-delete\b")


def is_removed_first(paths: Paths, commands: str, file: Path) -> bool:
    """Whether those commands, or systemd-tmpfiles, remove a checkpoint."""
    rules = (read_text(each) or "" for each in config_files(paths, AFTER_BOOT, "tmpfiles.d/*.conf"))
    patterns = re.findall(r"(?m)^[rR]!?\s+(\S+)", "\n".join(rules))
    for line in commands.replace("\\\n", " ").splitlines() if _REMOVER.search(commands) else ():
        # A script may keep the name in a variable, so the name and `rm` need not share a line.
        if _REMOVER.search(line) or _SETS_A_VARIABLE.search(line):
            patterns += shell_words(line)
    folder = f"/{file.parent.relative_to(paths.root)}"
    return any(_names(each, folder, file.name) for each in _alternatives(patterns))


def _alternatives(patterns: Iterable[str]) -> Iterable[str]:
    for pattern in patterns:
        if braces := re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", pattern):
            yield from (braces[1] + each + braces[3] for each in braces[2].split(","))
        else:
            yield pattern


def _names(pattern: str, folder: str, name: str) -> bool:
    where, what = posixpath.split(pattern)
    if not fnmatch.fnmatchcase(name, re.sub(r"\$\{?\w+\}?", "*", what)):
        return False
    # With the folder in a variable, a bare * could be any folder's files.
    is_vague = not where or "$" in where
    return "state" in what if is_vague else posixpath.normpath(where) == folder


def is_named_at_boot(paths: Paths, cgroup: str) -> bool:
    """Whether an enabled unit is that slice or lies in it, or cgconfig makes that cgroup."""
    name = posixpath.basename(cgroup)
    inside = re.compile(rf"{re.escape(name.removesuffix('.slice'))}(-\S+)?\.slice")
    for link in paths("/etc/systemd/system").glob("*.[wr]*s/*"):  # .wants and .requires
        files = config_files(paths, AFTER_BOOT, f"systemd/system/{link.name}")
        files += config_files(paths, AFTER_BOOT, f"systemd/system/{link.name}.d/*.conf")
        text = "\n".join(read_text(file) or "" for file in files)
        lines = re.findall(r"(?m)^(?:Slice|Wants|Requires)\s*=(.*)", text)
        if name.endswith(".slice") and any(
            map(inside.fullmatch, [link.name, *" ".join(lines).split()])
        ):
            return True
    files = [paths("/etc/cgconfig.conf"), *paths("/etc/cgconfig.d").glob("*")]
    return any(f"group {cgroup.lstrip('/')}" in (read_text(file) or "") for file in files)
