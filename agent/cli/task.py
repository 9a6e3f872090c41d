"""nodegrace task"""

import argparse
import asyncio
import os
import socket

from agent.cli import preflight
from agent.cli.follow import follow, read_duration, send_request
from agent.cli.output import note, say
from agent.cli.reboot import fail, finish, is_going_down, why_given_up
from agent.core import values
from agent.core.errors import NeedsRootError
from agent.core.status import Status
from agent.core.tasks import Step, Task, split_params
from agent.daemon.services import HostServices
from agent.host.paths import Paths
from agent.host.systemd.agent_interface import agent_bus, read_status
from agent.host.systemd.bus import Bus
from agent.host.tasks.unit import ask_if_needed


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    deadline = read_duration("--deadline", arguments.deadline)
    seconds = read_duration("--step-timeout", arguments.step_timeout) or 0
    task = Task.parse("", arguments.task, split_params(arguments.param), arguments.reboot, seconds)
    values.reason(arguments.reason)
    if os.geteuid():
        raise NeedsRootError("only root may run a task", "Use sudo.")
    if not asyncio.run(_is_needed(paths, task)):
        return finish(arguments, "not-required", f"This node does not need the task {task.name}")
    if arguments.dry_run:
        return preflight.dry_run(paths, arguments, deadline)
    if not arguments.skip_check:
        preflight.require_kubelet_to_return(paths, arguments)

    async def ask(bus: Bus, _status: Status) -> None:
        arguments.checked = not arguments.skip_check
        more = task.name, dict(task.params), str(task.reboot), task.step_timeout * 10**6
        await send_request(bus, "RunTask", arguments, "unattended", "checked", "kexec", more=more)
        if arguments.output == "table":
            say("The task goes on if you leave.", "dim")

    goes_on = "the task goes on. See 'nodegrace status'."
    status = follow(paths, arguments, ask, lambda s: not s.task or is_going_down(s), goes_on)
    if not is_going_down(status) or status.task_failure:
        return _conclude(paths, arguments, status)
    if status.task_step or not _has_run(paths):
        return fail(arguments, "gave-up", "a shutdown has taken over", preface="gave up the task: ")
    return finish(arguments, "shutting-down", "The host is going down. 'nodegrace wait' follows it")


async def _is_needed(paths: Paths, task: Task) -> bool:
    async with agent_bus(paths) as bus:
        node = (await read_status(bus)).node or socket.gethostname()
    return await ask_if_needed(paths, task, node)


def _has_run(paths: Paths) -> bool:
    """Somebody else's shutdown can come while the node waits or evicts."""
    tasks = HostServices(paths).tasks
    tasks.load()
    return bool(tasks.record and Step.RUN in tasks.record.results)


def _conclude(paths: Paths, arguments: argparse.Namespace, status: Status) -> int:
    if status.task_failure:
        if arguments.output == "table":
            for line in status.task_output.splitlines():
                note(f"  {line}")
        message = f"{status.task_failure}. {status.remedy}".rstrip(". ")
        return fail(arguments, "task-failed", message, output=status.task_output)
    if why := why_given_up(paths, status):
        return fail(arguments, "gave-up", why, preface="gave up the task: ")
    return finish(arguments, "done", f"The task {arguments.task} is done")
