"""The service manager, over the bus."""

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.host.systemd.bus import Bus, Target
from agent.system.processes import Finished, run_command

MANAGER = Target(
    "org.freedesktop.systemd1", "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"
)
_SIGHUP = 1


class Systemd:
    def __init__(self, bus: Bus, paths: Paths) -> None:
        self._bus = bus
        self._paths = paths

    async def stopping(self) -> bool:
        """Whether the host is going down."""
        try:
            return bool(await self._bus.get(MANAGER, "SystemState") == "stopping")
        except HostError:
            state = (await self._systemctl("is-system-running")).output
            if not state.isalpha():
                raise
            return state == "stopping"

    async def active_state(self, unit: str) -> str:
        [path] = await self._bus.call(MANAGER, "LoadUnit", "s", unit)
        target = Target(MANAGER.name, path, "org.freedesktop.systemd1.Unit")
        return str(await self._bus.get(target, "ActiveState"))

    async def is_restarting(self, unit: str) -> bool:
        """Whether the unit is being stopped only to be started again."""
        [jobs] = await self._bus.call(MANAGER, "ListJobs")
        return any((name, kind) == (unit, "restart") for _id, name, kind, *_ in jobs)

    async def start(self, unit: str, *, restart: bool = False) -> None:
        verb = "restart" if restart else "start"
        try:
            await self._bus.call(MANAGER, f"{verb.capitalize()}Unit", "ss", unit, "replace")
        except HostError:
            # The way back must not depend on the bus.
            if self._bus.connected or (await self._systemctl(verb, "--no-block", unit)).status:
                raise

    async def stop(self, unit: str) -> None:
        await self._bus.call(MANAGER, "StopUnit", "ss", unit, "replace")

    async def reload_logind(self) -> None:
        await self._bus.call(MANAGER, "KillUnit", "ssi", "systemd-logind.service", "main", _SIGHUP)

    async def _systemctl(self, *arguments: str) -> Finished:
        """systemctl has its own socket to PID 1, so it works without the bus."""
        return await run_command([str(self._paths("/usr/bin/systemctl")), *arguments], 3)
