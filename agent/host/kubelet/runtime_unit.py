"""Whether a boot starts the container runtime, without which the kubelet exits."""

from dataclasses import dataclass

from agent.core.errors import HostError
from agent.host.kubelet.command_line import unit_properties
from agent.host.systemd.bus import Bus

_UNITS = {"containerd.sock": "containerd.service", "crio.sock": "crio.service"}
_USUAL_FOLDERS = ("/run/containerd", "/run/crio")  # k3s and RKE2 run their own, elsewhere


@dataclass(frozen=True)
class RuntimeUnit:
    name: str
    is_masked: bool
    is_wanted: bool  # a target, the kubelet's unit or a socket starts it


async def read_runtime_unit(bus: Bus, socket: str) -> RuntimeUnit:
    folder, _, file = socket.rpartition("/")
    if not (folder.endswith(_USUAL_FOLDERS) and (name := _UNITS.get(file))):
        raise HostError(f"the unit behind {socket} is not known")
    unit = await unit_properties(bus, name)
    if unit.get("ActiveState") != "active":
        raise HostError(f"{name} is not running, so the runtime may have another unit")
    users = ("WantedBy", "RequiredBy", "BoundBy", "TriggeredBy")
    return RuntimeUnit(name, unit["UnitFileState"] == "masked", any(map(unit.get, users)))
