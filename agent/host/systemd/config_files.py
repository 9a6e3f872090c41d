"""Find configuration files by systemd's rules of precedence."""

from collections.abc import Sequence
from pathlib import Path

from agent.host.paths import Paths

# A later folder wins over an earlier one.
CURRENT = ("/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc")
AFTER_BOOT = tuple(folder for folder in CURRENT if folder != "/run")


def config_files(paths: Paths, folders: Sequence[str], *patterns: str) -> list[Path]:
    """Return the files in the order in which they apply. Each hides its earlier namesakes."""
    found = []
    for pattern in patterns:
        by_name = {file.name: file for folder in folders for file in paths(folder).glob(pattern)}
        found += [by_name[name] for name in sorted(by_name)]
    return found
