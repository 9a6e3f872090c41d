"""Run a program with a deadline, and abandon it if it hangs."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent.core.errors import HostError
from agent.core.text import seconds as span
from agent.host.paths import Paths

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_TAIL = 500


@dataclass(frozen=True)
class Finished:
    status: int
    output: str  # the end of it


async def run_command(
    argv: Sequence[str], seconds: float, environment: Mapping[str, str] | None = None
) -> Finished:
    # A file, since a pipe would stay open in whatever the program leaves running.
    with os.fdopen(os.memfd_create("output"), "w+b") as output:
        try:
            child = await asyncio.create_subprocess_exec(
                *argv,
                stdin=asyncio.subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={"PATH": _PATH, **(environment or {})},
                start_new_session=True,
            )
        except OSError as error:
            raise HostError(f"cannot run {argv[0]}: {error.strerror}") from error
        try:
            status = await asyncio.wait_for(child.wait(), max(0, seconds))
        except TimeoutError as error:
            raise HostError(f"it did not end within {span(seconds)}") from error
        finally:
            if child.returncode is None:
                with contextlib.suppress(ProcessLookupError, TimeoutError):
                    os.killpg(child.pid, signal.SIGKILL)
                    await asyncio.wait_for(child.wait(), 0.1)  # a dead mount may never let go
        output.seek(max(0, output.seek(0, os.SEEK_END) - _TAIL))
        return Finished(status, output.read().decode(errors="replace").strip())


async def run_on_host(
    paths: Paths, argv: Sequence[str], seconds: float, environment: Mapping[str, str] | None = None
) -> None:
    """Run in the host's mount namespace: the unit has its own, and most of it is read-only."""
    host, own = paths.proc / "1/ns/mnt", paths.proc / "self/ns/mnt"
    if host.exists() and not host.samefile(own):
        argv = ["nsenter", f"--mount={host}", "--", *argv]
    done = await run_command(argv, seconds, environment)
    if done.status:
        said = f": {done.output}" if done.output else ""
        raise HostError(f"it exited with status {done.status}{said}")
