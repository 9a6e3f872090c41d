"""Ask whether the other nodes let this one go, and take one of the cluster's reboot slots."""

import asyncio
import itertools
import math
import random
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

from agent.core.errors import InputError, RefusalError
from agent.core.obstacles import Obstacle
from agent.core.settings import Settings
from agent.core.turns import HOW_TO_SET_UP, NodeHealth, Slot, max_unavailable, nodes_in_the_way
from agent.daemon.node.adapters import Adapters
from agent.system.events import log
from agent.system.waiting import now

LOOK_EVERY = 60.0  # thousands of nodes may be waiting, so each asks seldom
SET_UP_EVERY = 45.0
UNWATCHED_EVERY = 5.0  # for a cluster that has the lock, but no right to watch it
_SPREAD = 0.35  # seconds in which the number of nodes that try for a free slot grows e-fold


class OtherNodes:
    """It judges by the watched lock. Only a node that is about to go lists the Nodes again."""

    def __init__(
        self,
        adapters: Callable[[], Adapters],
        settings: Settings,
        boot_id: str,
        *,
        unattended: bool,
    ) -> None:
        self._adapters, self._settings, self._boot_id = adapters, settings, boot_id
        self._unattended = unattended
        self._name, self._own = "", Slot()
        self._others: dict[str, NodeHealth] | None = None
        self._deleted: set[str] = set()  # holders whose Nodes are gone
        self._look_at, self._looks = -math.inf, itertools.count()
        self._had_lock = self._was_blocked = False
        self._dice = random.Random()

    @property
    def are_visible(self) -> bool:
        return self._others is not None

    @property
    def are_none(self) -> bool:
        return self._others == {}

    async def require_lock(self) -> None:
        """The cluster may have been set up since the agent last looked."""
        slots = self._adapters().slots
        if slots.holders is None or slots.policy is None:
            await slots.read()
        if slots.holders is None:
            self._without_lock()

    async def obstacles(self) -> list[Obstacle]:
        """Changes nothing. Raises RefusalError if the reboot needs a set-up that is missing."""
        slots = self._adapters().slots
        if not self._had_lock and slots.holders is not None:
            await slots.read()  # a watch can have died in silence
        await slots.read(SET_UP_EVERY if slots.holders is None else UNWATCHED_EVERY)
        if slots.holders is not None:
            if not self._had_lock:
                await self._look_first(slots.holders)
            elif now() >= self._look_at:
                await self._look_again(slots.holders)
        if self._was_blocked and not self._judge(slots.holders):
            await asyncio.sleep(self._head_start_of_others())
        found = self._judge(slots.holders)
        self._was_blocked = bool(found)
        return found

    async def take_slot(self) -> list[Obstacle]:
        """Take a slot, and only then look: of many nodes that try at once, one lists the Nodes."""
        slots = self._adapters().slots
        await self.require_lock()
        if found := await self.obstacles():
            return found
        nodes = self._adapters().nodes  # a deleted Node may have registered again meanwhile
        freed = self._deleted = {name for name in self._deleted if await nodes.is_deleted(name)}

        def change(holders: Mapping[str, Slot]) -> dict[str, Slot | None]:
            if self._judge(holders):
                return {}
            held = holders.get(self._name, Slot())
            since = held.since if held.boot_id == self._boot_id else time.time()
            # Writing even a slot that is ours makes a release that is still on its way fail.
            return {**dict.fromkeys(freed), self._name: replace(self._own, since=since)}

        await slots.swap(change)
        if slots.holders is not None and not self._judge(slots.holders):
            for name in freed:
                log.info(f"Freed the reboot slot of {name}, whose Node has been deleted")
            await self._list(slots.holders)
        return self._judge(slots.holders)

    async def give_back_slot(self) -> None:
        """A slot from an earlier boot stays, since that reboot's recovery has not ended."""

        def change(holders: Mapping[str, Slot]) -> dict[str, None]:
            is_ours = holders.get(self._name, Slot()).boot_id == self._boot_id
            return {self._name: None} if is_ours else {}

        await self._adapters().slots.swap(change)

    def _judge(self, holders: Mapping[str, Slot] | None) -> list[Obstacle]:
        if holders is None:
            return self._without_lock()
        try:
            policy = self._adapters().slots.policy or {}
            most = max_unavailable(self._settings.max_unavailable, policy)
        except InputError as error:
            return [Obstacle("policy", f"a valid policy ({error.message})", error.hint)]
        rivals = {name: holders[name] for name in holders.keys() - self._deleted - {self._name}}
        own = replace(self._own, since=time.time())
        return nodes_in_the_way(own, rivals, self._others or {}, most)

    def _head_start_of_others(self) -> float:
        """A random pause. Few are short, so however many nodes wait, only a few race for a slot."""
        return _SPREAD * math.log(1 + self._dice.random() * len(self._others or ()))

    def _without_lock(self) -> list[Obstacle]:
        if self._had_lock:  # or every node that waits would go at once
            return [Obstacle("setup", "the reboot lock, which has been removed", HOW_TO_SET_UP)]
        if self._settings.max_unavailable:
            message = "maxUnavailable is set, but the cluster has no reboot lock"
            raise RefusalError(message, HOW_TO_SET_UP)
        if self._unattended and self._settings.evict:
            message = "the cluster is not set up, so every node could reboot unattended at once"
            raise RefusalError(message, HOW_TO_SET_UP)
        return []

    async def _look_first(self, holders: Mapping[str, Slot]) -> None:
        adapters = self._adapters()
        self._name = await adapters.client.node_name()
        self._own = Slot(0, self._boot_id, *await adapters.nodes.own_place())
        await self._list(holders)
        self._had_lock = True
        self._dice.seed(f"{self._name} {self._boot_id}")

    async def _look_again(self, holders: Mapping[str, Slot]) -> None:
        """Make one request, about whatever is in the way."""
        self._look_at = now() + LOOK_EVERY
        rivals = sorted(self._can_lapse(holders) - self._deleted)
        if self._others is None or not all(node.ready for node in self._others.values()):
            await self._list(holders)
        elif not rivals or (look := next(self._looks)) % 2:
            await self._adapters().slots.read_lock()
        else:
            name = rivals[look // 2 % len(rivals)]
            if await self._adapters().nodes.is_deleted(name):
                self._deleted.add(name)

    async def _list(self, holders: Mapping[str, Slot]) -> None:
        self._look_at = now() + LOOK_EVERY
        listed = await self._adapters().nodes.health()
        # A holder gives its slot back only once it is well, so its state now will not matter then.
        self._others = listed and {
            name: replace(node, ready=node.ready or name in holders)
            for name, node in listed.items()
            if name != self._name
        }
        self._deleted = self._can_lapse(holders) - listed.keys() if listed else set()

    def _can_lapse(self, holders: Mapping[str, Slot]) -> set[str]:
        """A key that a person wrote may name no Node on purpose, so only a person removes it."""
        return {name for name, slot in holders.items() if slot.since and name != self._name}
