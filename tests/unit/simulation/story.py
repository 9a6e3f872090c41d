"""Plays a scenario: the real conductor, drain, Node patches and progress log, on virtual time."""

import asyncio
import contextvars
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import looptime
from agent.daemon.conductor import Conductor
from structlog.testing import capture_logs

from agent.core.errors import InputError
from agent.core.record import Outcome, Trigger
from agent.host.store import Progress
from agent.kube.cluster import Cluster
from agent.system.waiting import now, sleep_until, until_deadline
from tests.unit.simulation.api import Api, Watch
from tests.unit.simulation.kubelet import Kubelet
from tests.unit.simulation.runtime import Runtime, Volumes
from tests.unit.simulation.scenario import NEVER, TRIGGER_AT
from tests.unit.simulation.world import World, take

RESTART = 0.5
PROCESS = contextvars.ContextVar("process", default=None)


@dataclass
class Evidence:
    scenario: object
    diary: list
    marks_before: tuple
    marks_after: tuple = ()
    released_at: float = NEVER
    left_running: list = field(default_factory=list)  # at the release
    record: object = None
    kubelet_as_before: bool = True
    leftover_tasks: list = field(default_factory=list)
    log: list = field(default_factory=list)

    def happenings(self, *kinds, pod=None):
        return [each for each in self.diary if each.what in kinds and pod in (None, each.pod)]

    def __str__(self):
        return "\n".join(map(str, [self.scenario, *self.diary, *(e["event"] for e in self.log)]))


async def _nothing(*_):
    pass


class Host:
    """logind, systemd and the disk, as the conductor sees them."""

    def __init__(self, world, folder):
        self._world, self.folder = world, folder
        self.boot_id, self.going_down, self.report = "first", False, None
        self.held, self.released = True, asyncio.Event()

    def release(self):
        self.held = False
        if self.going_down:
            self.released.set()

    def release_after(self, _seconds):
        """The real backstop is left out, so that the drain has to end in time by itself."""

    async def is_cancelled(self):
        return not self.going_down

    async def cancelled(self):
        await asyncio.sleep(0.5)
        while self.going_down:
            await asyncio.sleep(0.5)

    def report_numbers(self):
        return [self.report.head.number] if self.report else []

    def load_report(self, _number):
        if not self.report:
            raise InputError("there is no report")
        return self.report

    def save_report(self, record):
        self.report = record

    async def run(self, _phase, _trigger, seconds):
        await take(max(0, min(seconds, self._world.scenario.hook_takes)))


class WatchedProgress(Progress):
    """Tells the diary what the agent reports of a pod."""

    def __init__(self, world, folder, store):
        super().__init__(folder, store)
        self._world = world

    def note_pod(self, entry):
        if entry.ended_at and entry.outcome is not Outcome.UNKNOWN:
            self._world.note("report", entry.name, str(len(self._world.running(entry.name))))
        super().note_pod(entry)


