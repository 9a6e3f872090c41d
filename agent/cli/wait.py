"""nodegrace wait"""

import argparse
import asyncio

from agent.cli.follow import read_duration
from agent.cli.output import print_json, say
from agent.core.errors import HostError, NotRunningError
from agent.core.text import duration, some_of
from agent.host.paths import Paths
from agent.host.systemd.agent_interface import agent_bus, call_agent
from agent.system.waiting import now, until_deadline

_POLL = 0.5
_STEADY = 2.0  # pods that had nowhere else to go arrive just after the cordon is lifted


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    most = read_duration("--timeout", arguments.timeout) or 0
    missing = asyncio.run(_wait(paths, most, quiet=arguments.output == "json"))
    if arguments.output == "json":
        print_json({"result": "timed-out" if missing else "ready", "waitingFor": missing})
    elif missing:
        raise HostError(f"still waiting for {some_of(missing)} after {duration(most)}")
    else:
        say("The node is back, and its pods are ready.")
    return int(bool(missing))


async def _wait(paths: Paths, most: float, *, quiet: bool) -> list[str]:
    missing = ["the agent"]

    async def until_steady() -> None:
        nonlocal missing
        troubled_at, shown = now(), None
        while True:
            if missing := await _look(paths):
                troubled_at = now()
                if missing != shown and not quiet:
                    say(f"Waiting for {some_of(missing)}")
                shown = missing
            elif now() >= troubled_at + _STEADY:
                return
            await asyncio.sleep(_POLL)

    await until_deadline(now() + most, until_steady())
    return missing


async def _look(paths: Paths) -> list[str]:
    try:
        async with agent_bus(paths) as bus:
            return list((await call_agent(bus, "Pending", True))[0])
    except (NotRunningError, HostError):
        return ["the agent"]
