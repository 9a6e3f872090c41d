"""Play a whole cluster on virtual time."""

import asyncio
import random
import tempfile
from pathlib import Path
from unittest import mock

from structlog.testing import capture_logs

from agent.core.policy import POLICY
from agent.system.waiting import now
from tests.unit.cluster_simulation.administrator import Administrator
from tests.unit.cluster_simulation.draws import SOAK, STARTS_AT
from tests.unit.cluster_simulation.etcd import Etcd
from tests.unit.cluster_simulation.judge import Judge
from tests.unit.cluster_simulation.machine import Machine
from tests.unit.cluster_simulation.workloads import Workloads
from tests.unit.simulation.agent import simulated_host
from tests.unit.simulation.api import EPOCH
from tests.unit.simulation.loop import PROCESS, VirtualLoop
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import SetUp

LOOKS_EVERY, SETTLES_IN = 10, 200  # the slowest boot and recovery, or the alarm that there is none
_DULL = ("arrive", "exit", "report", "renew the lease", "release", "remove", "release the lock")


class Cluster:
    def __init__(self, plan, folder):
        self.plan, self.diary = plan, []
        self.judge = Judge(self)
        self.setup = SetUp(plan.level, lambda holders: self.note(None, f"slots: {holders}"))
        self.setup.maps[POLICY]["data"] = {"maxUnavailable": str(plan.most), "soak": f"{SOAK}s"}
        self.etcd = Etcd([node.name for node in plan.nodes if node.has_etcd], plan.latency)
        self.workloads, self.machines = Workloads(self), []
        self.machines += [Machine(node, self, folder) for node in plan.nodes]
        self.administrator = Administrator(self)
        self._news_at, self._stopped_at = 0, NEVER

    @property
    def broken(self):
        return self.judge.broken

    async def play(self):
        loop = asyncio.get_running_loop()
        try:
            for part in (*self.machines, self.workloads, self.administrator):
                part.start()
            running = [asyncio.create_task(machine.run()) for machine in self.machines]
            while not self._is_over():
                await asyncio.sleep(LOOKS_EVERY)
            self.judge.judge_the_end()
            self.judge.require("nothing_crashes", not any(t.done() for t in running), running)
            self.judge.require("nothing_crashes", not loop.complaints, loop.complaints)
        finally:
            await loop.unwind()

    def note(self, machine, what, happening=None):
        pod, detail = (happening.pod, happening.detail) if happening else ("", "")
        if what not in _DULL:
            self.diary.append(f"{now():8.2f} {machine.name if machine else '':6} {what} {pod}")
        if what != "refuse":
            self._news_at = now() if not pod.startswith("session") else self._news_at
        self.judge.note(machine, what, detail)
        if machine:
            self.workloads.note(machine, what, pod)
            self.judge.pod_is_touched(machine, what, pod)
            if what == "delete":
                self.judge.pod_is_evicted(machine)

    def _is_over(self):
        """It ends once nothing more is planned, and every agent is idle or has had its time."""
        if now() < self._last_plan() + LOOKS_EVERY:
            return False
        said = [m.published for m in self.machines if m.is_on and m.api.is_registered]
        is_idle = all(each and each.phase == "idle" for each in said)
        progress = self.administrator.progress() if self.plan.roll and is_idle else None
        # The plugin sees a stall or an expiry a moment before an agent has told of it.
        if progress and progress.state == "stopped" and self._stopped_at == NEVER:
            self._stopped_at = now()
            return False
        is_due = any(
            now() < m.well_at < NEVER or now() < m.broke_at + 20 < NEVER for m in self.machines
        )
        is_due |= any(not m.is_on and m.went_down_at < NEVER for m in self.machines)
        if is_idle and not (self.setup.slots or is_due or (progress and progress.is_under_way)):
            return now() > self._news_at + 3
        waits = any(each and each.phase not in ("idle", "recovering") for each in said)
        waits |= bool(self.plan.roll and self.administrator.progress().is_under_way)
        ranks = 3 if self.plan.roll and self.plan.roll.keep_going else 1
        since = max(self._news_at, self._last_plan())
        return now() > since + SETTLES_IN + (ranks * self.plan.deadline if waits else 0)

    def _last_plan(self):
        """The last moment at which something is planned to happen."""
        roll, moments = self.plan.roll, [STARTS_AT + 5, self.plan.lock_erased[0] + 5]
        if roll:
            moments += [roll.pause[1], roll.restored_at + 20, roll.again_at + 5]
            moments += [roll.window[0], min(roll.expires, 300)] if roll.window else []
        for node in self.plan.nodes:
            moments += [node.asks_at, sum(node.deregistered) + 20, sum(node.api_lost)]
            moments += [sum(node.cordoned) + 1]
            moments += [node.fails_at + node.fails_for, node.shuts_down_at + node.fails_for + 10]
            moments += [node.deleted_after + 80] if node.fails_at < 0 else []
        return max(each for each in moments if each < NEVER)


def _wall_clock():
    unit = getattr(PROCESS.get(), "unit", None)
    return EPOCH + now() + (unit.clock_ahead if unit else 0)


def play(plan):
    loop = VirtualLoop(start=0)
    random.seed(0)  # for the agents' own spread

    def add_place(_logger, _level, entry):
        unit = getattr(PROCESS.get(), "unit", None)
        return entry | {"at": loop.time(), "node": unit and unit.folder.name}

    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        capture_logs([add_place]) as log,
        simulated_host(publishes=True),
        mock.patch("time.time", _wall_clock),
    ):
        try:
            cluster = Cluster(plan, Path(folder))
            loop.run_until_complete(cluster.play())
        finally:
            loop.close()
    cluster.log = log
    if failures := [entry for entry in log if entry["log_level"] == "error"]:
        cluster.broken["nothing_crashes"] = failures[0]
    return cluster
