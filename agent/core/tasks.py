"""A task as the cluster or root asks for it, and what the node keeps of its steps.

The request holds a name and text. What runs is in the folder of that name, which root installs.
"""

import argparse
import enum
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from agent.core.errors import InputError
from agent.core.values import wrong

IDENTIFIER = "nodegrace-task"  # of the steps' output in the journal
STEP_TIMEOUT, NEEDED_TIMEOUT = 1800, 300
MOST_PARAMS, LARGEST_PARAMS = 16, 4096  # the bytes of all keys and values together
_QUOTED = 240  # characters of a step's output in a reason, which has room for 500

Params = tuple[tuple[str, str], ...]


class Step(enum.StrEnum):
    """Each is the name of a file."""

    NEEDED = "needed"
    BEFORE_DRAIN = "before-drain"
    RUN = "run"
    VERIFY = "verify"

    @property
    def phase(self) -> str:
        """What the node publishes while it runs."""
        return f"task-{self}"

    @property
    def unit(self) -> str:
        """The `needed` of an earlier request may still be running, so that has no fixed name."""
        return "" if self is Step.NEEDED else f"{IDENTIFIER}-{self}"


class Reboot(enum.StrEnum):
    IF_REQUIRED = "if-required"
    ALWAYS = "always"
    NEVER = "never"


@dataclass(frozen=True)
class Task:
    id: str  # of the roll, or of root's request. No step begins twice for one.
    name: str
    params: Params = ()
    reboot: Reboot = Reboot.IF_REQUIRED
    step_timeout: int = STEP_TIMEOUT

    @classmethod
    def parse(
        cls, request: str, name: str, params: Iterable[tuple[str, str]], reboot: str, seconds: float
    ) -> "Task":
        """Raises InputError."""
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name):
            raise wrong("the task's name", name, "up to 63 letters, digits, - and _, and no path")
        if reboot not in tuple(Reboot):
            raise wrong("--reboot", reboot, f"one of {', '.join(Reboot)}")
        timeout = max(1, round(seconds or STEP_TIMEOUT))
        return cls(request, name, _checked(tuple(params)), Reboot(reboot), timeout)

    def timeout_of(self, step: Step) -> int:
        return min(self.step_timeout, NEEDED_TIMEOUT) if step is Step.NEEDED else self.step_timeout

    def environment(self, step: Step, node: str) -> dict[str, str]:
        own = {"NODEGRACE_TASK": self.name, "NODEGRACE_STEP": str(step), "NODEGRACE_NODE": node}
        return own | {_variable(key): value for key, value in self.params}

    def title_of(self, step: Step) -> str:
        return f"the step {step} of the task {self.name}"


def add_task_options(command: argparse.ArgumentParser) -> None:
    """A node's own command and the plugin name a task alike."""
    command.add_argument("task", metavar="TASK")
    param = "give the task NODEGRACE_PARAM_KEY; it can be repeated"
    command.add_argument("--param", action="append", default=[], metavar="KEY=VALUE", help=param)
    after, choices = "whether a reboot follows (default: if-required)", list(map(str, Reboot))
    command.add_argument("--reboot", choices=choices, default=choices[0], help=after)
    each = "a step fails after this (default: 30m)"
    command.add_argument("--step-timeout", metavar="DURATION", help=each)


def split_params(given: Iterable[str]) -> Params:
    """Read the values of --param. Raises InputError."""
    parts = [each.partition("=") for each in given]
    for key, sign, _ in parts:
        if not sign:
            raise wrong("--param", key, "KEY=VALUE")
    return tuple((key, value) for key, _, value in parts)


def _variable(key: str) -> str:
    return f"NODEGRACE_PARAM_{key.upper().replace('-', '_')}"


def _checked(params: Params) -> Params:
    size = sum(len(f"{key}{value}".encode(errors="replace")) for key, value in params)
    if len(params) > MOST_PARAMS or size > LARGEST_PARAMS:
        message = f"a task takes at most {MOST_PARAMS} parameters, of {LARGEST_PARAMS} bytes in all"
        raise InputError(message, "Put the rest in a file on the nodes.")
    seen = set()
    for key, value in params:
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", key):
            raise wrong("a parameter's key", key, "a letter, and then letters, digits, - and _")
        if re.search("[\0\ud800-\udfff]", value):
            raise wrong(f"the parameter {key}", value, "it in UTF-8, with no NUL")
        if _variable(key) in seen:
            raise InputError(f"two parameters would set {_variable(key)}", "Give it once.")
        seen.add(_variable(key))
    return params


@dataclass(frozen=True)
class StepResult:
    status: int | None = 0  # None unless it exited by itself
    trouble: str = ""  # what happened instead, worded to follow the step's title
    output: str = ""  # the last lines that it printed
    ended_at: float = 0

    def failure(self, task: Task, step: Step) -> str:
        """Empty if it did not fail. Status 1 is the "no" of `needed`."""
        if self.status == 0 or (self.status, step) == (1, Step.NEEDED):
            return ""
        what = f"{task.title_of(step)} {self.trouble or f'exited with status {self.status}'}"
        lines = " | ".join(line.strip() for line in self.output.splitlines() if line.strip())
        if len(lines) > _QUOTED:
            lines = f"...{lines[-_QUOTED:]}"
        return f"{what}: {lines}" if lines else what


@dataclass(frozen=True)
class TaskRecord:
    """The last task that the node was asked for. It lasts through any number of boots."""

    task: Task
    begun: dict[Step, str] = field(default_factory=dict)  # the boot of each
    results: dict[Step, StepResult] = field(default_factory=dict)
    # A task whose `run` has begun and whose `verify` has not passed keeps the node cordoned.
    unverified: str = ""  # its name; it may be an earlier one
    is_dismissed: bool = False  # a person has taken the node back

    @property
    def running(self) -> Step | None:
        return next((step for step in self.begun if step not in self.results), None)

    @property
    def failed(self) -> Step | None:
        return next((s for s, result in self.results.items() if result.failure(self.task, s)), None)

    @property
    def failure(self) -> str:
        return self.results[step].failure(self.task, step) if (step := self.failed) else ""

    @property
    def is_to_be_verified(self) -> bool:
        has_run = Step.RUN in self.results and not self.failed
        return has_run and Step.VERIFY not in self.results and not self.is_dismissed

    @property
    def is_complete(self) -> bool:
        return Step.VERIFY in self.results and not self.failed
