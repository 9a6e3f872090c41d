"""The simulated node: what is really running and mounted, and a diary of what happened."""

import asyncio
from dataclasses import dataclass

from agent.core.pods import Container
from agent.system.waiting import now
from tests.unit.simulation.scenario import NEVER


async def take(seconds):
    await (asyncio.Event().wait() if seconds == NEVER else asyncio.sleep(seconds))


@dataclass(frozen=True)
class Happening:
    at: float
    what: str
    pod: str
    detail: str
    running: frozenset  # the boxes that ran at that moment, and had not been sent SIGKILL

    def __str__(self):
        return f"{self.at:9.3f}  {self.what} {self.pod} {self.detail}"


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
            self.world.later(self.behaviour.exits_after, self._exit)

    def kill(self):
        if not self.gone.is_set() and not self.killed:
            self.killed = self.doomed = True
            self.note("kill")
            self.world.later(NEVER if self.behaviour.unkillable else 0.01, self._exit)

    async def hook(self):
        self.note("hook")
        await take(self.behaviour.hook)

    def _exit(self):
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
        self._timers = []

    def start(self, tenant):
        for behaviour in tenant.containers:
            box = Box(self, tenant, behaviour)
            self.boxes[box.handle.id] = box
        if tenant.pod.persistent:
            self.mounted.add(tenant.pod.name)

    def running(self, name=None):
        boxes = self.boxes.values()
        return [box for box in boxes if name in (None, box.pod.name) and not box.gone.is_set()]

    def broken(self, *faults):
        """The first of these faults that is in force."""
        begun = (fault for fault in faults if self.scenario.faults.get(fault, NEVER) <= now())
        return None if self.mended else next(begun, None)

    def note(self, what, pod="", detail=""):
        running = frozenset(box for box in self.running() if not box.doomed)
        self.diary.append(Happening(now(), what, pod, detail, running))
        self.on_note(what)

    def later(self, seconds, action):
        if seconds != NEVER:
            self._timers.append(asyncio.get_running_loop().call_later(seconds, action))

    def power_off(self):
        for timer in self._timers:
            timer.cancel()
        self.boxes, self.mounted = {}, set()
