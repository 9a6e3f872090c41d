"""The service manager, over the bus."""

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.host.systemd.bus import Bus, Target
from agent.system.processes import run_command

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
            # systemctl has a socket of its own to PID 1, and needs no bus.
            systemctl = str(self._paths("/usr/bin/systemctl"))
            state = (await run_command([systemctl, "is-system-running"], 3)).output
            if not state.isalpha():
                raise
            return state == "stopping"

    async def active_state(self, unit: str) -> str:
        [path] = await self._bus.call(MANAGER, "LoadUnit", "s", unit)
        target = Target(MANAGER.name, path, "org.freedesktop.systemd1.Unit")
        return str(await self._bus.get(target, "ActiveState"))

    async def start(self, unit: str) -> None:
        await self._bus.call(MANAGER, "StartUnit", "ss", unit, "replace")

    async def restart(self, unit: str) -> None:
        await self._bus.call(MANAGER, "RestartUnit", "ss", unit, "replace")

    async def stop(self, unit: str) -> None:
        await self._bus.call(MANAGER, "StopUnit", "ss", unit, "replace")

    async def reload_logind(self) -> None:
        await self._bus.call(MANAGER, "KillUnit", "ssi", "systemd-logind.service", "main", _SIGHUP)
