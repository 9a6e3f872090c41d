"""nodegrace resume"""

import argparse
import asyncio
import os

from agent.cli.output import note, print_json, say
from agent.core.errors import NeedsRootError, NotRunningError, SettingsError
from agent.core.settings import Settings
from agent.host.config import load_settings
from agent.host.paths import Paths
from agent.host.systemd.agent_interface import agent_bus, call_agent


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    result = asyncio.run(_resume(paths, arguments))
    if arguments.output == "json":
        print_json({"result": result})
    else:
        say(f"{result}.")
    return 0


async def _resume(paths: Paths, arguments: argparse.Namespace) -> str:
    try:
        async with agent_bus(paths) as bus:
            return str((await call_agent(bus, "Resume"))[0])
    except NotRunningError as error:
        if not arguments.direct:
            hint = "Start it, or run 'nodegrace resume --direct'."
            raise NotRunningError(error.message, hint) from error
    if os.geteuid():
        raise NeedsRootError("only root may resume", "Use sudo.")
    # Not at the top: asking the agent needs none of the adapters.
    from agent.daemon.returning.way_back import return_without_daemon
    from agent.daemon.services import HostServices

    try:
        settings = load_settings(paths, arguments.config)
    except SettingsError as error:
        note(f"using the default settings. {error}")
        settings = Settings()
    host = HostServices(paths)
    host.log.install()
    await return_without_daemon(host, settings, resume=True)
    return "Nothing of a drain is left on this node"
