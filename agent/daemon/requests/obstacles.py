"""What holds up a planned reboot. The real run and `--dry-run` both ask here."""

import asyncio
from collections.abc import Collection

from agent.core.errors import EvictionRefusedError, suppress_status
from agent.core.plan import band_of, regular_evictions
from agent.core.pods import Pod
from agent.core.record import Outcome, Record
from agent.core.settings import Settings
from agent.core.text import duration, some_of
from agent.host.systemd.logind import Logind
from agent.kube.cluster import Cluster


class Obstacles:
    """Each answer is worded to follow "waiting for"."""

    def __init__(self, settings: Settings, logind: Logind, *, in_place: bool) -> None:
        self._settings, self._logind = settings, logind
        self._evicts = settings.evict and not in_place
        # A whole cluster that goes down cannot wait for one node after another to come back.
        self.slots = 0 if in_place else settings.max_unavailable or 0
        self._refused: dict[str, tuple[Pod, EvictionRefusedError]] = {}  # by UID

    def slot(self, rivals: Collection[str]) -> list[str]:
        """`rivals` are the slots' holders, or none if this node is one."""
        full = 0 < self.slots <= len(rivals)
        return [f"a reboot slot, held by {some_of(sorted(rivals))}"] if full else []

    async def locks(self) -> list[str]:
        return [f"the shutdown lock of {who}" for who in await self._logind.blockers()]

    async def on_node(self, cluster: Cluster, pods: Collection[Pod]) -> list[str]:
        budgets = await self._budgets(cluster, pods) if self._evicts else []
        return unfinished_work(pods) + budgets + await self.locks()

    def refusals(self, pods: Collection[Pod], deadline: float) -> list[str]:
        """List the pods that would hold the shutdown past the deadline, which no wait can cure."""
        evicted = regular_evictions(pods, self._settings) if self._evicts else []
        leaving = {pod.uid for pod in evicted}
        return sorted(
            f"{pod.ref} would stop with the node, and its grace of {duration(pod.grace)} "
            f"is longer than the deadline of {duration(deadline)}"
            for pod in pods
            if pod.grace and pod.grace > max(deadline, band_of(pod, self._settings.bands).seconds)
            if not (pod.uid in leaving or pod.status.finished or pod.status.terminating)
            if not _is_unfinished_work(pod)
        )

    async def _budgets(self, cluster: Cluster, pods: Collection[Pod]) -> list[str]:
        """The pods that a budget or a webhook protects just now. No pod is touched."""
        asked = {pod.uid: pod for pod in pods if _budget_counts(pod)}
        refused = {uid: each for uid, each in self._refused.items() if uid in asked}
        # While a budget refuses one of its pods, there is no need to ask about the others.
        samples = {error.source: pod for pod, error in refused.values()}.values()
        if not samples or len(await _refused(cluster, samples)) < len(samples):
            refused = await _refused(cluster, asked.values())
        self._refused = refused
        return sorted(_eviction(pod.ref, error.message) for pod, error in refused.values())


def unfinished_work(pods: Collection[Pod]) -> list[str]:
    work = sorted(filter(_is_unfinished_work, pods), key=lambda pod: pod.ref)
    return [f"the held pod {pod.ref}" if pod.held else f"the Job's pod {pod.ref}" for pod in work]


def evictions(record: Record) -> list[str]:
    """What a drain that is evicting waits for."""
    unended = [entry for entry in record.pods.values() if entry.ended_at is None]
    return [_eviction(entry.ref, entry.refusal) for entry in unended if entry.refusal] + [
        f"{entry.ref} to stop" for entry in unended if not entry.refusal
    ]


def not_seen_to_stop(record: Record, pods: Collection[Pod]) -> list[str]:
    """The evicted pods that the drain lost sight of, and that the API server still shows."""
    unknown = {uid for uid, entry in record.pods.items() if entry.outcome is Outcome.UNKNOWN}
    going = (pod for pod in pods if pod.status.terminating and not pod.status.finished)
    return [f"{pod.ref} to stop" for pod in going if pod.uid in unknown]


def _is_unfinished_work(pod: Pod) -> bool:
    return (pod.held or pod.controller == "Job") and not pod.status.finished


def _budget_counts(pod: Pod) -> bool:
    """As for `kubectl drain`, DaemonSets' pods and static pods do not count: they cannot move."""
    cannot_move = pod.static or pod.controller == "DaemonSet"
    migrates = pod.migrates and not pod.critical  # a refused eviction is how its migration begins
    return not (cannot_move or migrates or pod.status.finished or pod.status.terminating)


async def _refused(
    cluster: Cluster, pods: Collection[Pod]
) -> dict[str, tuple[Pod, EvictionRefusedError]]:
    refused = {}

    async def ask(pod: Pod) -> None:
        try:
            with suppress_status(403, 404, 409):  # these mean that it has gone meanwhile
                await cluster.try_eviction(pod)
        except EvictionRefusedError as error:
            refused[pod.uid] = pod, error

    await asyncio.gather(*map(ask, pods))
    return refused


def _eviction(ref: str, refusal: str) -> str:
    return f"the eviction of {ref} ({refusal})"
