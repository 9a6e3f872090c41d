"""Run a program as a unit of its own, and collect what it prints."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent.core.errors import HostError
from agent.host.paths import Paths
from agent.system.processes import Finished, run_command

_TO_START_AND_STOP = 10


async def run_as_unit(
    paths: Paths,
    argv: Sequence[str],
    seconds: int,
    environment: Mapping[str, str],
    properties: Sequence[str] = (),
) -> Finished:
    """Raises HostError if systemd-run cannot start, or does not end in time."""
    command = [str(paths("/usr/bin/systemd-run")), "--quiet", "--wait", "--collect"]
    command += [f"--property={each}" for each in (*properties, f"RuntimeMaxSec={seconds}")]
    # Variables are passed by name, so that a proxy's password stays out of the process list.
    command += [f"--setenv={name}" for name in environment]
    words = [word.replace("$", "$$") for word in argv]  # systemd expands them
    try:
        paths.run.mkdir(parents=True, exist_ok=True)
        # --pipe would send descriptors over D-Bus. SELinux forbids that, and under some policies
        # the attempt cuts systemd itself off from the bus.
        with tempfile.TemporaryDirectory(prefix="output-", dir=paths.run) as folder:
            stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
            command += [f"--property=StandardOutput=file:{stdout}"]
            command += [f"--property=StandardError=file:{stderr}", "--", *words]
            done = await run_command(command, seconds + _TO_START_AND_STOP, environment)
            return Finished(done.status, _written(stdout), _written(stderr) + done.stderr)
    except OSError as error:
        raise HostError(f"cannot keep its output in {paths.run}: {error.strerror}") from error


def _written(file: Path) -> bytes:
    return file.read_bytes() if file.exists() else b""  # a unit that never started has no file
