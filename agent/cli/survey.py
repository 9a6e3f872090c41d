"""Look at the live node once, for `plan` and `check`."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass

from agent.core.errors import ApiError, HostError
from agent.core.pods import Pod
from agent.core.settings import Settings
from agent.daemon.adapters import Adapters
from agent.daemon.site import Site
from agent.host.discovery import discover
from agent.host.journal import Log
from agent.host.logind import Logind
from agent.host.paths import Paths


@dataclass(frozen=True)
class Survey:
    pods: list[Pod]
    api_failure: ApiError | None
    limit: float | None  # logind's


@contextlib.asynccontextmanager
async def visit(paths: Paths, settings: Settings) -> AsyncIterator[tuple[Site, Adapters]]:
    """The bus is connected if it can be."""
    site = Site(paths, Log(paths.journal))
    adapters = Adapters(paths, site.systemd, settings, discover(paths, settings, site.store))
    try:
        with contextlib.suppress(HostError):
            await site.bus.connect()
        yield site, adapters
    finally:
        site.bus.close()
        await adapters.close()


async def survey(paths: Paths, settings: Settings) -> Survey:
    async with visit(paths, settings) as (site, adapters):
        limit = None
        with contextlib.suppress(HostError):
            limit = await Logind(site.bus).limit()
        return Survey(*await adapters.survey(site.store), limit)
