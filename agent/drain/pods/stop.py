"""Stop a pod in place, doing the kubelet's part: hooks, main containers, then sidecars."""

import asyncio
import contextlib
import math
from collections.abc import Iterator, Sequence

from agent.core.errors import ContainerError
from agent.core.pod_entry import PodOutcome
from agent.core.pods import Container
from agent.core.roles import Role
from agent.drain.context import PodTermination
from agent.system.events import Kind
from agent.system.waiting import first_done, now, until_deadline

AFTER_HOOK = 2.0  # the least that the kubelet leaves between a hook's end and the kill
RUNTIME_LAG = 2.0  # a signal that goes through the runtime may arrive this much later
NOT_READY_WAIT = 1.0
OVERSLEPT = 0.05  # a timer that fires later than this shows that the agent itself was frozen
_RETRY = 0.5


class OversleptError(Exception):
    """The agent was frozen until too late in the step for a signal that it still has to send."""


async def stop_in_place(task: PodTermination) -> None:
    entry = task.entry
    if not await running(task):
        return
    begun = entry.hooked or entry.signalled or (entry.in_place_at and entry.may_be_signalled)
    if not (entry.began_at and begun):  # by an earlier process, or in an earlier step
        if task.window.is_last and now() >= task.window.kill_at and not entry.deleted:
            await asyncio.Future()  # the step closes, and systemd's SIGTERM beats a bare kill
        await _leave_endpoints(task)
        entry.in_place_at = now()
        task.begin("evicted, and stopping in place" if entry.deleted else "stopping in place")
    await terminate(task, entry.in_place_at or entry.began_at or now())


async def running(task: PodTermination) -> list[Container]:
    """List the pod's containers. A runtime that is down is waited for during the pod's grace."""
    entry, window = task.entry, task.window
    last_try_at = min(window.opened_at + entry.grace + RUNTIME_LAG, window.kill_at)
    while True:
        try:
            containers = await task.drain.ports.runtime.running(task.pod)
            break
        except ContainerError:
            if now() >= last_try_at:
                raise
        await asyncio.sleep(_RETRY)
    if new := [each.id for each in containers if each.id not in entry.containers]:
        entry.containers += new  # so that a restarted agent can ask how they ended
        task.save()
    return containers


async def terminate(task: PodTermination, began_at: float, *, hooks: bool = True) -> None:
    """Returns once none of the pod's containers runs. Its grace is counted from `began_at`."""
    window = task.window
    ends_at = min(began_at + task.entry.grace, window.kill_at)
    # However late the step runs, a hook or a wait must leave the stop signal some time to work.
    signal_by = min(ends_at, max(window.kill_at - AFTER_HOOK, (now() + window.kill_at) / 2))

    async def stop(container: Container, stop_after: Sequence[Container]) -> None:
        due_at = max(now(), signal_by)
        if hooks and container.has_hook:
            await _run_hook(task, container, began_at, signal_by)
        if stop_after:
            await until_deadline(signal_by, all_exited(task, stop_after))
        too_late = now() > max(due_at + OVERSLEPT, window.kill_at - AFTER_HOOK)
        if too_late and container.id not in task.entry.signalled:
            raise OversleptError
        kill_at = ends_at
        if container.id not in task.entry.signalled and (container.has_hook or stop_after):
            kill_at = min(max(ends_at, now() + AFTER_HOOK), window.kill_at)
        await _signal_and_wait(task, container, kill_at)

    # The kubelet may have been starting one more container, so look again after each round.
    while containers := await running(task):
        async with asyncio.TaskGroup() as group:
            for container in containers:
                group.create_task(stop(container, _stop_after(task, container, containers)))


async def all_exited(task: PodTermination, containers: Sequence[Container]) -> None:
    for container in containers:
        await task.drain.ports.runtime.exited(container)


def _stop_after(
    task: PodTermination, container: Container, others: list[Container]
) -> list[Container]:
    """A sidecar outlives the main containers, and the sidecars that started after it."""
    sidecars = task.pod.sidecars
    if container.name not in sidecars:
        return []
    earlier = sidecars[: sidecars.index(container.name) + 1]
    return [other for other in others if other.name not in earlier]


async def _leave_endpoints(task: PodTermination) -> None:
    drain, pod = task.drain, task.current()
    if pod and not task.entry.deleted and task.step.role is not Role.CONTROL_PLANE:
        cluster = drain.ports.cluster
        marking = drain.api.update("mark a pod not ready", lambda: cluster.mark_not_ready(pod))
        spare = task.window.kill_at - now() - task.entry.grace
        await drain.api.wait_for(marking, min(NOT_READY_WAIT * drain.scale, spare))


async def _run_hook(
    task: PodTermination, container: Container, began_at: float, ends_at: float
) -> None:
    runtime, entry = task.drain.ports.runtime, task.entry
    if container.id in entry.signalled or now() >= ends_at:
        return
    ran_for = now() - began_at if container.id in entry.hooked else None
    if ran_for is None:
        entry.hooked.append(container.id)
        task.save()
    try:
        hook = runtime.run_hook(task.current() or task.pod, container, ends_at - now(), ran_for)
        await first_done(runtime.exited(container), hook)
    except ContainerError as error:
        task.warn(Kind.HOOK_FAILED, f"the preStop hook of {container.name} failed: {error}")


async def _signal_and_wait(task: PodTermination, container: Container, kill_at: float) -> None:
    runtime, entry = task.drain.ports.runtime, task.entry

    def signal(*, guess: bool = False) -> bool:
        if container.id not in entry.signalled and runtime.signal(container, guess=guess):
            entry.signalled.append(container.id)
            task.save()
        return container.id in entry.signalled

    async def ask_runtime() -> None:
        task.route_through_runtime()
        while True:
            with _warning_of_failure(task):
                await runtime.stop(container, max(1, math.ceil(kill_at - now() - 0.1)))
                await asyncio.sleep(_RETRY)  # the container's exit normally ends this wait
            # The runtime has failed. A second SIGTERM is a lesser harm than none at all.
            if signal(guess=True):
                await runtime.exited(container)
            await asyncio.sleep(_RETRY)

    may_be_signalled = entry.may_be_signalled or entry.uid in task.drain.state.maybe_evicted
    directly = not (may_be_signalled or task.pod.own_stop_signal)
    if container.id in entry.signalled or (directly and signal()):
        await _wait_or_kill(task, container, kill_at)
    else:
        # The call stays open through the kill, so that a signal on its way is not lost.
        backstop_at = min(kill_at + RUNTIME_LAG, task.window.kill_at)
        await first_done(ask_runtime(), _wait_or_kill(task, container, backstop_at))


async def _wait_or_kill(task: PodTermination, container: Container, kill_at: float) -> None:
    runtime, entry = task.drain.ports.runtime, task.entry
    if not await until_deadline(kill_at, runtime.exited(container)):
        entry.outcome = PodOutcome.KILLED
        entry.presumed = True  # after a crash at this point, the runtime has to be asked
        task.save()
        await first_done(runtime.exited(container), _keep_killing(task, container))
        entry.presumed = False


async def _keep_killing(task: PodTermination, container: Container) -> None:
    while True:
        with _warning_of_failure(task):
            await task.drain.ports.runtime.kill(container)
        await asyncio.sleep(_RETRY)


@contextlib.contextmanager
def _warning_of_failure(task: PodTermination) -> Iterator[None]:
    try:
        yield
    except ContainerError as error:
        task.drain.runtime_warning.report(f"Going on without the runtime: {error}")
