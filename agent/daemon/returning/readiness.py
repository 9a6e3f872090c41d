"""Tell whether the node is really back after a boot."""

from agent.core.errors import NodegraceError
from agent.daemon.node.inventory import Inventory


async def not_ready(inventory: Inventory, boot_id: str, *, daemons_only: bool = False) -> list[str]:
    """List what is not ready yet: the API server, the Node, or else its pods."""
    adapters, watch = inventory.adapters, inventory.watch
    if not watch.live:
        return ["the API server"]
    pods = [
        pod
        for pod in watch.pods.values()
        if pod.restarts and not (pod.status.finished or pod.status.terminating)
        if pod.controller == "DaemonSet" or not daemons_only
    ]
    try:
        if not await adapters.cluster.is_ready(boot_id):
            return ["the Node to be Ready"]
        # Just after a boot, the API server can still show what was true before it.
        return [
            f"pod {pod.ref} to be ready"
            for pod in pods
            if not (pod.status.ready and await adapters.runtime.running(pod))
        ]
    except NodegraceError as error:
        return [f"an answer ({error.message})"]
