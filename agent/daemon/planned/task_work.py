"""A task's part in a turn: when its steps run, whether a reboot follows, and the cordon after."""

import asyncio
import contextlib

from agent.core.errors import ApiError, HostError
from agent.core.obstacles import Obstacle
from agent.core.tasks import IDENTIFIER, Reboot, Step, Task
from agent.core.turn_state import SUCCESSES, Finished, TaskEnded, TurnOutcome
from agent.daemon.parts import Parts
from agent.daemon.planned.context import TurnContext
from agent.host.reboot_required import is_required

_POLL = 1.0


class TaskFailedError(Exception):
    """A step has failed, which ends the turn."""


async def perform(turn: TurnContext, task: Task, step: Step) -> int | None:
    """Return the step's exit status. Raises TaskFailedError."""
    result = await turn.host.tasks.perform(task, step, turn.name)
    if failure := result.failure(task, step):
        raise TaskFailedError(failure)
    if (request := turn.request) and (record := turn.coordinator.record):
        # A step has a deadline of its own, so the request's begins again after it.
        again = result.ended_at - request.started_at + turn.job.deadline
        if turn.host.tasks.is_of_this_boot(step) and again > request.available:
            request.available = again
            turn.host.drain_log.checkpoint(record)
    return result.status


async def why_left_alone(turn: TurnContext, task: Task) -> Finished | None:
    """Ask `needed`, unless the task has run here already, in a turn that was lost or overtaken."""
    if (record := turn.host.tasks.record_of(task)) and record.failed:
        raise TaskFailedError(record.failure)
    if record and record.is_complete:
        return Finished(TurnOutcome.DONE)
    if await perform(turn, task, Step.NEEDED):
        return Finished(TurnOutcome.NOT_REQUIRED, f"it does not need the task {task.name}")
    return None


async def why_no_reboot(turn: TurnContext, task: Task) -> Finished | None:
    try:
        if task.reboot is Reboot.IF_REQUIRED and await is_required(turn.host.paths):
            return None
    except HostError as error:
        return Finished(TurnOutcome.DONE, f"{turn.name} was not rebooted: {error.message}")
    return None if task.reboot is Reboot.ALWAYS else Finished(TurnOutcome.DONE)


def news_of_the_task(turn: TurnContext, outcome: TurnOutcome) -> TaskEnded | None:
    """A turn that is recovering has succeeded only if the record says so of every step."""
    if not (task := turn.job.task):
        return None
    if (record := turn.host.tasks.record_of(task)) and record.failed:
        return TaskEnded(TurnOutcome.TASK_FAILED, record.failure)
    if outcome not in SUCCESSES:
        return None
    if not (record and Step.RUN in record.begun):
        return TaskEnded(TurnOutcome.GAVE_UP, "it went down, and its task is not known to have run")
    if turn.parts.way_back.restored.is_set() and not record.is_complete:
        return TaskEnded(TurnOutcome.GAVE_UP, "it was taken back before its task was verified")
    return None


def cordon_of_a_task(parts: Parts) -> list[Obstacle]:
    """The cordon that only a person, or another try of the same task, can end."""
    record, node = parts.host.tasks.record, parts.inventory.adapters.client.known_name
    if not (record and record.unverified) or parts.host.tasks.at_work or record.is_to_be_verified:
        return []
    what = f"the cordon that stays since the task {record.unverified} failed"
    remedy = (
        f"See 'journalctl -t {IDENTIFIER}' on {node}. Mend the cause, and run the task there "
        f"again, or take the node back as it is (kubectl uncordon {node})."
    )
    return [Obstacle("task", what, remedy)]


async def until_verified(parts: Parts) -> None:
    """The way back waits for this before it lifts the cordon. It needs no stored turn."""
    tasks = parts.host.tasks
    while tasks.record and (tasks.unverified or tasks.at_work):
        adapters = parts.inventory.adapters
        if tasks.at_work:
            await tasks.until_idle(adapters.client.known_name)
        elif tasks.record.is_to_be_verified:
            await tasks.perform(tasks.record.task, Step.VERIFY, adapters.client.known_name)
        else:
            with contextlib.suppress(ApiError):  # the next look tries again
                # The watch may lag, so the API server has the last word.
                if adapters.own_node.is_schedulable and not await adapters.cluster.is_cordoned():
                    tasks.dismiss()
                    return
            await asyncio.sleep(_POLL)
