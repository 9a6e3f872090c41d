"""The simulated node: what is really running and mounted, and a diary of what happened."""

import asyncio
import contextvars
from typing import NamedTuple

from agent.core.pods import Container
from agent.system.waiting import now
from tests.unit.simulation.loop import PROCESS
from tests.unit.simulation.scenario import NEVER


async def take(seconds):
    await (asyncio.Future() if seconds == NEVER else asyncio.sleep(seconds))


class Happening(NamedTuple):
    at: float
    what: str
    pod: str
    detail: str
    by: str  # the process, if one did it
    running: tuple  # the boxes that ran at that moment, and had not been sent SIGKILL
    listed: dict  # the pods that the agent's watch showed

    def __str__(self):
        return f"{self.at:9.3f}  {self.by:7} {self.what} {self.pod} {self.detail}"


class Box:
    """A container."""

    def __init__(self, world, tenant, behaviour):
        self.world, self.tenant, self.behaviour = world, tenant, behaviour
        self.pod, self.name = tenant.pod, behaviour.name
        self.handle = Container(f"{self.pod.name}/{self.name}", self.name, bool(behaviour.hook))
        self.gone = asyncio.Event()
        self.killed = self.doomed = self.signalled_by_runtime = False

    def note(self, what):
        self.world.note(what, self.pod.name, self.name)

    def terminate(self):
        if not self.gone.is_set():
            self.note("term")
            self.world.later(self.behaviour.exits_after, self.exit)

    def kill(self):
        if not self.gone.is_set() and not self.killed:
            self.killed = self.doomed = True
            self.note("kill")
            self.world.later(NEVER if self.behaviour.unkillable else 0.01, self.exit)

    async def hook(self):
        self.note("hook")
        await take(self.behaviour.hook)

    def exit(self):
        if not self.gone.is_set():
            self.gone.set()
            self.note("exit")
            self.world.on_exit(self)


class World:
    def __init__(self, scenario):
        self.scenario = scenario
        self.tenants = {tenant.pod.name: tenant for tenant in scenario.tenants}
        self.boxes = {}
        self.mounted = set()
        self.diary = []
        self.mended = False
        self.on_exit = self.on_note = lambda _: None
        self.listed = dict
        self._outside = contextvars.Context()  # of every process

    def start(self, tenant):
        for behaviour in tenant.containers:
            box = Box(self, tenant, behaviour)
            self.boxes[box.handle.id] = box
        self.note("arrive", tenant.pod.name)
        if tenant.pod.persistent:
            self.mounted.add(tenant.pod.name)

    def running(self, uid=None):
        """`uid` is a pod's UID on the node."""
        boxes = self.boxes.values()
        return [box for box in boxes if uid in (None, box.pod.local_uid) and not box.gone.is_set()]

    def broken(self, *faults):
        """The first of these faults that is in force."""
        begins, lasts = self.scenario.faults, self.scenario.lasts
        for fault in () if self.mended else faults:
            if fault in begins and 0 <= now() - begins[fault] < lasts.get(fault, NEVER):
                return fault
        return None

    def mend(self):
        if not self.mended:
            self.mended = True
            self.note("mend")

    def note(self, what, pod="", detail="", by=None):
        running = tuple(box for box in self.running() if not box.doomed)
        by = by or getattr(PROCESS.get(), "name", "")
        self.diary.append(Happening(now(), what, pod, detail, by, running, self.listed()))
        self.on_note(what)

    def has_noted(self, *kinds, pod=None):
        return any(each.what in kinds and pod in (None, each.pod) for each in self.diary)

    def later(self, seconds, action, *arguments):
        if seconds != NEVER:
            loop = asyncio.get_running_loop()
            loop.call_later(max(0, seconds), action, *arguments, context=self._outside.copy())

    def power_off(self):
        for box in self.running():
            box.gone.set()
        self.boxes, self.mounted = {}, set()
