"""The steps of the node's task, and their record. Each is stored as begun before it begins."""

import asyncio
import os
from collections.abc import Callable
from dataclasses import replace

from agent.core.errors import NodegraceError
from agent.core.lock import digest
from agent.core.tasks import IDENTIFIER, Step, StepResult, Task, TaskRecord
from agent.host.files import Writer
from agent.host.paths import Paths
from agent.host.store.encoding import encode
from agent.host.store.saved import read_stored
from agent.system.events import Kind, log
from agent.system.waiting import BackgroundTasks, now

_TO_WRITE = 30.0
_UNKNOWN = "(unknown)"  # no task can have this name


class TaskSteps:
    def __init__(
        self, paths: Paths, boot_id: str, writer: Writer, background: BackgroundTasks
    ) -> None:
        self._paths, self._boot_id = paths, boot_id
        self._writer, self._background = writer, background
        self._file, self._scratch = paths.state / "task.json", paths.run / "task"
        self._following: asyncio.Task[object] | None = None
        self.record: TaskRecord | None = None
        self.on_change: Callable[[], None] = lambda: None

    def load(self) -> None:
        if not os.path.lexists(self._file):
            return
        try:
            self.record = read_stored(self._file, "task", TaskRecord)
        except NodegraceError as error:
            message = f"{error.message}. A task may be half done, so any cordon stays"
            log.warning(message, kind=Kind.DEGRADED)
            self.record = TaskRecord(Task("", _UNKNOWN), unverified=_UNKNOWN)

    def record_of(self, task: Task | None) -> TaskRecord | None:
        return self.record if task and self.record and self.record.task.id == task.id else None

    def has_begun(self, task: Task | None, step: Step) -> bool:
        return bool((record := self.record_of(task)) and step in record.begun)

    def is_of_this_boot(self, step: Step) -> bool:
        return self._record.begun.get(step) == self._boot_id

    @property
    def unverified(self) -> str:
        """The name of the task that keeps the node cordoned, if one does."""
        return self.record.unverified if self.record else ""

    @property
    def at_work(self) -> str:
        """The title of the step that is running, if it may change the node."""
        step = self.record.running if self.record else None
        is_at_work = step and step is not Step.NEEDED
        return self.record.task.title_of(step) if self.record and step and is_at_work else ""

    def is_another_try(self, task: Task | None) -> bool:
        """Whether the task would end any cordon that an earlier one has left."""
        return bool(task and self.unverified in ("", _UNKNOWN, task.name))

    def take_up(self, task: Task) -> None:
        """No step may be at work."""
        if not self.record_of(task):
            if self._following:
                self._following.cancel()
            self._following = None
            self._change(TaskRecord(task, unverified=self.unverified))

    async def perform(self, task: Task, step: Step, node: str) -> StepResult:
        """Run the step, or give its result if it has run. It goes on if the caller is cancelled."""
        if self.at_work:
            await self.until_idle(node)
        self.take_up(task)
        if not self.has_begun(task, step):
            record, is_own = self._record, step is Step.RUN and self.is_another_try(task)
            unverified = task.name if is_own else record.unverified
            begun = record.begun | {step: self._boot_id}
            self._change(replace(record, begun=begun, unverified=unverified))
        await self.until_idle(node)
        return self._record.results[step]

    async def until_idle(self, node: str) -> None:
        """Follow the step that has begun, in this process or an earlier one, to its end."""
        while self.record and (step := self.record.running):
            if not self._following or self._following.done():
                following = self._follow(self.record.task, step, node)
                self._following = self._background.start("follow a task's step", following)
            await asyncio.wait([self._following])
            await asyncio.sleep(0.01)  # so that a follower that keeps failing cannot spin

    def dismiss(self) -> None:
        """A person has taken the node back, whatever the task has left."""
        if (record := self.record) and (record.unverified or record.failed):
            self._change(replace(record, unverified="", is_dismissed=True))

    async def _follow(self, task: Task, step: Step, node: str) -> None:
        result = await self._outcome(task, step, node)
        result = replace(result, ended_at=result.ended_at or now())
        record = replace(self._record, results=self._record.results | {step: result})
        if failure := result.failure(task, step):
            log.warning(f"The task has failed: {failure}", kind=Kind.TASK_FAILED)
        elif step is Step.VERIFY and record.unverified == task.name:
            record = replace(record, unverified="")
        self._change(record)

    async def _outcome(self, task: Task, step: Step, node: str) -> StepResult:
        # This is imported late, so that a node that runs no task spends no memory on it.
        from agent.host.tasks.unit import run_step

        if not self.is_of_this_boot(step):
            return StepResult(None, "was cut short when the host went down")
        file = self._scratch / f"{digest(task.id)}-{step}.json"
        if not (file.exists() or await self._writer.has_saved(self._file, _TO_WRITE)):
            return StepResult(None, f"was not begun, since {self._file} cannot be written")
        for old in self._scratch.glob("*"):
            if not old.name.startswith(f"{digest(task.id)}-"):
                old.unlink(missing_ok=True)
        if (self._paths.etc / "tasks" / task.name / step).exists():
            message = f"Running {task.title_of(step)}. See 'journalctl -t {IDENTIFIER}'"
            log.info(message, kind=Kind.TASK_STEP)
        return await run_step(self._paths, task, step, node, file)

    @property
    def _record(self) -> TaskRecord:
        assert self.record
        return self.record

    def _change(self, record: TaskRecord) -> None:
        self.record = record
        self._writer.save(self._file, encode({"task": record}))
        self.on_change()
