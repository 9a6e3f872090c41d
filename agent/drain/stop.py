"""Stop a pod in place, doing the kubelet's part: hooks, main containers, then sidecars."""

import asyncio
import contextlib
import math
from collections.abc import Sequence

from agent.core.errors import ContainerError
from agent.core.events import Kind
from agent.core.pods import Container
from agent.core.record import Outcome
from agent.core.roles import Role
from agent.drain.context import Turn
from agent.drain.waiting import by, first, now

AFTER_HOOK = 2.0  # the least that the kubelet leaves between a hook's end and the kill
RUNTIME_LAG = 2.0  # when the runtime sends the signal, we do not know just when it does
NOT_READY_WAIT = 1.0
_RETRY = 0.5


async def stop_in_place(turn: Turn, *, maybe_signalled: bool) -> list[Container]:
    """Returns the containers that it stopped."""
    await turn.drain.stop_kubelet()
    if not await running(turn):
        return []
    await _leave_endpoints(turn)
    resumed = turn.entry.hooked or turn.entry.signalled
    began_at = turn.entry.began_at if resumed and turn.entry.began_at else now()
    if not resumed:
        turn.begin("evicted, and stopping in place" if turn.entry.deleted else "stopping in place")
    return await terminate(turn, began_at, maybe_signalled=maybe_signalled)


async def running(turn: Turn) -> list[Container]:
    """Waits out a runtime that is restarting, for as long as the pod could have taken."""
    gives_up_at = min(turn.window.opened_at + turn.entry.grace + RUNTIME_LAG, turn.window.kill_at)
    while True:
        try:
            return await turn.drain.ports.runtime.running(turn.pod)
        except ContainerError:
            if now() >= gives_up_at:
                raise
        await asyncio.sleep(_RETRY)


async def terminate(
    turn: Turn, began_at: float, *, maybe_signalled: bool, hooks: bool = True
) -> list[Container]:
    """`maybe_signalled`: the kubelet may have begun, and only the runtime knows how far it got."""
    through_runtime = maybe_signalled or turn.pod.own_stop_signal
    ends_at = min(began_at + turn.entry.grace, turn.window.kill_at)
    # However late the step runs, hooks and elders leave the stop signal some time to work.
    signal_by = max(turn.window.kill_at - AFTER_HOOK, (now() + turn.window.kill_at) / 2)
    signal_by = min(signal_by, ends_at)
    stopped: list[Container] = []

    async def stop(container: Container, elders: Sequence[Container]) -> None:
        if hooks and container.has_hook:
            await _run_hook(turn, container, began_at, signal_by)
        if elders:
            await by(signal_by, all_exited(turn, elders))
        kill_at = ends_at
        if container.id not in turn.entry.signalled and (container.has_hook or elders):
            kill_at = min(max(ends_at, now() + AFTER_HOOK), turn.window.kill_at)
        await _end(turn, container, kill_at, through_runtime=through_runtime)

    # Again and again, since the kubelet may have had one more container under way.
    while containers := await running(turn):
        stopped += containers
        async with asyncio.TaskGroup() as group:
            for container in containers:
                group.create_task(stop(container, _stopping_before(turn, container, containers)))
    return stopped


async def all_exited(turn: Turn, containers: Sequence[Container]) -> None:
    for container in containers:
        await turn.drain.ports.runtime.exited(container)


def _stopping_before(turn: Turn, container: Container, others: list[Container]) -> list[Container]:
    """A sidecar outlives the main containers, and the sidecars that started after it."""
    sidecars = turn.pod.sidecars
    if container.name not in sidecars:
        return []
    earlier = sidecars[: sidecars.index(container.name) + 1]
    return [other for other in others if other.name not in earlier]


async def _leave_endpoints(turn: Turn) -> None:
    drain, pod = turn.drain, turn.current()
    if pod and not turn.entry.deleted and turn.step.role is not Role.CONTROL_PLANE:
        marking = drain.api.beside("mark a pod not ready", drain.ports.cluster.mark_not_ready(pod))
        spare = turn.window.kill_at - now() - turn.entry.grace
        await asyncio.wait([marking], timeout=max(0, min(NOT_READY_WAIT * drain.scale, spare)))


async def _run_hook(turn: Turn, container: Container, began_at: float, ends_at: float) -> None:
    runtime, entry = turn.drain.ports.runtime, turn.entry
    if container.id in entry.signalled or now() >= ends_at:
        return
    ran_for = now() - began_at if container.id in entry.hooked else None
    if ran_for is None:
        entry.hooked.append(container.id)
        turn.save()
    try:
        await first(
            runtime.exited(container), runtime.run_hook(container, ends_at - now(), ran_for)
        )
    except ContainerError as error:
        turn.warn(Kind.HOOK_FAILED, f"the preStop hook of {container.name} failed: {error}")


async def _end(turn: Turn, container: Container, kill_at: float, *, through_runtime: bool) -> None:
    runtime, entry = turn.drain.ports.runtime, turn.entry

    def signal(*, guess: bool = False) -> bool:
        if container.id not in entry.signalled and runtime.signal(container, guess=guess):
            entry.signalled.append(container.id)
            turn.save()
        return container.id in entry.signalled

    async def ask_runtime() -> None:
        while True:
            with contextlib.suppress(ContainerError):
                await runtime.stop(container, max(1, math.ceil(kill_at - now() - 0.1)))
                await asyncio.sleep(_RETRY)  # its exit normally ends this wait
            if signal(guess=True):
                await runtime.exited(container)
            await asyncio.sleep(_RETRY)

    if container.id in entry.signalled or (not through_runtime and signal()):
        exited = await by(kill_at, runtime.exited(container))
    else:
        backstop_at = min(kill_at + RUNTIME_LAG, turn.window.kill_at)
        exited = await by(backstop_at, first(runtime.exited(container), ask_runtime()))
    if not exited:
        entry.outcome = Outcome.KILLED
        turn.save()
        await first(runtime.exited(container), _keep_killing(turn, container))


async def _keep_killing(turn: Turn, container: Container) -> None:
    while True:
        with contextlib.suppress(ContainerError):
            await turn.drain.ports.runtime.kill(container)
        await asyncio.sleep(_RETRY)
