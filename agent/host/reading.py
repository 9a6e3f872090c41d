"""Read a file of the host's that may be absent, or closed to all but root."""

from pathlib import Path

from agent.core.errors import HostError, NeedsRootError


def read_text(file: Path) -> str | None:
    """None if there is no such file."""
    try:
        return file.read_text(errors="replace")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise unreadable(error) from error


def unreadable(error: OSError) -> HostError | NeedsRootError:
    if isinstance(error, PermissionError):
        return NeedsRootError(f"cannot read {error.filename}", "Run this as root.")
    return HostError(f"cannot read {error.filename}: {error.strerror}")
