"""Whether an update is waiting for a reboot."""

import contextlib

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.system.processes import on_host, run_command

_FLAGS = ("/run/reboot-required", "/var/run/reboot-required", "/run/nodegrace/reboot-required")
_TIMEOUT = 120.0


def is_flagged(paths: Paths) -> bool:
    """Look for Debian's flag file, or ours, which saves a slow answer of `needs-restarting`."""
    return any(paths(name).exists() for name in _FLAGS)


async def is_required(paths: Paths) -> bool:
    if is_flagged(paths):
        return True
    program = paths("/usr/bin/needs-restarting")
    if not program.exists():
        if paths("/etc/redhat-release").exists():
            raise HostError("cannot tell whether a reboot is required", "Install dnf-utils.")
        return False
    done = await run_command(on_host(paths.proc, [str(program), "-r"]), _TIMEOUT)
    # It exits 1 both for "required" and for a failure of dnf's.
    if done.status not in (0, 1) or (done.status and b"Error" in done.stderr):
        raise HostError(f"needs-restarting failed: {done.output}")
    if done.status:
        with contextlib.suppress(OSError):  # only the metric depends on it
            paths(_FLAGS[-1]).touch()
    return bool(done.status)
