"""The kernel's settings and modules as they are now, and as the next boot will leave them."""

import re
from collections.abc import Iterator

from agent.host.files import read_text
from agent.host.paths import Paths
from agent.host.systemd.config_files import AFTER_BOOT, config_files


def sysctl_now(paths: Paths, name: str) -> str | None:
    text = read_text(paths.proc / "sys" / name.replace(".", "/"))
    return None if text is None else text.strip()


def sysctls_at_boot(paths: Paths) -> dict[str, str]:
    """Return the sysctls that the kernel command line or a sysctl.d file sets."""
    words = (read_text(paths.proc / "cmdline") or "").split()
    given = dict(word.split("=", 1) for word in words if "=" in word)
    found = {key.removeprefix("sysctl."): given[key] for key in given if key.startswith("sysctl.")}
    found |= {"kernel.panic": given["panic"]} if "panic" in given else {}
    found |= {"kernel.panic_on_oops": "1"} if given.get("oops") == "panic" else {}
    for line in _lines(paths, "sysctl.d"):
        if setting := re.fullmatch(r"-?([\w./-]+)\s*=\s*(.*)", line):
            found[setting[1].replace("/", ".")] = setting[2]
    return found


def is_loaded(paths: Paths, module: str) -> bool:
    """A module that is built into the kernel does not count as loaded."""
    return f"\n{module} " in "\n" + (read_text(paths.proc / "modules") or "")


def loads_at_boot(paths: Paths, module: str) -> bool:
    return module in (line.replace("-", "_") for line in _lines(paths, "modules-load.d"))


def _lines(paths: Paths, folder: str) -> Iterator[str]:
    for file in config_files(paths, AFTER_BOOT, f"{folder}/*.conf"):
        yield from map(str.strip, (read_text(file) or "").splitlines())
