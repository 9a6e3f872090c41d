"""Get a stopped pod's volumes unmounted, and then detachable, before the storage pods go."""

import asyncio
import contextlib

import structlog

from agent.core.errors import ApiError, HostError
from agent.core.events import Kind
from agent.drain.context import Context, Turn
from agent.drain.waiting import by, now

_MOUNT_POLL = 0.1
_NODE_POLL = 0.5
_STUCK = "a volume stayed mounted"

log = structlog.get_logger()


async def release_volumes(turn: Turn) -> bool:
    """Whether none of the pod's persistent volumes is mounted any more."""
    drain, window = turn.drain, turn.window
    volumes = drain.ports.volumes
    if turn.entry.note == _STUCK:  # waited for already, before a crash
        return False
    try:
        if not turn.pod.persistent or not volumes.mounted(turn.pod):
            return True
        # The kubelet's unmount goes through the storage driver, so it has the first go.
        await by(window.kill_at, _left_to_the_kubelet(turn))
        if drain.kubelet_stopped.is_set() and volumes.mounted(turn.pod):
            drain.head.unmounted = True
            drain.ports.progress.note(drain.record)
            await volumes.unmount(turn.pod, window.closes_at - now())
        window.claim(now() - window.opened_at)
        if stuck := volumes.mounted(turn.pod):
            raise HostError(", ".join(stuck))
    except HostError as error:
        turn.entry.note = _STUCK
        turn.save()
        turn.warn(Kind.VOLUME_STUCK, f"leaving a volume mounted: {error}")
        return False
    return True


async def _left_to_the_kubelet(turn: Turn) -> None:
    drain = turn.drain
    while drain.ports.volumes.mounted(turn.pod) and not drain.kubelet_stopped.is_set():
        await asyncio.sleep(_MOUNT_POLL)


async def wait_for_detachable(drain: Context, still_needed: set[str], until: float) -> None:
    """A volume in `volumesInUse` cannot attach elsewhere for six minutes, and only the kubelet
    takes it out."""
    evicted = [entry for entry in drain.record.pods.values() if entry.deleted]
    waiting = {volume for entry in evicted for volume in entry.volumes} - still_needed

    async def cleared() -> None:
        while waiting:
            waiting.intersection_update(await drain.api.call(drain.ports.cluster.volumes_in_use()))
            await asyncio.sleep(_NODE_POLL if waiting else 0)

    with contextlib.suppress(ApiError):
        if waiting and not await by(until, cleared()):
            message = f"Still in use, so slow to attach elsewhere: {', '.join(sorted(waiting))}"
            log.warning(message, kind=Kind.VOLUME_STUCK)
