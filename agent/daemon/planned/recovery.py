"""Tell whether the node has recovered from its turn, so that the next one may go."""

import math
from collections.abc import Iterable

from agent.core.baseline import Baseline
from agent.core.errors import ApiError, EtcdError
from agent.core.obstacles import Obstacle, no_answer
from agent.core.pods import Pod
from agent.core.roles import Role, role_of
from agent.core.settings import Settings
from agent.core.text import duration
from agent.core.workloads import SCHEDULING
from agent.daemon.node.inventory import Inventory
from agent.daemon.returning.readiness import not_ready
from agent.drain.replacements.workloads import unrecovered
from agent.system.waiting import now

BROKEN_AFTER = 10.0  # a pod that is unready for less may only have missed a probe
CORDON_PATIENCE = 120.0  # for a cordon, if an evicted pod may be able to run only on this node
ENDS_BY_ITSELF = ("soak", "unseen")  # the kinds of obstacle that are only a length of time


class Recovery:
    """Unless the node has `stopped_all` its pods, only what it evicted has to recover."""

    def __init__(
        self, inventory: Inventory, boot_id: str, before: Baseline, *, stopped_all: bool
    ) -> None:
        self._inventory, self._boot_id, self._before = inventory, boot_id, before
        self._stopped_all = stopped_all
        self._workloads = before.workloads  # those that have not been seen whole again
        self._began_at, self._well_at = now(), math.inf
        self._could_start_at = self._began_at  # the evicted pods

    async def missing(self, soak: float = 0) -> list[Obstacle]:
        """The soak begins once nothing else is missing, and again after any trouble."""
        found, pods = list[Obstacle](), self._inventory.watch.pods
        if self._stopped_all:
            whats = await self._etcd() + await not_ready(
                self._inventory, self._boot_id, self._before
            )
            found = [Obstacle("node", what) for what in whats]
        short = await self._short_workloads()
        found += short
        if any(each.kind not in ENDS_BY_ITSELF for each in found):
            self._well_at = math.inf
            return found
        # One that has been whole again may be short later, through another node's turn.
        waited_for = [each.what for each in short]
        self._workloads = tuple(
            each for each in self._workloads if any(w.startswith(each.title) for w in waited_for)
        )
        self._well_at = min(self._well_at, now())
        if self._stopped_all and self._before.may_get_pods(pods.values()):
            soak = max(soak, SCHEDULING)
        if self._stopped_all and now() < self._well_at + soak:
            found.append(Obstacle("soak", f"the soak of {duration(soak)} to end"))
        return found

    async def _short_workloads(self) -> list[Obstacle]:
        cluster, pods = self._inventory.adapters.cluster, self._inventory.watch.pods
        if self._workloads and not self._inventory.watch.live:
            return [no_answer()]
        if self._may_keep_a_member_pending:
            self._could_start_at = min(now(), self._began_at + CORDON_PATIENCE)
        try:
            return await unrecovered(cluster, self._workloads, pods, now() - self._could_start_at)
        except ApiError as error:
            return [no_answer(error.message)]

    @property
    def _may_keep_a_member_pending(self) -> bool:
        """Somebody's cordon may close the only Node that a set's anti-affinity leaves its pod."""
        node = self._inventory.adapters.own_node
        is_unseen = any(each.kind == "StatefulSet" and not each.is_seen for each in self._workloads)
        return bool(is_unseen and node.uid and not (node.is_schedulable or node.stays_cordoned))

    async def _etcd(self) -> list[str]:
        try:
            clusters = self._inventory.adapters.etcd(self._inventory.watch.pods.values())
            if not clusters and self._before.has_etcd:
                return ["its etcd member to start"]
            members = [member for etcd in clusters for member in await etcd.members()]
        except EtcdError as error:
            return [f"its etcd member ({error.message})"]
        return [f"its etcd member ({m.problem})" for m in members if m.is_local and m.problem]


def serves_the_node(pod: Pod, settings: Settings) -> bool:
    """Whether it is one of the node's own network and storage pods."""
    role = role_of(pod, settings.rules, settings.trusted_namespaces)
    return (pod.static or pod.controller == "DaemonSet") and role in (Role.NETWORK, Role.STORAGE)


def network_pods(pods: Iterable[Pod], settings: Settings) -> list[Pod]:
    own = (pod for pod in pods if serves_the_node(pod, settings))
    rules, trusted = settings.rules, settings.trusted_namespaces
    return [pod for pod in own if role_of(pod, rules, trusted) is Role.NETWORK]


class Relapses:
    """Finds the node's network and storage pods that were ready after the boot, and have broken."""

    def __init__(self, inventory: Inventory, before: Baseline, settings: Settings) -> None:
        self._inventory, self._before, self._settings = inventory, before, settings
        self._ready_at: dict[str, float] = {}  # by UID, so a pod of a later rollout does not count

    def take_all_as_ready(self) -> None:
        """They were when the turn ended, and one may have broken while the agent restarted."""
        self._ready_at = dict.fromkeys(self._inventory.watch.pods, now())

    def look(self) -> str:
        """Say what has broken, if anything has. It makes no request."""
        watch = self._inventory.watch
        own = [
            p for p in watch.pods.values() if p.keeps_running and serves_the_node(p, self._settings)
        ]
        for pod in own:
            if pod.status.ready:
                self._ready_at[pod.uid] = now()
        if not watch.live:
            return ""  # it may be ready again by now
        unready = [p for p in own if now() > self._ready_at.get(p.uid, math.inf) + BROKEN_AFTER]
        broken = self._before.got_worse(unready)
        return f"pod {broken[0].ref} was ready after the boot, and has broken" if broken else ""
