"""Whether it is this node's turn to reboot. The real run and `--dry-run` both ask here."""

import contextlib
import math
from collections.abc import Callable, Collection

from agent.core.errors import ApiError, EtcdError
from agent.core.modes import Intent
from agent.core.obstacles import Obstacle
from agent.core.pods import Pod
from agent.core.rolls import ENDED, PAUSE, Roll, is_paused
from agent.core.settings import Settings
from agent.core.turns import SETUP
from agent.daemon.node.adapters import Adapters
from agent.daemon.requests.obstacles import Refusals, budgets_of_a_lone_node, held_pods
from agent.daemon.services import HostServices
from agent.daemon.turns.other_nodes import LOOK_EVERY, OtherNodes
from agent.daemon.turns.quorum import etcd_obstacles
from agent.system.waiting import now

ASK_EVERY = 5.0  # hooks and etcd, for as long as they object
RECOVERY = 600.0  # what etcd's lease allows for the boot and the recovery
ONLY_NODE = "This is the cluster's only Node, so its pods stop in place"
CANNOT_SEE = (
    "This node cannot see the other nodes, so it does not know whether the cluster can spare it. "
    f"Run '{SETUP}' once"
)


class Turn:
    def __init__(
        self,
        host: HostServices,
        adapters: Callable[[], Adapters],
        settings: Settings,
        intent: Intent,
    ) -> None:
        self._host, self._adapters, self._settings, self._intent = host, adapters, settings, intent
        # A whole cluster that goes down cannot wait for one node after another to come back.
        self._takes_turns = not intent.in_place
        self._nodes = OtherNodes(adapters, settings, host.boot_id, unattended=intent.unattended)
        self._objections: list[Obstacle] = []
        self._asked_at = -math.inf
        self._may_have_lease = self._takes_turns  # an earlier process may have taken it
        self._may_be_alone = settings.evict and self._takes_turns
        self._refusals, self._has_surveyed = Refusals(), False

    @property
    def is_blind(self) -> bool:
        return self._takes_turns and not self._nodes.are_visible

    @property
    def is_only_node(self) -> bool:
        return self._nodes.are_none

    async def require_set_up(self) -> None:
        """Raises RefusalError if the reboot needs one, and the cluster has none."""
        if self._takes_turns:
            await self._nodes.require_lock()

    async def obstacles(
        self, pods: Collection[Pod], *, has_evicted: bool = False
    ) -> list[Obstacle]:
        """Changes nothing. Raises RefusalError for what no wait can cure, and ApiError."""
        found = held_pods(pods) + (await self._nodes.obstacles() if self._takes_turns else [])
        found = self._policy_obstacles(has_evicted=has_evicted) + found
        good_for = LOOK_EVERY if found else ASK_EVERY if self._objections else 0
        if now() >= self._asked_at + good_for:
            self._objections, self._asked_at = await self._ask(pods), now()
        return found + self._objections

    async def take(
        self, pods: Collection[Pod], seconds: float, *, has_evicted: bool = False
    ) -> list[Obstacle]:
        """Take the slot and etcd's lease, to reboot within `seconds`, or say what is in the way."""
        found = await self.obstacles(pods, has_evicted=has_evicted)
        if not found and self._takes_turns:
            found = await self._nodes.take_slot()
            if not found and (slots := self._adapters().slots).policy is not None:
                await slots.read_policy()  # a watch can have died in silence
                found = self._policy_obstacles(has_evicted=has_evicted)
            found = found or await self._take_lease(pods, seconds)
        if not found:
            self._may_be_alone = False  # the evictions begin now, whatever the cluster is
        return found

    async def give_back(self, pods: Collection[Pod]) -> None:
        """A node that has to wait holds nothing, so that a sick node can still reboot itself."""
        adapters = self._adapters()
        with contextlib.suppress(ApiError):  # the next look tries again
            await self._nodes.give_back_slot()
        with contextlib.suppress(EtcdError):
            if self._may_have_lease and (etcd := adapters.etcd(pods)):
                await etcd.give_back_lease(adapters.client.known_name)
            self._may_have_lease = False

    def _policy_obstacles(self, *, has_evicted: bool = False) -> list[Obstacle]:
        """A pause lets a node that has evicted pods finish. The end of its roll does not."""
        slots = self._adapters().slots
        if self._intent.roll:
            roll = Roll.in_policy(slots.policy)
            if not roll or roll.terms.id != self._intent.roll or slots.stop_of(roll):
                return [ENDED]
        return [PAUSE] if self._takes_turns and is_paused(slots.policy) and not has_evicted else []

    async def _ask(self, pods: Collection[Pod]) -> list[Obstacle]:
        """Ask those that are too costly to ask at every look."""
        found = await self._host.hooks.objections(self._intent, self._settings.hook_timeout)
        if self._takes_turns:
            node = await self._adapters().client.node_name()
            found += await etcd_obstacles(lambda: self._adapters().etcd(pods), node)
        return found + await self._budgets_of_a_lone_node(pods)

    async def _budgets_of_a_lone_node(self, pods: Collection[Pod]) -> list[Obstacle]:
        """With nowhere to evict to, a budget would stop the reboot once the rest had gone."""
        cluster = self._adapters().cluster
        if not (self._may_be_alone and self.is_blind):
            return []
        refused = budgets_of_a_lone_node(await self._refusals.of(cluster, pods))
        if refused and not self._has_surveyed:
            namespaces = {pod.namespace for pod in pods}
            self._may_be_alone = not await cluster.shows_another_node(namespaces)
            self._has_surveyed = True
        return refused if self._may_be_alone else []

    async def _take_lease(self, pods: Collection[Pod], seconds: float) -> list[Obstacle]:
        self._may_have_lease = True
        node, lasts = self._adapters().client.known_name, seconds + self._settings.wanted + RECOVERY
        if found := await etcd_obstacles(lambda: self._adapters().etcd(pods), node, lasts):
            self._objections, self._asked_at = found, now()
        return found
