"""The packages that dpkg has begun to install and has not finished."""

import re

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.system.processes import run_command

TIMEOUT = 30.0
_DATABASE = "/var/lib/dpkg"
# The audit also lists harmless things, such as a package with no checksums.
_UNFINISHED = re.compile("in a mess|not yet configured|half configured|half installed|trigger")


async def unfinished_packages(paths: Paths) -> list[str]:
    # A host that uses rpm can have dpkg too, with an empty database.
    if not (status := paths(f"{_DATABASE}/status")).is_file() or not status.stat().st_size:
        raise HostError("only dpkg keeps a record of unfinished packages, and it is not in use")
    done = await run_command(["dpkg", f"--admindir={paths(_DATABASE)}", "--audit"], TIMEOUT)
    if done.status > 1:
        raise HostError(f"dpkg --audit failed: {done.output}")
    names: list[str] = []
    for section in done.stdout.decode(errors="replace").split("\n\n"):
        if _UNFINISHED.search(section.partition("\n ")[0].replace("\n", " ")):
            names += re.findall(r"(?m)^ (\S+)", section)
    return list(dict.fromkeys(names))
