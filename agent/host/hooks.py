"""The operator's programs in /etc/nodegrace/PHASE.d."""

import stat
from pathlib import Path

from agent.core.errors import HostError
from agent.core.record import Record
from agent.core.text import printable
from agent.host.paths import Paths
from agent.system.events import Kind, log
from agent.system.processes import run_on_host
from agent.system.waiting import now

_LEFTOVERS = ("~", ".bak", ".disabled", ".dpkg-dist", ".dpkg-old", ".rpmnew", ".rpmsave")
_OF_A_REBOOT = ("waiting", "gave-up", "back")
_BEFORE = ("waiting", "pre-drain")


class Hooks:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths

    async def run(self, phase: str, record: Record, seconds: float) -> None:
        """Run the hooks in name order, all within `seconds`. A failure is only reported."""
        state = record.state
        outcome = "" if phase in _BEFORE else state.gave_up or record.summary()
        ends_at = now() + seconds
        folder = "reboot" if phase in _OF_A_REBOOT else phase
        found = sorted((self._paths.etc / f"{folder}.d").glob("[!.]*"))
        hooks = [hook for hook in found if not hook.name.endswith(_LEFTOVERS)]
        environment = {
            "NODEGRACE_PHASE": phase,
            "NODEGRACE_TRIGGER": state.trigger.value,
            "NODEGRACE_CAUSE": str(state.cause),
            "NODEGRACE_REASON": printable(state.intent.reason),
            "NODEGRACE_OUTCOME": printable(outcome),
        }
        for hook in hooks:
            try:
                _require_safe(hook)
                if (left := ends_at - now()) <= 0:
                    raise HostError("there was no time left for it")
                await run_on_host(self._paths.proc, [str(hook)], left, environment)
            except (HostError, OSError) as error:
                log.warning(f"Hook {hook} failed: {error}", kind=Kind.HOOK_FAILED, hook=hook)
            else:
                log.info(f"Ran hook {hook}", hook=hook)


def _require_safe(hook: Path) -> None:
    for path in (hook, hook.parent, hook.resolve().parent):
        info = path.stat()
        if info.st_uid != 0 or info.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise HostError(f"{path} must be owned by root, and writable by root alone")
    if not hook.is_file() or not hook.stat().st_mode & stat.S_IXUSR:
        raise HostError("it is not an executable file", "Run chmod +x on it, or remove it.")
