"""nodegrace drain"""

import argparse

from agent.cli.follow import chosen_flags, follow, last_record, read_duration
from agent.cli.output import note, print_json, say
from agent.cli.report import as_json, went_well
from agent.core import values
from agent.core.status import State, Status
from agent.core.text import duration
from agent.host.paths import Paths
from agent.host.systemd.agent_interface import request_drain, request_with_options
from agent.host.systemd.bus import Bus


def main(arguments: argparse.Namespace) -> int:
    deadline = read_duration("--deadline", arguments.deadline)
    reason = values.reason(arguments.reason)
    paths = Paths.from_environment()

    async def ask(bus: Bus, status: Status) -> None:
        if not arguments.keep_budgets and arguments.output == "table":
            _say_what_it_may_cost(status, deadline)
        if reason or arguments.keep_budgets or arguments.stay_cordoned:
            flags = chosen_flags(arguments, "all", "keep-budgets", "stay-cordoned")
            await request_with_options(bus, "DrainWithOptions", flags, deadline, reason)
        else:  # which an older agent, in mid-upgrade, understands too
            await request_drain(bus, whole=arguments.all, deadline=deadline)

    goes_on = "the drain goes on. Undo it with 'nodegrace resume'."
    follow(paths, arguments, ask, lambda status: status.state is not State.DRAINING, goes_on)
    record = last_record(paths)
    if arguments.output == "json":
        print_json(as_json(record, paths.boot_id()))
    elif record.state.gave_up:
        note(f"gave up: {record.state.gave_up}")
    elif not record.state.returned and not record.state.shutting_down:
        unattended = " Or reboot: it undoes itself in 4 minutes." if record.state.whole else ""
        say(f"Undo it with 'nodegrace resume'.{unattended}")
    return int(not went_well(record))


def _say_what_it_may_cost(status: Status, deadline: float | None) -> None:
    most = duration(status.wanted_seconds)
    say(f"As in a shutdown, this overrides budgets and cuts graces to end within {most}.", "yellow")
    if deadline and deadline > status.wanted_seconds:
        say(f"--deadline {duration(deadline)} is capped at {most}.", "yellow")
    say("To wait for them instead, use --keep-budgets.", "yellow")
