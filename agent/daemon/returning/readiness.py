"""Tell whether the node is really back after a boot."""

from agent.core.baseline import Baseline
from agent.core.errors import NodegraceError
from agent.core.pods import Pod
from agent.daemon.node.inventory import Inventory


async def not_ready(
    inventory: Inventory, boot_id: str, before: Baseline | None = None, *, every_pod: bool = False
) -> list[str]:
    """List what is not ready yet: the API server, the Node, or else the pods that were `before`."""
    adapters, watch = inventory.adapters, inventory.watch
    if not watch.live:
        return ["the API server"]

    async def status_is_fresh(pod: Pod) -> bool:
        # Just after a boot, the API server can still show what was true before it.
        running = {each.id for each in await adapters.runtime.running(pod)}
        reported = pod.status.container_ids.keys() or running
        return not running.isdisjoint(reported)

    try:
        if not await adapters.cluster.is_ready(boot_id):
            return ["the Node to be Ready"]
        pods = [pod for pod in watch.pods.values() if pod.keeps_running]
        unready = [pod for pod in pods if not (pod.status.ready and await status_is_fresh(pod))]
    except NodegraceError as error:
        return [f"an answer ({error.message})"]
    if before and not every_pod:
        unready = before.got_worse(unready)
    elif not every_pod:  # an earlier release began the reboot, or its record was lost
        unready = [pod for pod in unready if pod.controller == "DaemonSet" or pod.static]
    return [f"pod {pod.ref} to be ready" for pod in unready]
