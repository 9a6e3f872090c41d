"""nodegrace reboot, and nodegrace poweroff"""

import argparse
import asyncio
import os
from collections.abc import Awaitable, Callable

from agent.cli.follow import follow, last_record, read_duration, send_request
from agent.cli.output import note, print_json, say
from agent.core import values
from agent.core.errors import HostError, InputError, NeedsRootError, NodegraceError, NotRunningError
from agent.core.modes import POLICIES, Action, Mode
from agent.core.status import Status
from agent.host.paths import Paths
from agent.host.reboot_required import judge
from agent.host.systemd.agent_interface import agent_bus
from agent.host.systemd.bus import Bus
from agent.host.systemd.logind import Logind
from agent.system.waiting import now, until_deadline

AGENT_WAIT = 2.5


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    action = Action(arguments.command)
    deadline = read_duration("--deadline", arguments.deadline)
    values.reason(arguments.reason)
    if arguments.kexec and arguments.now:
        raise InputError("--kexec is for a planned reboot", "Leave out --now.")
    if os.geteuid():
        raise NeedsRootError(f"only root may {action}", "Use sudo.")
    if arguments.if_required and not (verdict := asyncio.run(judge(paths))).is_required:
        for warning in verdict.uncleared:
            note(warning)
        message = "Another reboot would not help" if verdict.uncleared else "No reboot is required"
        return finish(arguments, "not-required", message)
    if arguments.dry_run or not (arguments.now or arguments.skip_check):
        # It is not imported at the top, since it takes seconds that a UPS may not have.
        from agent.cli import preflight

        if arguments.dry_run:
            return preflight.dry_run(paths, arguments, deadline)
        preflight.require_kubelet_to_return(paths, arguments)

    async def ask(bus: Bus, _status: Status | None = None) -> None:
        flags = "now", "in-place", "stay-cordoned", "unattended", "checked", "kexec"
        arguments.checked = not (arguments.now or arguments.skip_check)
        await send_request(bus, action.method, arguments, *flags)
        if not arguments.now and arguments.output == "table":
            say(f"The {action} goes on if you leave. Cancel it with 'nodegrace resume'.", "dim")

    if arguments.now:
        asyncio.run(_ask_agent_or_logind(paths, action, ask))
    else:
        goes_on = f"the {action} goes on. Cancel it with 'nodegrace resume'."
        if not is_going_down(status := follow(paths, arguments, ask, _is_over, goes_on)):
            why = why_given_up(paths, status) or "it was called off"
            return fail(arguments, "gave-up", why, preface=f"gave up the {action}: ")
    return finish(arguments, "shutting-down", "The host is going down")


async def _ask_agent_or_logind(
    paths: Paths, action: Action, ask: Callable[[Bus], Awaitable[None]]
) -> None:
    """A UPS has no second try, so the host has to go down whatever state the agent is in."""
    async with agent_bus(paths) as bus:
        try:
            if await until_deadline(now() + AGENT_WAIT, ask(bus)):
                return
            note("the agent does not answer, so asking logind")
        except NotRunningError:
            note("the agent is not running, so nothing will drain the node")
        except NodegraceError as error:
            note(f"the agent could not do it, so asking logind: {error}")
        logind = Logind(bus)
        try:
            await logind.shut_down(action, past_blockers=True)
        except HostError:
            if not await logind.preparing():  # a slow agent may have asked it after all
                raise


def _is_over(status: Status) -> bool:
    return status.request not in set(Action) or is_going_down(status)


def is_going_down(status: Status) -> bool:
    return status.trigger in POLICIES[Mode.SHUTDOWN].triggers


def why_given_up(paths: Paths, status: Status) -> str:
    if status.request:
        return f"a {status.request} has taken over"
    return last_record(paths).state.gave_up


def fail(
    arguments: argparse.Namespace, result: str, message: str, preface: str = "", **more: str
) -> int:
    if arguments.output == "table":
        raise HostError(f"{preface}{message}")
    print_json({"result": result, "message": message, **more})
    return 1


def finish(arguments: argparse.Namespace, result: str, message: str) -> int:
    if arguments.output == "json":
        print_json({"result": result, "message": message})
    else:
        say(f"{message}.")
    return 0
