"""Know who holds the cluster's reboot slots, take one, and give it back when the node is well."""

import asyncio
from collections.abc import Callable

from agent.core.errors import NodegraceError
from agent.daemon.inventory import Inventory
from agent.daemon.readiness import not_ready
from agent.kube.slots import Slot, Slots
from agent.system.waiting import now
from agent.system.warn_once import WarnOnce

LOOK_EVERY = 10.0
_TICK = 1.0


class SlotKeeper:
    def __init__(self, inventory: Inventory, boot_id: str) -> None:
        self._inventory, self._boot_id = inventory, boot_id
        self.holders: dict[str, Slot] = {}
        self.on_change: Callable[[], None] = lambda: None

    @property
    def own(self) -> Slot | None:
        return self.holders.get(self._inventory.node)

    async def look(self) -> None:
        self._note(await self._slots.holders())

    async def take(self, most: int) -> bool:
        self._note(await self._slots.take(most, self._boot_id))
        return await self._inventory.adapters.client.node_name() in self.holders

    async def keep(self, node_is_back: Callable[[], bool]) -> None:
        """Runs until it is cancelled. The slot needs no record here, since the lock is its own."""
        warning = WarnOnce()
        try:
            while True:
                try:
                    await self.look()
                    if self.own and node_is_back() and await self._is_well(self.own):
                        self._note(await self._slots.give_back(node_is_back))
                    warning.clear("The reboot lock can be read again")
                except NodegraceError as error:
                    if self._inventory.watch.live:  # or else the watch has said so
                        warning.report(f"Cannot read the reboot lock: {error}")
                look_at = now() + LOOK_EVERY
                await asyncio.sleep(_TICK)
                while now() < look_at and not (self.own and node_is_back()):
                    await asyncio.sleep(_TICK)
        finally:
            self.holders = {}

    async def _is_well(self, slot: Slot) -> bool:
        """A node that has rebooted and is not well keeps its slot, and so stops the roll-out."""
        return slot.boot_id == self._boot_id or not await not_ready(
            self._inventory, self._boot_id, daemons_only=True
        )

    @property
    def _slots(self) -> Slots:
        return Slots(self._inventory.adapters.client)

    def _note(self, holders: dict[str, Slot]) -> None:
        if holders != self.holders:
            self.holders = holders
            self.on_change()
