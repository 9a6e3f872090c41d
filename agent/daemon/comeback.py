"""Put the node back: in a new boot, after a cancelled shutdown, or when root says so."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from agent.core.errors import ApiError, ApiRefusedError, NodegraceError
from agent.core.events import Kind
from agent.core.record import Head
from agent.daemon.adapters import Adapters

LONGEST_PAUSE = 5.0

log = structlog.get_logger()
T = TypeVar("T")


async def persist(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until it works, however long that takes. The watch reports a missing API server."""
    pause = 0.25
    while True:
        try:
            return await attempt()
        except NodegraceError as error:
            log.debug(f"Trying again in {pause}s: {error}")
        await asyncio.sleep(pause)
        pause = min(LONGEST_PAUSE, pause * 2)


async def restart_kubelet(adapters: Adapters, head: Head) -> None:
    if head.restart_kubelet:
        await adapters.kubelet.start(afresh=head.unmounted)
        head.restart_kubelet = False
        log.info("Started the kubelet again", kind=Kind.NODE_RETURNED)


async def restore_node(adapters: Adapters) -> list[str]:
    """It does not wait for Ready, which may need a pod that the cordon keeps out."""
    try:
        undone = await adapters.cluster.restore()
    except ApiRefusedError as error:
        if error.status != 404:
            raise
        return []  # not registered, so not cordoned
    if undone:
        message = f"Removed the {' and the '.join(undone)} from the Node"
        log.info(message, kind=Kind.NODE_RETURNED)
        try:
            await adapters.cluster.post_event("NodeReturned", message, warning=False)
        except ApiError as error:
            log.debug(f"Could not post an Event: {error}")
    return undone
