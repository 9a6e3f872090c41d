"""What a planned reboot has to wait for. Each is worded to follow "waiting for"."""

import asyncio
from collections.abc import Collection, Iterable

from agent.core.errors import ApiRefusedError, EvictionRefusedError
from agent.core.pods import Pod
from agent.core.record import Outcome, Record
from agent.core.text import some_of
from agent.kube.cluster import Cluster


def slot(holders: Collection[str]) -> list[str]:
    return [f"a reboot slot, held by {some_of(sorted(holders))}"]


def locks(blockers: Iterable[str]) -> list[str]:
    return [f"the shutdown lock of {who}" for who in blockers]


def unfinished_work(pods: Iterable[Pod]) -> list[str]:
    running = sorted((pod for pod in pods if not pod.status.finished), key=lambda pod: pod.ref)
    return [
        f"the held pod {pod.ref}" if pod.held else f"the Job's pod {pod.ref}"
        for pod in running
        if pod.held or pod.controller == "Job"
    ]


def evictions(record: Record) -> list[str]:
    unended = [entry for entry in record.pods.values() if entry.ended_at is None]
    return [_eviction(entry.ref, entry.refusal) for entry in unended if entry.refusal] + [
        f"{entry.ref} to stop" for entry in unended if not entry.refusal
    ]


def not_seen_to_stop(record: Record, pods: Iterable[Pod]) -> list[str]:
    unknown = {uid for uid, entry in record.pods.items() if entry.outcome is Outcome.UNKNOWN}
    going = (pod for pod in pods if pod.status.terminating and not pod.status.finished)
    return [f"{pod.ref} to stop" for pod in going if pod.uid in unknown]


async def budgets(cluster: Cluster, pods: Iterable[Pod]) -> list[str]:
    """The pods that a budget or a webhook protects just now. No pod is touched.

    As for `kubectl drain`, DaemonSets' pods and static pods do not count: they cannot move.
    """

    async def refusal(pod: Pod) -> list[str]:
        try:
            await cluster.try_eviction(pod)
        except EvictionRefusedError as error:
            return [_eviction(pod.ref, error.message)]
        except ApiRefusedError as error:
            if error.status not in (403, 404, 409):  # or it has gone meanwhile
                raise
        return []

    asked = [
        pod
        for pod in pods
        if not (pod.static or pod.controller == "DaemonSet")
        if pod.critical or not pod.migrates  # its eviction is refused, and begins its migration
        if not (pod.status.finished or pod.status.terminating)
    ]
    return sorted(each for found in await asyncio.gather(*map(refusal, asked)) for each in found)


def _eviction(ref: str, refusal: str) -> str:
    return f"the eviction of {ref} ({refusal})"
