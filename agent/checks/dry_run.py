"""Make each request that a drain makes, as a dry run."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from agent.core.errors import ApiError, EvictionRefusedError
from agent.core.pods import Pod
from agent.core.settings import Settings
from agent.kube.client import Client
from agent.kube.cluster import Cluster
from agent.kube.inspection import try_watch

TIMEOUT = 20.0
_GRACE = 30

Request = Callable[[], Awaitable[object]]


async def dry_run_requests(
    client: Client, settings: Settings, pods: Sequence[Pod]
) -> dict[str, ApiError | None]:
    """Return each request's error by the request's name, or None where it is allowed."""
    cluster = Cluster(client, dry_run=True)
    exclude = settings.exclude_from_load_balancers
    pod = max(pods, key=lambda p: (not p.status.terminating, p.replaceable), default=None)

    async def on_a_pod(request: Callable[[Pod], Awaitable[None]]) -> None:
        if not pod:
            raise ApiError("the node has no pod")
        await request(pod)

    requests: dict[str, Request] = {
        "watch pods": partial(try_watch, client),
        "read the Node": cluster.node,
        "set the Node's condition": partial(cluster.set_condition, "A dry run"),
        "post Events": partial(cluster.post_event, "Check", "A dry run", warning=False),
        "set pods' conditions": partial(on_a_pod, cluster.mark_not_ready),
    }
    if settings.evict or exclude:
        name = "cordon the Node" if settings.evict else "label the Node"
        requests[name] = partial(cluster.cordon, unschedulable=settings.evict, exclude=exclude)
    if settings.evict:
        requests["evict pods"] = partial(on_a_pod, partial(cluster.evict, grace=_GRACE))
        requests["delete pods"] = partial(on_a_pod, partial(cluster.delete, grace=_GRACE))
    results = await asyncio.gather(*map(_attempt, requests.values()))
    return dict(zip(requests, results, strict=True))


async def _attempt(request: Request) -> ApiError | None:
    try:
        await asyncio.wait_for(request(), TIMEOUT)
    except TimeoutError:
        return ApiError("the API server did not answer in time")
    except EvictionRefusedError:
        return None  # the request got as far as a budget or a webhook, so it is allowed
    except ApiError as error:
        return error
    return None
