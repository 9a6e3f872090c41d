"""Run one step as a transient unit, or follow the one that an earlier agent started."""

import asyncio
import contextlib
import fcntl
import json
import sys
import tempfile
from pathlib import Path

from agent.core.errors import HostError
from agent.core.tasks import IDENTIFIER, Step, StepResult, Task
from agent.host.files import write_atomically
from agent.host.paths import Paths
from agent.host.store.encoding import decode
from agent.host.tasks.folder import find_steps
from agent.system.processes import run_command
from agent.system.waiting import now

_TO_START, _TO_STOP = 30, 90  # the supervisor needs a minute for a step that cannot be killed
_POLL = 0.1


async def run_step(paths: Paths, task: Task, step: Step, node: str, file: Path) -> StepResult:
    """However often this is called with one `file`, the step begins at most once."""
    seconds, begun = task.timeout_of(step), file.with_suffix(".begun")
    try:
        if not begun.exists():
            if not (program := find_steps(paths, task.name).get(step)):
                return StepResult()
            environment = task.environment(step, node)
            described = {"program": str(program), "seconds": seconds, "environment": environment}
            if not file.exists():  # or a supervisor may have it locked
                write_atomically(file, json.dumps(described).encode(), 0o600)
            await _start(paths, file, step.unit, seconds)
        return await _follow(file, now() + seconds + _TO_STOP)
    except HostError as error:
        return StepResult(None, f"could not start ({str(error).rstrip('.')})")
    except OSError as error:
        return StepResult(None, f"could not be followed ({error.filename}: {error.strerror})")


async def ask_if_needed(paths: Paths, task: Task, node: str) -> bool:
    """For a preview, which keeps no record. Raises HostError if the task cannot say."""
    find_steps(paths, task.name)
    try:
        paths.run.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="needed-", dir=paths.run) as folder:
            result = await run_step(paths, task, Step.NEEDED, node, Path(folder, "step.json"))
    except OSError as error:
        raise HostError(f"cannot write in {paths.run}: {error.strerror}") from error
    if failure := result.failure(task, Step.NEEDED):
        raise HostError(failure)
    return result.status == 0


async def _start(paths: Paths, file: Path, unit: str, seconds: int) -> None:
    # The parameters are in the file, since systemd expands its arguments and shows them to anyone.
    # needrestart would restart the unit in mid-upgrade, if it could be stopped by hand.
    properties = f"RuntimeMaxSec={seconds + _TO_STOP}", "RefuseManualStop=yes"
    command = [str(paths("/usr/bin/systemd-run")), "--quiet", "--collect", "--no-block"]
    command += [f"--property={each}" for each in (*properties, f"SyslogIdentifier={IDENTIFIER}")]
    command += ["--description=A step of a nodegrace task", *([f"--unit={unit}"] if unit else [])]
    command += ["--", sys.executable, "-I", "-S", str(Path(__file__).with_name("supervisor.py"))]
    said, ends_at = "", now() + _TO_START
    # A refusal may only mean that the unit exists: an earlier agent's, which is about to begin.
    with contextlib.suppress(HostError):
        said = (await run_command([*command, str(file)], _TO_START)).output
    while not file.with_suffix(".begun").exists():
        if now() > ends_at:
            file.with_suffix(".begun").touch()  # or it could still begin, with nobody watching
            raise HostError(said or "systemd-run did not start it")
        await asyncio.sleep(_POLL / 4)


async def _follow(file: Path, ends_at: float) -> StepResult:
    while _is_locked(file):
        if now() > ends_at:
            return StepResult(None, "did not end, and could not be stopped")
        await asyncio.sleep(_POLL)
    try:
        return decode(json.loads(file.with_suffix(".ended").read_bytes()), StepResult)
    except FileNotFoundError:
        return StepResult(None, "was killed")


def _is_locked(file: Path) -> bool:
    with file.open() as described:
        try:
            fcntl.flock(described, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
