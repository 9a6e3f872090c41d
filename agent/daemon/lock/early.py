"""Take the inhibitor lock first of all. This module must import nothing that is slow to load.

The rest of the daemon takes seconds to import on a busy node. A shutdown that begins meanwhile
waits for the lock, and the daemon finds it under way.
"""

import contextlib
from pathlib import Path

from agent.core.errors import NodegraceError
from agent.host.paths import Paths
from agent.host.systemd.bus import Bus
from agent.host.systemd.lock import Lock
from agent.host.systemd.logind import Logind


async def take_lock_early(paths: Paths, config: Path | None, bus: Bus, lock: Lock) -> None:
    """Take the lock and raise logind's limit. Failures are silent: the daemon tries again."""
    if lock.held:
        return
    with contextlib.suppress(NodegraceError, OSError):
        await bus.connect()
        logind = Logind(bus)
        owner = await logind.identify()
        lock.replace(await logind.inhibit(), owner)

        from agent.host.config import load_settings, require_supported_cgroups
        from agent.host.systemd import logind_limit
        from agent.host.systemd.manager import Systemd

        require_supported_cgroups(paths, settings := load_settings(paths, config))
        if not settings.enabled:
            lock.release()
        # By default logind waits only 5 s, which might not last until the daemon is ready.
        elif logind_limit.ask_for(paths, settings.wanted):
            await Systemd(bus, paths).reload_logind()
