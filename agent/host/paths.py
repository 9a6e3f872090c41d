"""Every place on the host that nodegrace reads or writes."""

import os
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Paths:
    root: Path

    @classmethod
    def from_environment(cls) -> "Paths":
        """NODEGRACE_ROOT moves all of them, sockets too, so that a test cannot reach its host."""
        return cls(Path(os.environ.get("NODEGRACE_ROOT", "/")))

    def __call__(self, path: str) -> Path:
        return self.root / path.lstrip("/")

    @property
    def etc(self) -> Path:
        return self("/etc/nodegrace")

    @property
    def state(self) -> Path:
        return self("/var/lib/nodegrace")

    @property
    def run(self) -> Path:
        return self("/run/nodegrace")

    @property
    def proc(self) -> Path:
        return self("/proc")

    @property
    def cgroups(self) -> Path:
        return self("/sys/fs/cgroup")

    @property
    def bus(self) -> Path:
        return self("/run/dbus/system_bus_socket")

    @property
    def journal(self) -> Path:
        return self("/run/systemd/journal/socket")

    def boot_id(self) -> str:
        try:
            return (self.proc / "sys/kernel/random/boot_id").read_text().strip()
        except OSError:
            return "unknown"
