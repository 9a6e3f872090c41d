"""Whether an update is waiting for a reboot."""

import contextlib

from agent.core.errors import HostError, NodegraceError
from agent.host.paths import Paths
from agent.system.processes import on_host, run_command
from agent.system.waiting import booted_at

# Debian's, SUSE's, and ours, which saves a slow answer of `needs-restarting`.
_FLAGS = ("/run/reboot-required", "/var/run/reboot-required", "/run/reboot-needed")
_OUR_FLAG = "/run/nodegrace/reboot-required"
_HOOKS = ("/etc/kernel/postinst.d", "/etc/apt/apt.conf.d")
_TIMEOUT = 120.0


def is_flagged(paths: Paths) -> bool:
    """This is quick. It knows of a newer kernel only if /boot has changed in this boot."""
    if any(paths(name).exists() for name in (*_FLAGS, _OUR_FLAG)):
        return True
    with contextlib.suppress(OSError):
        return paths("/boot").stat().st_mtime > booted_at() and _has_newer_kernel(paths)
    return False


async def is_required(paths: Paths) -> bool:
    """Raises HostError if nothing on this host would tell."""
    if is_flagged(paths) or _has_newer_kernel(paths):
        return True
    if not (program := paths("/usr/bin/needs-restarting")).exists():
        if _sets_a_flag(paths):
            return False
        helps = "dnf-utils" if paths("/etc/redhat-release").exists() else "unattended-upgrades"
        why = "no newer kernel was found, and nothing here flags other updates"
        raise HostError(f"cannot tell whether a reboot is required: {why}", f"Install {helps}.")
    done = await run_command(on_host(paths.proc, [str(program), "-r"]), _TIMEOUT)
    # It exits 1 both for "required" and for a failure of dnf's.
    if done.status not in (0, 1) or (done.status and b"Error" in done.stderr):
        raise HostError(f"needs-restarting failed: {done.output}")
    if done.status:
        with contextlib.suppress(OSError):  # only the metric depends on it
            paths(_OUR_FLAG).touch()
    return bool(done.status)


def _has_newer_kernel(paths: Paths) -> bool:
    # This is imported late, so that a node with no update spends no memory on it.
    from agent.host.boot.kernels import next_kernel

    with contextlib.suppress(NodegraceError, OSError):
        kernel = next_kernel(paths)
        # A kernel that the last boot passed over would have the node reboot every night.
        was_passed_over = kernel.is_guess and kernel.entry.kernel.stat().st_ctime < booted_at()
        return kernel.is_newer and not was_passed_over
    return False


def _sets_a_flag(paths: Paths) -> bool:
    for hook in (file for folder in _HOOKS for file in paths(folder).glob("*")):
        with contextlib.suppress(OSError):
            if b"reboot-required" in hook.read_bytes():
                return True
    return paths("/usr/bin/zypper").exists()
