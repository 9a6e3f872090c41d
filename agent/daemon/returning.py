"""Put the node back: in a new boot, after a cancelled shutdown, or when root says so."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import TypeVar

import structlog

from agent.core.errors import ApiError, ApiRefusedError, NodegraceError
from agent.core.events import Kind
from agent.core.phases import Phase, Trigger
from agent.core.record import DrainState, Record, Result
from agent.core.settings import Settings
from agent.daemon.adapters import Adapters
from agent.daemon.services import HostServices
from agent.drain.kubelet import KubeletOwner
from agent.host.kubelet.discovery import discover
from agent.kube.cluster import KubeletReport
from agent.kube.slots import Slots
from agent.system.waiting import now, until_deadline

LONGEST_PAUSE = 5.0
READY_WAIT = 10.0  # no longer, since Ready may need a pod that the cordon keeps out
_POLL = 0.25

log = structlog.get_logger()
T = TypeVar("T")


async def retry_forever(attempt: Callable[[], Awaitable[T]], longest: float = LONGEST_PAUSE) -> T:
    """It warns of nothing, since the pod watch reports a missing API server."""
    pause = 0.25
    while True:
        try:
            return await attempt()
        except NodegraceError as error:
            log.debug(f"Trying again in {pause}s: {error}")
        await asyncio.sleep(pause)
        pause = min(longest, pause * 2)


def drain_to_undo(host: HostServices, last: Record | None) -> Record | None:
    """For an agent that has no usable log of a drain in this boot. `last` is the last report."""
    unfinished = last if last and last.state.phase is not Phase.IDLE else None
    if unfinished and unfinished.state.boot_id != host.boot_id:
        unfinished.state.restart_kubelet = False  # the boot has started it
        if unfinished.state.returned:
            unfinished = None
    elif unfinished and not unfinished.state.returned:
        unfinished.state.restart_kubelet = unfinished.state.whole
    else:
        unfinished = None
    if host.progress.exists():
        log.warning(
            "The log of the last drain cannot be read, so undoing whatever it may have done",
            kind=Kind.DEGRADED,
        )
        unknown = DrainState(host.boot_id, Trigger.MANUAL, True, 0, now(), 0)
        unfinished = unfinished or Record(unknown)
        unfinished.state.restart_kubelet = True
    if unfinished:
        unfinished.state.unmounted = unfinished.state.restart_kubelet  # it may have
        unfinished.state.begin_return(Result.INTERRUPTED)
    return unfinished


def save_report(host: HostServices, record: Record) -> None:
    if record.state.number:  # one that stands in for an unreadable log has none
        host.store.save_report(record)


async def wait_for_kubelet_report(adapters: Callable[[], Adapters], boot_id: str) -> None:
    """Pods that were sent to the node before its kubelet is up could only wait there."""
    began_at, heard_at = now(), None
    while True:
        report = await retry_forever(lambda: _kubelet_report(adapters(), boot_id), longest=1)
        if report is KubeletReport.NOT_READY:
            heard_at = heard_at or now()
        if report in (None, KubeletReport.READY) or (heard_at and now() > heard_at + READY_WAIT):
            return
        await asyncio.sleep(_POLL if now() < began_at + 120 else LONGEST_PAUSE)


async def _kubelet_report(adapters: Adapters, boot_id: str) -> KubeletReport | None:
    try:
        return await adapters.cluster.kubelet_report(boot_id)
    except ApiRefusedError as error:
        if error.status != 404:
            raise
        return None


async def restore_node(adapters: Adapters, *, undo_all: bool) -> bool:
    """Whether the cordon stays, as root asked."""
    try:
        undone, stays = await adapters.cluster.restore(undo_all=undo_all)
    except ApiRefusedError as error:
        if error.status != 404:
            raise
        return False  # it is not registered, and so not cordoned
    if undone:
        message = f"Removed the {' and the '.join(undone)} from the Node"
        log.info(message, kind=Kind.NODE_RETURNED)
        with contextlib.suppress(ApiError):
            await adapters.cluster.post_event("NodeReturned", message, warning=False)
    return stays


async def return_without_daemon(
    host: HostServices, settings: Settings, seconds: float, *, undo_all: bool
) -> None:
    """Before the package goes, or when the agent refuses to start.

    `seconds` is how long to keep trying the API server.
    """
    layout = discover(host.paths, settings, host.store)
    adapters = Adapters(host.paths, host.systemd, settings, layout)
    try:
        record = host.progress.load(host.boot_id)
        if record := record or drain_to_undo(host, host.store.load_last_report()):
            if record.state.restart_kubelet:
                await host.bus.connect()
                await KubeletOwner(adapters.kubelet, host.progress, record).start()
            record.state.begin_return(Result.CANCELLED)
            record.state.enter(Phase.IDLE)
            save_report(host, record)
            host.progress.clear()
            await host.hooks.run("resume", record, settings.hook_timeout)
            if settings.max_unavailable and record.state.boot_id == host.boot_id:
                with contextlib.suppress(ApiError):  # docs/reboots.md says how to free it by hand
                    await until_deadline(now() + 5, Slots(adapters.client).give_back(lambda: True))
        if layout.kubeconfig and not await until_deadline(
            now() + seconds, retry_forever(lambda: restore_node(adapters, undo_all=undo_all))
        ):
            hint = "If the node is still cordoned, run 'kubectl uncordon' for it."
            raise ApiError("the API server did not answer, so the Node is as it was", hint)
    finally:
        await asyncio.gather(host.writer.flush(2), adapters.close())
        host.bus.close()
