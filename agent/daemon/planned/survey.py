"""What stands in the way of a node's turn. The turn, `--dry-run` and the preview all ask here.

Nothing here changes anything. A look raises RefusalError for what no wait can cure, and ApiError.
"""

import contextlib
import math
from collections.abc import Callable, Collection
from dataclasses import replace

from agent.core.budgets import Budget
from agent.core.claims import claims_of, counts_for_budgets
from agent.core.errors import InputError, RefusalError
from agent.core.lock import RebootLock, Slot, digest
from agent.core.obstacles import Obstacle
from agent.core.orders import PAUSE
from agent.core.placement import Room, room_for
from agent.core.plan import evictions_within_budgets
from agent.core.pods import Pod
from agent.core.policy import HOW_TO_SET_UP, SETUP, ClusterPolicy
from agent.core.settings import Settings
from agent.core.turn_state import Job, Origin
from agent.core.turns import ZONE_LABEL, ahead_of, nodes_in_the_way, workloads_in_the_way
from agent.core.window import Window
from agent.core.workloads import Workload
from agent.daemon.node.adapters import Adapters
from agent.daemon.planned.other_nodes import LOOK_EVERY, OtherNodes
from agent.daemon.planned.quorum import etcd_obstacles
from agent.daemon.requests.obstacles import (
    Obstacles,
    Refusals,
    budgets_for,
    budgets_of_a_lone_node,
    held_pods,
)
from agent.daemon.services import HostServices
from agent.system.waiting import now

ASK_EVERY = 5.0  # hooks and etcd, for as long as they object
SET_UP_EVERY = 45.0
WRITTEN_AGAIN_IN = 10.0
SETS_START_IN = 120.0  # nobody watches the StatefulSets of a holder that has been deleted
ENDED = Obstacle("roll", "its roll, which has ended")  # the turn is about to be called off
ONLY_NODE = "This is the cluster's only Node, so its pods stop in place"
CANNOT_SEE = (
    "This node cannot see the other nodes, so it does not know whether the cluster can spare it. "
    f"Run '{SETUP}' once"
)