class Story:
    def __init__(self, scenario, folder):
        self.scenario, self.world = scenario, World(scenario)
        self.api, self.host = Api(self.world), Host(self.world, folder)
        self.runtime, self.volumes = Runtime(self.world), Volumes(self.world)
        self.kubelet = Kubelet(self.world, self.api, self.runtime, self.volumes)
        self.evidence = Evidence(scenario, self.world.diary, self.api.marks())
        self.conductor = self._context = None
        self._tasks, self._saved, self._countdown = set(), {}, list(scenario.crashes)
        self.world.on_note = self._count_down

    async def play(self):
        asyncio.get_running_loop().set_task_factory(self._make_task)
        for tenant in self.scenario.tenants:
            self.world.later(max(0, tenant.arrives_at - now()), lambda t=tenant: self._admit(t))
        await asyncio.sleep(1)
        self._saved = dict(self.api.pods) if self.scenario.saved_list else {}
        await sleep_until(TRIGGER_AT - 1)
        self._start_agent()
        await sleep_until(TRIGGER_AT)
        await self._drain()
        self.evidence.record = self.host.report
        await self._come_back()
        await self.kubelet.halt()
        await self.conductor.stop()
        await asyncio.sleep(0.1)
        self.evidence.leftover_tasks = [task.get_name() for task in self._tasks]
        return self.evidence

    async def _drain(self):
        scenario, host = self.scenario, self.host
        host.going_down = scenario.trigger in ("logind", "systemd")
        self.world.note("trigger" if scenario.trigger else "no trigger")
        self._trigger()
        if scenario.trigger in ("all", "evict"):
            arguments = Trigger.MANUAL, scenario.limit
            self._context.run(self.conductor.trigger, *arguments, whole=scenario.whole)
        ends_at = min(scenario.cancelled_at, TRIGGER_AT + scenario.available + 5)
        if await until_deadline(ends_at, host.released.wait()):
            self.evidence.released_at = now()
        self.evidence.left_running = self.world.running()

    async def _come_back(self):
        host, self._countdown = self.host, []
        rebooted = host.going_down and now() < self.scenario.cancelled_at
        host.going_down = False
        self.world.note("power off" if rebooted else "cancel")
        if rebooted:
            self._kill_agent()
            await self.kubelet.halt()
            self.world.power_off()
            host.boot_id = "second"
            self._start_agent()
        elif self.scenario.trigger != "logind":
            await asyncio.sleep(0 if self._context else RESTART + 0.01)
            self.conductor.call_off("root asked to resume")
        await asyncio.sleep(20)
        self.world.mended = True
        await asyncio.sleep(60)
        self.evidence.marks_after = self.api.marks()
        as_before = self.kubelet.running == self.kubelet.was_running and not self.kubelet.paused
        self.evidence.kubelet_as_before = rebooted or as_before

    def _admit(self, tenant):
        if not tenant.arrives_at or (self.kubelet.running and not self.api.outage()):
            self.world.start(tenant)
            self.api.put(tenant.pod.name, tenant.pod)
            self.api.node["status"]["volumesInUse"] += self.volumes.attachments(tenant.pod)

    def _trigger(self):
        if self.host.going_down and self._context:
            trigger = Trigger(self.scenario.trigger)
            self._context.run(self.conductor.trigger, trigger, self.scenario.limit)

    def _start_agent(self):
        if self._context:
            return
        host, world = self.host, self.world
        folder = Path("/dev/null/run") if "disk" in self.scenario.faults else host.folder
        site = SimpleNamespace(boot_id=host.boot_id, store=host, hooks=host)
        site.progress = WatchedProgress(world, folder, host)
        site.writer = site.log = SimpleNamespace(flush=_nothing)
        guard = SimpleNamespace(lock=host, cancelled=host.cancelled, review=lambda: None)
        guard.is_cancelled = host.is_cancelled
        adapters = SimpleNamespace(runtime=self.runtime, kubelet=self.kubelet, volumes=self.volumes)
        adapters.cluster, adapters.why_unreachable = Cluster(self.api), self.api.why_unreachable
        inventory = SimpleNamespace(adapters=adapters, freeze=lambda: None, thaw=_nothing)
        inventory.watch, inventory.attempted = Watch(self.api, self._saved), asyncio.Event()
        self.conductor = Conductor(site, guard, inventory, self.scenario.settings)
        self._context = contextvars.Context()
        self._context.run(PROCESS.set, self.conductor)
        self._context.run(self.conductor.start)
        self._trigger()

    def _make_task(self, loop, work, context=None):
        task = asyncio.Task(work, loop=loop, context=context)
        if process := context.get(PROCESS) if context is not None else PROCESS.get():
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            if process is not self.conductor or not self._context:
                task.cancel()
        return task

    def _kill_agent(self):
        self._context = None
        for task in self._tasks:
            task.cancel()

    def _count_down(self, _what):
        if self._countdown and self._context:
            self._countdown[0] -= 1
            if self._countdown[0] <= 0:
                del self._countdown[0]
                asyncio.get_running_loop().call_soon(self._crash, context=contextvars.Context())

    def _crash(self):
        if self._context:
            self._kill_agent()
            self.world.note("crash")
            self.world.later(RESTART, self._start_agent)


class _Loop(looptime.LoopTimeEventLoop, asyncio.SelectorEventLoop):
    pass


def play(scenario):
    def make_loop():
        return _Loop(start=TRIGGER_AT - 10, noop_cycles=0, idle_timeout=0)

    with (
        tempfile.TemporaryDirectory() as folder,
        capture_logs() as log,
        mock.patch("agent.drain.crowd.CROWD", scenario.crowd),
        asyncio.Runner(loop_factory=make_loop) as runner,
    ):
        evidence = runner.run(Story(scenario, Path(folder)).play())
    evidence.log = log
    return evidence
