"""Count the ready addresses of Services, which is all that a node can see of pods elsewhere."""

from collections.abc import Collection, Mapping

from agent.core.errors import suppress_status
from agent.core.pods import Pod
from agent.drain.ports import Cluster

PATIENCE = 600.0  # for a Service to have its old number again


async def ready_addresses(cluster: Cluster, pods: Mapping[str, Pod]) -> dict[str, int]:
    """Count them for each Service that has a ready pod here, by NAMESPACE/NAME."""
    ready = [pod for pod in pods.values() if pod.status.ready and pod.keeps_running]
    refs = [
        f"{namespace}/{service.name}"
        for namespace in sorted({pod.namespace for pod in ready})
        for service in await cluster.services(namespace)
        if any(map(service.selects, ready))
    ]
    return await _count(cluster, refs, pods)


async def short_of_addresses(
    cluster: Cluster, before: Mapping[str, int], pods: Mapping[str, Pod]
) -> dict[str, str]:
    """Say of each Service that has fewer than `before` how many it has."""
    return {
        ref: f"the Service {ref} has {number} of its {before[ref]} ready addresses"
        for ref, number in (await _count(cluster, before, pods)).items()
        if number < before[ref]
    }


async def _count(
    cluster: Cluster, refs: Collection[str], pods: Mapping[str, Pod]
) -> dict[str, int]:
    numbers = {}
    for ref in refs:
        with suppress_status(403, 404):  # it has been deleted, or the cluster serves no Endpoints
            found = await cluster.endpoints(*ref.split("/"))
            # The Endpoints lag behind this node's own pods.
            here = [pods[uid] for uid in found.ready_here if uid in pods]
            serving = [pod for pod in here if pod.status.ready and not pod.status.terminating]
            # A pod that is out of its ReplicaSet and its replacement must not count as two.
            owned = sum(not pod.status.released for pod in serving)
            numbers[ref] = max(found.ready_elsewhere + owned, len(serving))
    return numbers
