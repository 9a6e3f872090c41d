"""nodegrace reboot, and nodegrace poweroff"""

import argparse
import asyncio
import os

from agent.cli.follow import chosen_flags, follow, last_record, read_duration
from agent.cli.output import note, print_json, say
from agent.core import values
from agent.core.errors import HostError, NeedsRootError, NotRunningError
from agent.core.phases import Action, Trigger
from agent.core.status import Status
from agent.host.paths import Paths
from agent.host.reboot_required import is_required
from agent.host.systemd.agent_interface import agent_bus, request_with_options
from agent.host.systemd.bus import Bus
from agent.host.systemd.logind import Logind


def main(arguments: argparse.Namespace) -> int:
    action, paths = Action(arguments.command), Paths.from_environment()
    deadline = read_duration("--deadline", arguments.deadline)
    reason = values.reason(arguments.reason)
    if os.geteuid():
        raise NeedsRootError(f"only root may {action}", "Use sudo.")
    if arguments.if_required and not asyncio.run(is_required(paths)):
        return _finish(arguments, "not-required", "No reboot is required")
    if arguments.dry_run or not (arguments.now or arguments.skip_check):
        # Not at the top: these take seconds to load, and a UPS may not have them.
        from agent.cli import preflight

        if arguments.dry_run:
            return preflight.dry_run(paths, arguments)
        preflight.require_kubelet_to_return(paths, arguments)
    flags = chosen_flags(arguments, "now", "in-place", "stay-cordoned")

    async def ask(bus: Bus, _status: Status | None = None) -> None:
        await request_with_options(bus, action.method, flags, deadline, reason)
        if not arguments.now and arguments.output == "table":
            say(f"The {action} goes on if you leave. Cancel it with 'nodegrace resume'.", "dim")

    async def ask_at_once() -> None:
        async with agent_bus(paths) as bus:
            try:
                await ask(bus)
            except NotRunningError:
                note("the agent is not running, so nothing will drain the node")
                await Logind(bus).shut_down(action)

    if arguments.now:
        asyncio.run(ask_at_once())
    else:
        goes_on = f"the {action} goes on. Cancel it with 'nodegrace resume'."
        if not follow(paths, arguments, ask, _is_over, goes_on).request:
            why = last_record(paths).state.gave_up or "it was called off"
            if arguments.output == "table":
                raise HostError(f"gave up the {action}: {why}")
            print_json({"result": "gave-up", "message": why})
            return 1
    return _finish(arguments, "shutting-down", "The host is going down")


def _is_over(status: Status) -> bool:
    return not status.request or status.trigger in (Trigger.LOGIND, Trigger.SYSTEMD)


def _finish(arguments: argparse.Namespace, result: str, message: str) -> int:
    if arguments.output == "json":
        print_json({"result": result, "message": message})
    else:
        say(f"{message}.")
    return 0
