"""Put the node back with no daemon: before the package goes, or when the agent refuses to start."""

import asyncio

from agent.core.errors import ApiError
from agent.core.record import Result
from agent.core.settings import Settings
from agent.daemon.adapters import Adapters
from agent.daemon.comeback import persist, restart_kubelet, restore_node
from agent.daemon.site import Site
from agent.drain.waiting import by, now
from agent.host.discovery import discover


async def return_directly(site: Site, settings: Settings, seconds: float) -> None:
    """`seconds` is how long to keep trying the API server."""
    layout = discover(site.paths, settings, site.store)
    adapters = Adapters(site.paths, site.systemd, settings, layout)
    try:
        if record := site.progress.load(site.boot_id):
            head = record.head
            if head.restart_kubelet:
                await site.bus.connect()
                await restart_kubelet(adapters, head)
            head.result = Result.CANCELLED if head.result is Result.RUNNING else head.result
            head.returned = True
            site.store.save_report(record)
            site.progress.clear()
            await site.hooks.run("resume", head.trigger, settings.hook_timeout)
        if adapters.layout.kubeconfig and not await by(
            now() + seconds, persist(lambda: restore_node(adapters))
        ):
            hint = "If the node is still cordoned, run 'kubectl uncordon' for it."
            raise ApiError("the API server did not answer, so the Node is as it was", hint)
    finally:
        await asyncio.gather(site.writer.flush(2), adapters.close())
        site.bus.close()
