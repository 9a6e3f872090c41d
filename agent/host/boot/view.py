"""The host's devices and modules, which the agent's own unit hides from it."""

import os

from agent.host.paths import Paths

_TAGS = ("UUID", "LABEL", "PARTUUID", "PARTLABEL")


def as_init_sees(paths: Paths) -> Paths:
    """Only root may look through PID 1. Other users are not in the agent's unit."""
    root = paths.proc / "1/root"
    return Paths(root) if os.path.isdir(root) else paths  # noqa: PTH112


def device_path(source: str) -> str:
    """Turn a tag such as UUID=x into the link that udev makes for it, and that systemd awaits."""
    tag, equals, value = source.partition("=")
    if not (equals and tag in _TAGS):
        return source
    characters = value.strip("\"'")
    kept = (
        c if c.isalnum() or c in "#+-.:=@_" or c > "~" else f"\\x{ord(c):02x}" for c in characters
    )
    return f"/dev/disk/by-{tag.lower()}/{''.join(kept)}"


def is_absent(paths: Paths, source: str) -> bool | None:
    """Whether a device or a file is missing. None means that udev does not list the devices."""
    host, path = as_init_sees(paths), device_path(source)
    if path.startswith("/dev/") and not os.path.lexists(host("/dev/disk")):
        return None
    try:
        host(path).lstat()
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        return None
    return False
