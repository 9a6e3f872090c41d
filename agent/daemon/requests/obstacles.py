"""What on the node itself holds up a request that can wait. `--dry-run` asks here too."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace

from agent.core.budgets import Budget
from agent.core.claims import counts_for_budgets, runs_once, stopping_with_node
from agent.core.errors import EvictionRefusedError, suppress_status
from agent.core.obstacles import Obstacle, no_answer
from agent.core.plan import band_of, evictions_within_budgets
from agent.core.pod_entry import PodEntry, PodOutcome
from agent.core.pods import HOLD_ANNOTATION, Pod
from agent.core.record import Record
from agent.core.refusals import explain_excess, explain_refusal
from agent.core.settings import Settings
from agent.core.text import duration
from agent.host.systemd.logind import Logind
from agent.kube.cluster import Cluster

_IN_PLACE = "If this is the cluster's only Node, reboot with --in-place."
_MAYBE_GONE = (403, 404, 409)  # a node is told 403 about a pod that no longer exists

Refused = tuple[Pod, EvictionRefusedError]


class Obstacles:
    def __init__(self, settings: Settings, logind: Logind, *, in_place: bool) -> None:
        self._settings, self._logind = settings, logind
        self._evicts = settings.evict and not in_place
        self._refusals = Refusals()

    def work(self, pods: Collection[Pod]) -> list[Obstacle]:
        """The pods that run once and have not finished, other than those that are held."""
        found = []
        for pod in sorted(pods, key=lambda pod: pod.ref):
            if runs_once(pod, self._settings) and not pod.held:
                what = "the Job's pod" if pod.controller == "Job" else "the run-once pod"
                found.append(Obstacle("work", f"{what} {pod.ref}", _how_to_let_go(pod)))
        return found

    async def locks(self) -> list[Obstacle]:
        remedy = "Let that program finish: 'systemd-inhibit --list' shows why it has the lock."
        blockers = await self._logind.blockers()
        return [Obstacle("lock", f"the shutdown lock of {who}", remedy) for who in blockers]

    async def on_node(
        self,
        cluster: Cluster,
        pods: Collection[Pod],
        to_move: Collection[str] = (),
        *,
        for_real: bool = False,
    ) -> list[Obstacle]:
        """The replacements of the pods with the UIDs `to_move` will make room in their budgets.

        It changes nothing unless `for_real` is set, which is for the last look.
        """
        refused = await self._refusals.of(cluster, pods) if self._evicts else []
        if for_real:
            denied = [pod for pod, error in refused if pod.let_go and not error.by_budget]
            await _ask_webhooks(cluster, denied)
        refused = [each for each in refused if not (each[1].by_budget and each[0].uid in to_move)]
        excess = await self.excess(cluster, pods)
        named = {obstacle.subject for obstacle in excess}
        budgets = await budgets_for(cluster, (pod for pod, error in refused if error.by_budget))
        each_alone = [each for each in _explain(refused, budgets) if each.subject not in named]
        return self.work(pods) + excess + each_alone + await self.locks()

    async def excess(self, cluster: Cluster, pods: Collection[Pod]) -> list[Obstacle]:
        """The budgets that several pods would break together, by stopping with the node."""
        staying = stopping_with_node(pods, self._settings) if self._evicts else []
        numbers = Counter(pod.namespace for pod in staying)
        budgets = await budgets_for(cluster, (p for p in staying if numbers[p.namespace] > 1))
        shares = ((budget, [*filter(budget.selects, staying)]) for budget in budgets)
        # A dry run of its eviction judges a pod that is alone.
        return [explain_excess(b, own) for b, own in shares if len(own) > max(1, b.allowed)]

    def refusals(self, pods: Collection[Pod], deadline: float) -> list[str]:
        """List the pods that would hold the shutdown past the deadline, which no wait can cure."""
        evicted = evictions_within_budgets(pods, self._settings) if self._evicts else []
        leaving = {pod.uid for pod in evicted}
        return sorted(
            f"{pod.ref} would stop with the node, and its grace of {duration(pod.grace)} "
            f"is longer than the deadline of {duration(deadline)}"
            for pod in pods
            if pod.grace and pod.grace > max(deadline, band_of(pod, self._settings.bands).seconds)
            if not (pod.uid in leaving or pod.status.finished or pod.status.terminating)
            if not (pod.held or runs_once(pod, self._settings))
        )


class Refusals:
    """Finds the pods that a budget or a webhook protects just now. No pod is touched."""

    def __init__(self) -> None:
        self._refused: dict[str, Refused] = {}  # by UID

    async def of(self, cluster: Cluster, pods: Collection[Pod]) -> Collection[Refused]:
        asked = {pod.uid: pod for pod in pods if counts_for_budgets(pod)}
        refused = {uid: each for uid, each in self._refused.items() if uid in asked}
        # While a budget refuses one of its pods, there is no need to ask about the others.
        samples = {error.source: pod for pod, error in refused.values()}.values()
        if not samples or len(await _refused(cluster, samples)) < len(samples):
            refused = await _refused(cluster, asked.values())
        self._refused = refused
        return refused.values()


def held_pods(pods: Collection[Pod]) -> list[Obstacle]:
    found = []
    for pod in sorted(pods, key=lambda pod: pod.ref):
        if pod.held and not pod.status.finished:
            # An operator may end its pod, as Agones does when a game is over.
            is_lasting = pod.keeps_running and not pod.has_operator
            what, remedy = f"the held pod {pod.ref}", _how_to_let_go(pod)
            if is_lasting:
                remedy = f"{pod.ref} is always restarted, so it never finishes. {remedy}"
            found.append(Obstacle("hold", what, remedy, is_lasting=is_lasting))
    return found


async def ask_for_real(cluster: Cluster, pods: Collection[Pod]) -> None:
    """Send a real eviction for each run-once or held pod whose dry run a webhook denies.

    Such a webhook's operator moves the pod only on seeing a real one. Raises ApiError.
    """
    waited_for = [pod for pod in pods if pod.held or not (pod.restarts or pod.let_go)]
    refused = await _refused(cluster, [*filter(counts_for_budgets, waited_for)])
    await _ask_webhooks(cluster, [pod for pod, error in refused.values() if not error.by_budget])


async def budgets_for(cluster: Cluster, pods: Iterable[Pod]) -> list[Budget]:
    """The budgets of these pods' namespaces: none if the node may not read them."""
    lists = await asyncio.gather(*map(cluster.budgets, sorted({pod.namespace for pod in pods})))
    return [budget for some in lists for budget in some or ()]


