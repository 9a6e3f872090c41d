"""Play a whole cluster on virtual time, and judge promise 12 by what really happened."""

import asyncio
import tempfile
from collections import Counter
from pathlib import Path

from structlog.testing import capture_logs

from agent.system.waiting import now
from tests.unit.cluster_simulation.etcd import Etcd
from tests.unit.cluster_simulation.machine import Machine
from tests.unit.simulation.agent import simulated_host
from tests.unit.simulation.loop import VirtualLoop
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL, NONE, SetUp

SETTLES_IN = 250  # the slowest boot and recovery, after the last deadline
BEGINS, GOES = "cordon", "ask for the reboot"


class Cluster:
    def __init__(self, plan, folder):
        self.plan, self.diary = plan, []
        self.judged, self.broken = Counter(), {}
        self.setup = SetUp(plan.level, lambda holders: self.note(None, f"slots: {holders}"))
        self.setup.policy = {"maxUnavailable": str(plan.most)} if plan.most > 1 else {}
        self.etcd = Etcd([node.name for node in plan.nodes if node.has_etcd], plan.latency)
        self.machines = [Machine(node, self, folder) for node in plan.nodes]
        self._failed_at = -NEVER  # the last loss of power that no reboot led to

    async def play(self):
        loop = asyncio.get_running_loop()
        try:
            running = [asyncio.create_task(machine.run()) for machine in self.machines]
            ends_at = (
                max(node.asks_at for node in self.plan.nodes) + self.plan.deadline + SETTLES_IN
            )
            while now() < ends_at and not self._is_over():
                await asyncio.sleep(30)
            self._judge_the_end()
            self._require("nothing_crashes", not any(task.done() for task in running), running)
            self._require("nothing_crashes", not loop.complaints, loop.complaints)
        finally:
            await loop.unwind()

    def note(self, machine, what):
        self.diary.append(f"{now():8.2f} {machine.name if machine else '':6} {what}")
        if what == "power off" and not machine.host.reboot_asked.is_set():
            self._failed_at = now()
        if what == GOES or (what == BEGINS and not machine.host.preparing):
            self._judge_a_turn(machine, what)

    def _is_over(self):
        done = all(each.world.has_noted(GOES) and now() > each.well_at for each in self.machines)
        return done and not (self.setup.slots or self.etcd.holder)

    def _require(self, check, holds, detail):
        self.judged[check] += 1
        if not holds:
            self.broken.setdefault(check, f"at {now():.2f}: {detail}")

    def _judge_a_turn(self, machine, what):
        plan, said = machine.plan, f"{machine.name}: {what}"
        others = [each for each in self.machines if each is not machine and not each.is_deleted]
        rebooting = [each for each in others if each.is_rebooting]
        # It cannot know of what has happened since it looked, which takes some dozen requests.
        looked_at = now() - 1 - 15 * self.plan.latency
        if what == BEGINS:
            looked_at = min(
                looked_at, plan.api_lost[0] if now() <= sum(plan.api_lost) + 5 else NEVER
            )
        self._require(
            "hooks_and_holds_come_first", now() >= max(plan.hook_until, plan.held_until), said
        )
        self._require("work_is_finished", what == BEGINS or now() >= plan.job_until, said)
        if self.plan.level != NONE:
            seen = [
                each for each in others if self.plan.level == FULL and each.seen_down_at < looked_at
            ]
            away = sorted({each.name for each in rebooting + seen})
            self._require(
                "no_more_go_than_may", len(away) < self.plan.most, f"{said}, beside {away}"
            )
        for other in rebooting if self.plan.level != NONE else ():
            alone = not (plan.control_plane or other.plan.control_plane)
            self._require("the_control_plane_goes_alone", alone, f"{said}, beside {other.name}")
            self._require(
                "they_share_a_zone", plan.zone == other.plan.zone, f"{said}, {other.name}"
            )
        if plan.has_etcd and self._failed_at < looked_at:
            members = [each for each in self.machines if each.plan.has_etcd and each is not machine]
            gone = [m.name for m in members if m.name not in self.etcd.up or m.host.preparing]
            self._require("etcd_can_spare_it", not gone, f"{said}, without {gone}")

    def _judge_the_end(self):
        for machine in self.machines:
            name, reboots = machine.name, [each.what for each in machine.world.diary].count(GOES)
            self._require("none_reboots_twice", reboots <= 1, name)
            if machine.well_at < NEVER:
                self._require("no_slot_leaks", name not in self.setup.slots, name)
                self._require("no_cordon_stays", not machine.api.node["spec"], name)
                if len(self.etcd.up) > 1:
                    self._require("no_lease_leaks", name != self.etcd.holder, name)
            if machine.answer != "" or reboots:
                continue
            self._require("all_reboot_if_nothing_fails", not self.plan.is_calm, name)
            if machine.plan.fails_at == NEVER:
                told = [
                    e["message"]
                    for e in machine.api.events.values()
                    if e["reason"] == "DrainGaveUp"
                ]
                lost = machine.world.has_noted("crash")  # the Event may have gone with the process
                self._require("giving_up_is_explained", told or lost, name)
                # A node that waits asks about one holder every two minutes.
                looked_at = machine.plan.asks_at + self.plan.deadline - 125 * self.plan.most
                deleted = (each.name for each in self.machines if each.deleted_at < looked_at)
                stuck = [each for each in deleted if f"held by {each}" in str(told)]
                if self.plan.level == FULL and not lost:
                    self._require("a_deleted_nodes_slot_is_free", not stuck, told)


def play(plan, kind=Cluster):
    loop = VirtualLoop(start=0)
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        capture_logs() as log,
        simulated_host(),
    ):
        try:
            cluster = kind(plan, Path(folder))
            loop.run_until_complete(cluster.play())
        finally:
            loop.close()
    if failures := [entry for entry in log if entry["log_level"] == "error"]:
        cluster.broken["nothing_crashes"] = failures[0]
    return cluster