class Survey:
    def __init__(
        self, host: HostServices, adapters: Callable[[], Adapters], settings: Settings, job: Job
    ) -> None:
        self._host, self._adapters, self.settings, self._job = host, adapters, settings, job
        # A whole cluster that goes down cannot wait for one node after another to come back.
        self.takes_turns = not job.in_place
        self.others = OtherNodes(adapters)
        self.own = Slot(boot_id=host.boot_id, roll=job.roll)  # as this node would describe itself
        self.budgets: list[Budget] = []  # those of its pods
        self.room = Room([], needs_this_node=False)
        self._sets: frozenset[str] = frozenset()
        self._room_lasts_while: object = None
        self._deleted_at: dict[str, float] = {}  # when each holder was first seen to be
        self._objections: list[Obstacle] = []
        self._asked_at = self._set_up_read_at = -math.inf
        self._had_lock = self._has_looked_for_others = self._knows_its_workloads = False
        self._may_be_alone = settings.evict and self.takes_turns
        self._refusals = Refusals()

    @property
    def is_blind(self) -> bool:
        return self.takes_turns and self.others.views is None

    @property
    def is_only_node(self) -> bool:
        return self.others.views == {}

    @property
    def on_node(self) -> Obstacles:
        return Obstacles(self.settings, self._host.logind, in_place=not self._evicts)

    @property
    def _evicts(self) -> bool:
        return self.settings.evict and not (self._job.in_place or self.is_only_node)

    async def require_set_up(self) -> None:
        """The cluster may have been set up since the agent last looked."""
        if self.takes_turns:
            await self._read_set_up()
            if self._adapters().shared.lock is None:
                self._without_lock()

    async def before_the_slot(self, pods: Collection[Pod]) -> list[Obstacle]:
        """It is cheap enough to ask every second, since it judges by what is watched or known."""
        shared, found = self._adapters().shared, [o for o in held_pods(pods) if o.is_lasting]
        if self.takes_turns:
            await self._read_set_up()
            if (lock := shared.lock) is not None:  # it may be deleted during any wait
                await self._look_at_itself()
                await self.others.keep_up(lock.holders, needs_room=bool(self._no_room()))
            found = self.in_cluster(shared.lock) + self._no_room() + found
        return found + await self.objections(pods, LOOK_EVERY if found else ASK_EVERY)

    async def catch_up(self) -> None:
        """Learn what queueing would have taught it, for a turn that a restart has interrupted."""
        if self.takes_turns and not self._had_lock:
            await self._read_set_up()
            if lock := self._adapters().shared.lock:
                await self._look_at_itself()
                await self.others.keep_up(lock.holders, needs_room=False)

    async def with_the_slot(
        self, pods: Collection[Pod], slot: Slot | None, *, has_evicted: bool = False
    ) -> list[Obstacle]:
        """Read everything afresh. Of many nodes that wait, only the one that has the slot does."""
        adapters = self._adapters()
        self._may_be_alone = False  # the evictions begin now, whatever the cluster is
        if not self.takes_turns or (lock := adapters.shared.lock) is None:
            return self.in_cluster(None) if self.takes_turns else []
        leaving = [] if has_evicted or self.is_blind else self._to_evict(pods)
        known = await adapters.nodes.own_pods() if leaving else {}
        placements = {pod.ref: known[pod.uid].placement for pod in leaving if pod.uid in known}
        labels = {label for each in placements.values() for label in each.labels}
        others = await self.others.look_in_full((adapters.shared.lock or lock).holders, labels)
        await adapters.shared.read_orders()  # a watch can have died in silence
        if not has_evicted:
            self.room = room_for(placements, others, self._rivals(adapters.shared.lock, slot))
            self._room_lasts_while = self._what_gives_room()
        found = self.in_cluster(adapters.shared.lock, slot, has_evicted=has_evicted)
        return found if has_evicted else found + self.room.obstacles

    async def note_workloads(self, pods: Collection[Pod]) -> None:
        """Work out what the node takes from the cluster's workloads, for its slot to say."""
        if not (self.takes_turns and self._adapters().shared.lock is not None):
            return
        counted = [pod for pod in pods if counts_for_budgets(pod) and pod.status.ready]
        budgets = await budgets_for(self._adapters().cluster, counted)
        self.budgets = [budget for budget in budgets if any(map(budget.selects, counted))]
        claims, leaving = claims_of(pods, self.budgets, self.settings), self._to_evict(pods)
        evicts = (budget.ref for budget in self.budgets if any(map(budget.selects, leaving)))
        self._sets |= claims.sets
        self._knows_its_workloads = True
        self.own = replace(
            self.own,
            sets=tuple(sorted(map(digest, self._sets))),
            stops={digest(ref): number for ref, number in claims.budgets.items()},
            # The cordon keeps a pod that has gone from coming back, so its budget still counts.
            evicts=tuple(sorted({*self.own.evicts, *map(digest, evicts)})),
        )

    async def recall_workloads(self, pods: Collection[Pod], evicted: Collection[Workload]) -> None:
        """A restarted agent has to claim the workloads whose pods have left already, too."""
        if self._knows_its_workloads:
            return
        budgets = (digest(f"{each.namespace}/{each.budget}") for each in evicted if each.budget)
        self._sets |= {w.ref for w in evicted if w.kind == "StatefulSet" and not w.budget}
        self.own = replace(self.own, evicts=tuple(budgets))
        await self.note_workloads(pods)

    def in_cluster(
        self, lock: RebootLock | None, slot: Slot | None = None, *, has_evicted: bool = False
    ) -> list[Obstacle]:
        """Judge by this copy of the lock. `slot` is the node's, once its turn has begun."""
        adapters = self._adapters()
        if lock is None:
            return self._without_lock()
        if not adapters.shared.is_whole:
            return [Obstacle("setup", "the rest of the cluster's set-up", HOW_TO_SET_UP)]
        try:
            policy = ClusterPolicy.parse(adapters.shared.policy or {})
            found = self._orders(lock, policy, has_begun=bool(slot), has_evicted=has_evicted)
        except InputError as error:
            return [Obstacle("policy", f"a valid policy ({error.message})", error.hint)]
        others, rivals = self.others.views or {}, self._rivals(lock, slot)
        most = policy.most(self.settings.max_unavailable, len(others) + 1)
        found += nodes_in_the_way(self.own, rivals, others, most, adapters.client.server_time())
        if not has_evicted:
            allowed = {budget.ref: budget.allowed for budget in self.budgets}
            found += workloads_in_the_way(self.own, rivals, self._sets, allowed)
        return found

    async def objections(self, pods: Collection[Pod], max_age: float = 0) -> list[Obstacle]:
        """Ask the hooks and etcd, which are too costly to ask at every look."""
        is_good = self._objections or max_age > ASK_EVERY  # a "yes" that counts has to be fresh
        if not (is_good and now() < self._asked_at + max_age):
            self.note_objections(await self._ask(pods))
        return self._objections

    def note_objections(self, found: list[Obstacle]) -> None:
        self._objections, self._asked_at = found, now()

    def has_a_free_slot(self, lock: RebootLock) -> bool:
        with contextlib.suppress(InputError):
            policy = ClusterPolicy.parse(self._adapters().shared.policy or {})
            nodes = len(self.others.views or ()) + 1
            return len(lock.holders) < policy.most(self.settings.max_unavailable, nodes)
        return not lock.holders

    def lapsed(self, lock: RebootLock) -> set[str]:
        """The holders whose Nodes have been deleted. One in a roll has to stop that first."""
        roll = self._adapters().shared.orders.roll
        gone = {name: lock.holders[name] for name in self.others.deleted & lock.holders.keys()}
        self._deleted_at = {name: self._deleted_at.get(name, now()) for name in gone}
        return {
            name
            for name, slot in gone.items()
            if slot.is_overdue or not (roll and roll.has(name, slot))
            if not slot.sets or now() > self._deleted_at[name] + SETS_START_IN
        }

    def _rivals(self, lock: RebootLock | None, slot: Slot | None) -> dict[str, Slot]:
        name = self._adapters().client.known_name
        if lock is None:
            return {}
        rivals = {n: lock.holders[n] for n in lock.holders.keys() - self.lapsed(lock) - {name}}
        rivals = ahead_of(name, slot, rivals) if slot and name in lock.holders else rivals
        return {**self._erased_slots(), **rivals}

    def _erased_slots(self) -> dict[str, Slot]:
        """Their holders write them again if they are up, and show as rebooting if they are not."""
        shared, own = self._adapters().shared, self._adapters().client.known_name
        if now() > shared.erased_at + WRITTEN_AGAIN_IN:
            return {}
        return {name: slot for name, slot in shared.erased.items() if name != own and slot.since}

    def _orders(
        self, lock: RebootLock, policy: ClusterPolicy, *, has_begun: bool, has_evicted: bool
    ) -> list[Obstacle]:
        """A pause or a window lets a node that has evicted finish. The end of its roll does not."""
        adapters, job, window, found = self._adapters(), self._job, policy.window, []
        orders, name = adapters.shared.orders, adapters.client.known_name
        at = adapters.client.server_time()
        if job.roll:
            roll = orders.roll
            if not (roll and roll.id == job.roll and (place := roll.place_of(name))):
                return [ENDED]
            if roll.stop_in(lock, at) or name in orders.skipped:
                return [ENDED]
            window = Window.parse(roll.terms.window) if roll.terms.window else window
            # Every other node waits for one that has a slot, so that one must not wait for them.
            if not (has_begun or name in lock.holders):
                found += roll.order_obstacles(place, lock, orders.skipped)
            found = found or roll.canary_obstacles(lock, self._rivals(lock, lock.holders.get(name)))
        if has_evicted:
            return []
        if window and job.origin in (Origin.ROLL, Origin.TIMER) and not window.is_open(at):
            opens = f"the window {window}, which opens at {window.describe_next(at)}"
            found.insert(0, Obstacle("window", opens))
        return [PAUSE, *found] if orders.is_paused else found

    def _to_evict(self, pods: Collection[Pod]) -> list[Pod]:
        return evictions_within_budgets(pods, self.settings) if self._evicts else []

    def _what_gives_room(self) -> object:
        lock = self._adapters().shared.lock
        awaits_a_holder = any(not each.subject for each in self.room.obstacles)
        return self.others.closed, awaits_a_holder and set(self._rivals(lock, None))

    def _no_room(self) -> list[Obstacle]:
        is_current = self.room.obstacles and self._what_gives_room() == self._room_lasts_while
        return self.room.obstacles if is_current else []

    async def _read_set_up(self) -> None:
        shared, is_first = self._adapters().shared, self._set_up_read_at == -math.inf
        if is_first or (not shared.is_whole and now() > self._set_up_read_at + SET_UP_EVERY):
            await self._adapters().client.node_name()
            await shared.read()
            if is_first and shared.lock is None:  # the policy shows that it has only been removed
                await shared.read_policy()
            self._set_up_read_at = now()

    async def _look_at_itself(self) -> None:
        if not self._had_lock:
            adapters = self._adapters()
            if not (view := await adapters.nodes.one(adapters.client.known_name)):
                raise RefusalError("this node has no Node in the cluster")
            zone = view.labels.get(ZONE_LABEL, "")
            self.own = replace(self.own, zone=zone, control_plane=view.control_plane)
            self._had_lock = True

    def _without_lock(self) -> list[Obstacle]:
        # Or every node that waits would go at once.
        if self._had_lock or not self._job.is_local or self._adapters().shared.policy is not None:
            return [Obstacle("setup", "the reboot lock, which has been removed", HOW_TO_SET_UP)]
        if self.settings.max_unavailable:
            message = "maxUnavailable is set, but the cluster has no reboot lock"
            raise RefusalError(message, HOW_TO_SET_UP)
        if self._job.origin is Origin.TIMER and self.settings.evict:
            message = "the cluster is not set up, so every node could reboot unattended at once"
            raise RefusalError(message, HOW_TO_SET_UP)
        return []

    async def _ask(self, pods: Collection[Pod]) -> list[Obstacle]:
        adapters, found = self._adapters(), []
        if self._job.action:
            found = await self._host.hooks.objections(self._job.intent, self.settings.hook_timeout)
        if self.takes_turns and self._job.action:
            node = await adapters.client.node_name()
            found += await etcd_obstacles(lambda: adapters.etcd(pods), node)
        return found + await self._budgets_of_a_lone_node(pods)

    async def _budgets_of_a_lone_node(self, pods: Collection[Pod]) -> list[Obstacle]:
        """With nowhere to evict to, a budget would stop the reboot once the rest had gone."""
        cluster = self._adapters().cluster
        if not (self._may_be_alone and self.is_blind):
            return []
        refused = budgets_of_a_lone_node(await self._refusals.of(cluster, pods))
        if refused and not self._has_looked_for_others:
            namespaces = {pod.namespace for pod in pods}
            self._may_be_alone = not await cluster.shows_another_node(namespaces)
            self._has_looked_for_others = True
        return refused if self._may_be_alone else []
