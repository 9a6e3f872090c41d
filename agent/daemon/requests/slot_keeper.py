"""Know who holds the cluster's reboot slots, take one, and give it back when the node is well."""

import asyncio
from collections.abc import Callable

from agent.core.errors import NodegraceError
from agent.core.record import Record
from agent.daemon.node.inventory import Inventory
from agent.daemon.returning.readiness import not_ready
from agent.daemon.returning.way_back import WayBack
from agent.daemon.settings_keeper import SettingsKeeper
from agent.kube.slots import NoLockError, Slot
from agent.system.events import WarnOnce
from agent.system.waiting import now

LOOK_EVERY = 10.0
_TICK = 1.0


class SlotKeeper:
    def __init__(
        self,
        inventory: Inventory,
        keeper: SettingsKeeper,
        way_back: WayBack,
        boot_id: str,
        on_change: Callable[[], None],
    ) -> None:
        self._inventory, self._keeper, self._way_back = inventory, keeper, way_back
        self._boot_id, self._on_change = boot_id, on_change
        self._due = asyncio.Event()
        self.holders: dict[str, Slot] = {}

    @property
    def is_due_back(self) -> bool:
        """Whether this node has a slot that no request needs any more."""
        slot = self.holders.get(self._inventory.node)
        if not (slot and self._way_back.restored.is_set()):
            return False
        # A node that has rebooted and stays cordoned is still out of service.
        return slot.boot_id == self._boot_id or not self._way_back.hold

    def review(self) -> None:
        self._due.set()

    async def look(self) -> None:
        self._note(await self._inventory.adapters.slots.holders())

    async def take(self, most: int) -> list[str]:
        """Try to take a slot. Return the holders in the way, which are none if that worked."""
        self.review()
        self._note(await self._inventory.adapters.slots.take(most, self._boot_id))
        return await self._inventory.adapters.slots.rivals(self.holders)

    async def keep(self, last: Record | None) -> None:
        """Follow the lock until cancelled, and give this node's slot back when that is due.

        It looks even if maxUnavailable is off now, if that was on for the `last` drain.
        """
        warning = WarnOnce()
        may_hold = bool(last and last.settings and last.settings.max_unavailable)
        while True:
            if not (may_hold or self._keeper.current.max_unavailable):
                self._note({})
                await self._due.wait()
            self._due.clear()
            try:
                await self.look()
                if self.is_due_back and await self._is_well():
                    slots = self._inventory.adapters.slots
                    self._note(await slots.give_back(lambda: self.is_due_back))
                ours = await self._inventory.adapters.client.node_name() in self.holders
                may_hold = ours or not self._way_back.restored.is_set()
                warning.clear("The reboot lock can be read again")
            except NodegraceError as error:
                may_hold = not isinstance(error, NoLockError)
                # A dead watch has its own warning.
                if self._keeper.current.max_unavailable and self._inventory.watch.live:
                    warning.report(f"Cannot read the reboot lock: {error}")
            await self._until_next_look()

    async def _until_next_look(self) -> None:
        look_at = now() + LOOK_EVERY
        await asyncio.sleep(_TICK)
        while now() < look_at and not self.is_due_back:
            await asyncio.sleep(_TICK)

    async def _is_well(self) -> bool:
        """A node that has rebooted and is not well keeps its slot, and so stops the roll-out."""
        return self.holders[self._inventory.node].boot_id == self._boot_id or not await not_ready(
            self._inventory, self._boot_id, daemons_only=True
        )

    def _note(self, holders: dict[str, Slot]) -> None:
        if holders != self.holders:
            self.holders = holders
            self._on_change()