def budgets_of_a_lone_node(refused: Iterable[Refused]) -> list[Obstacle]:
    found = _explain((each for each in refused if each[1].by_budget), [])
    return [replace(each, remedy=f"{_IN_PLACE} {each.remedy}") for each in found]


def evictions(record: Record) -> list[Obstacle]:
    """What a drain that is evicting waits for."""
    unended = [entry for entry in record.pods.values() if entry.ended_at is None]
    unended.sort(key=lambda entry: (not (entry.obstacle or entry.refusal), entry.ref))
    return list(dict.fromkeys(map(_wait_of, unended)))


def not_seen_to_stop(record: Record, pods: Collection[Pod]) -> list[Obstacle]:
    """The evicted pods that the drain lost sight of, and that the API server still shows."""
    unknown = {uid for uid, entry in record.pods.items() if entry.outcome is PodOutcome.UNKNOWN}
    going = (pod for pod in pods if pod.status.terminating and not pod.status.finished)
    return [_stopping(pod.ref) for pod in going if pod.uid in unknown]


async def _refused(cluster: Cluster, pods: Collection[Pod]) -> dict[str, Refused]:
    refused = {}

    async def ask(pod: Pod) -> None:
        try:
            with suppress_status(*_MAYBE_GONE):
                await cluster.try_eviction(pod)
        except EvictionRefusedError as error:
            refused[pod.uid] = pod, error

    await asyncio.gather(*map(ask, pods))
    return refused


async def _ask_webhooks(cluster: Cluster, pods: Iterable[Pod]) -> None:
    async def ask(pod: Pod) -> None:
        with contextlib.suppress(EvictionRefusedError), suppress_status(*_MAYBE_GONE):
            await cluster.ask_webhooks(pod)

    await asyncio.gather(*map(ask, pods))


def _explain(refused: Iterable[Refused], budgets: Collection[Budget]) -> list[Obstacle]:
    found = (explain_refusal(pod, error, budgets) for pod, error in refused)
    return sorted(found, key=lambda obstacle: obstacle.what)


def _how_to_let_go(pod: Pod) -> str:
    annotate = f"kubectl -n {pod.namespace} annotate --overwrite pod {pod.name}"
    return f"To let a pod go unfinished, annotate it ({annotate} {HOLD_ANNOTATION}=false)."


def _wait_of(entry: PodEntry) -> Obstacle:
    if entry.obstacle:
        return entry.obstacle
    if entry.refusal:
        return no_answer(entry.refusal)
    if entry.wanted and not entry.deleted:
        return Obstacle("move", f"a ready replacement for {entry.ref} on another node")
    return _stopping(entry.ref)


def _stopping(ref: str) -> Obstacle:
    return Obstacle("stop", f"{ref} to stop")
