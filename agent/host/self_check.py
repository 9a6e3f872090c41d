"""Run `nodegrace check` for the daemon: in a child, since the checks cost memory for good."""

import json
import os
import sys

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.system.processes import on_host, run_command

TIMEOUT = 300.0


async def require_node_to_return(paths: Paths) -> None:
    """Raises HostError if the node would not come back from a reboot, or if that is unknown."""
    # The child is started as this process was, with `check` for `run` and the same --config.
    program, flags = sys.orig_argv[1 : 1 - len(sys.argv)], sys.argv[2:]
    argv = [sys.executable, *program, "check", "--before-reboot", "--output=json", *flags]
    try:
        done = await run_command(on_host(paths.proc, argv), TIMEOUT, os.environ)
    except HostError as error:
        raise HostError(f"'nodegrace check' failed: {error}") from error
    try:
        checks = json.loads(done.stdout)["checks"]
    except ValueError as error:
        raise HostError(f"'nodegrace check' failed: {done.output}") from error
    if failures := [each["message"] for each in checks if each["status"] == "fail"]:
        hint = "Run 'nodegrace check' there for the fix."
        raise HostError(f"the node would not come back: {'; '.join(failures)}", hint)
