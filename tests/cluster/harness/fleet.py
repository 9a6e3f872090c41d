"""Many machines with agents, whose pods serve requests through a real Traefik."""

import asyncio
import contextlib

from tests.cluster.harness.ingress import Shop


class Fleet(Shop):
    """A pod may start on any machine, and move to any other."""

    @classmethod
    async def open(cls, site, size, most=1):
        """It serves `cart` from one replica, and `web` from three with a budget."""
        for number in range(1, size + 1):
            await site.add(f"worker{number:02}")
        await site.set_up("--allow-moves", f"--max-unavailable={most}")
        await site.start()
        site.deploy("DaemonSet", "logs")
        fleet = cls(site, None, None)
        fleet.deploy("cart")
        fleet.deploy("web", replicas=3)
        await site.has_ready(4 + size)
        await site.budget("web", maxUnavailable=1)
        return fleet

    async def _answer(self, reader, writer):
        address = writer.get_extra_info("sockname")[0]
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            await reader.readuntil(b"\r\n\r\n")
            for machine in self.site.machines:
                if machine.kubelet.serves(address):
                    writer.write(f"HTTP/1.0 200 OK\r\n\r\n{machine.name}".encode())
