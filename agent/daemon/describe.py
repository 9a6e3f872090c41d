"""Sum up the daemon's state in a word and a line."""

from dataclasses import replace

from agent import __version__
from agent.core.record import Result
from agent.core.settings import Settings
from agent.core.status import State, Status
from agent.core.text import count, printable, seconds
from agent.daemon.conductor import Conductor
from agent.daemon.guard import Guard
from agent.daemon.inventory import Inventory


def not_running(settings: Settings, cgroup_version: int) -> Status:
    return Status(
        state=State.UNPROTECTED,
        summary="Not running",
        lock_held=False,
        available_seconds=0,
        wanted_seconds=settings.wanted if settings.enabled else 0,
        node="",
        pods=0,
        api="not reached",
        cgroup_version=cgroup_version,
        version=__version__,
    )


def describe(
    cgroup_version: int, guard: Guard, inventory: Inventory, conductor: Conductor
) -> Status:
    base = not_running(conductor.settings, cgroup_version)
    status = replace(
        base,
        lock_held=guard.lock.held,
        available_seconds=min(guard.limit, base.wanted_seconds),
        node=inventory.node,
        pods=sum(not pod.status.finished for pod in inventory.watch.pods.values()),
        api=printable(inventory.problem) or "ok",
    )
    state, summary = _state(status, guard, conductor)
    return replace(status, state=state, summary=printable(summary))


def _state(status: Status, guard: Guard, conductor: Conductor) -> tuple[State, str]:
    if (head := conductor.active) and conductor.record:
        if head.result is Result.RUNNING:
            return State.DRAINING, f"Draining, for up to {seconds(head.available)}"
        then = "" if head.shutting_down else ". Undo it with 'nodegrace resume'"
        return State.DRAINED, f"Drained: {conductor.record.summary()}{then}"
    if not conductor.settings.enabled:
        return State.DISABLED, "Draining is off: the settings give pods 0s"
    if guard.standby:
        return State.STANDBY, "Standing by: the kubelet's own graceful shutdown is on"
    if guard.problem or not status.lock_held:
        return State.UNPROTECTED, f"Unprotected: {guard.problem or 'no inhibitor lock'}"
    summary = (
        f"Protecting {count(status.pods, 'pod')}, for up to {seconds(status.available_seconds)}"
    )
    if status.available_seconds < status.wanted_seconds:
        summary += f" (logind's limit; {seconds(status.wanted_seconds)} wanted)"
    return State.PROTECTED, summary + ("" if status.api == "ok" else "; no API server")
