"""Look at the live node once, for `plan` and `check`."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from agent.core.errors import ApiError, HostError
from agent.core.pods import Pod
from agent.core.services import Service, can_overlap
from agent.core.settings import Settings
from agent.daemon.node.adapters import Adapters
from agent.daemon.services import HostServices
from agent.host.kubelet.discovery import discover
from agent.host.paths import Paths
from agent.host.systemd.journal import Log
from agent.host.systemd.logind import Logind


@dataclass(frozen=True)
class Survey:
    pods: list[Pod]
    api_failure: ApiError | None
    limit: float | None  # logind's
    services: list[Service]  # those that an evicted pod could go on serving


@contextlib.asynccontextmanager
async def visit(paths: Paths, settings: Settings) -> AsyncIterator[tuple[HostServices, Adapters]]:
    """The bus is connected if it can be."""
    host = HostServices(paths, Log(paths.journal))
    adapters = Adapters(paths, host.systemd, settings, discover(paths, settings, host.store))
    try:
        with contextlib.suppress(HostError):
            await host.bus.connect()
        yield host, adapters
    finally:
        host.bus.close()
        await adapters.close()


async def survey(paths: Paths, settings: Settings) -> Survey:
    async with visit(paths, settings) as (host, adapters):
        limit = None
        with contextlib.suppress(HostError):
            limit = await Logind(host.bus).limit()
        pods, failure = await adapters.survey(host.store)
        services: list[Service] = []
        if not failure and adapters.kubelet.can_pause():
            with contextlib.suppress(ApiError):  # a drain would then go without them too
                for namespace in {pod.namespace for pod in pods if can_overlap(pod)}:
                    services += await adapters.cluster.services(namespace)
        return Survey(pods, failure, limit, services)
