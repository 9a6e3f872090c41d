"""The same clusters, with a roll in the place of each node's own request."""

import asyncio
import random
from dataclasses import dataclass, replace
from unittest import mock

from agent.core.rolls import Roll, Terms
from agent.system.waiting import now
from tests.unit.cluster_simulation import cluster
from tests.unit.cluster_simulation.cluster import BEGINS, GOES, Cluster
from tests.unit.cluster_simulation.draws import ClusterPlan, make_cluster
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL

EPOCH, STARTS_AT, DEADLINE = 1e9, 10, 300
IS_NOT_BACK_AFTER = 2 * DEADLINE


@dataclass(frozen=True)
class RollPlan(ClusterPlan):
    pause: tuple = (NEVER, NEVER)  # from when, and until when
    cancelled_at: float = NEVER


def make_roll(seed):
    dice, base = random.Random(f"roll {seed}"), make_cluster(seed)
    nodes = [replace(node, asks_at=STARTS_AT) for node in base.nodes]
    if not base.is_calm:  # some wait for a Job until they give up, and some for a hook for long
        waits = [{}] * 4 + [{"job_until": 1000}, {"hook_until": 800}]
        nodes = [replace(node, **dice.choice(waits)) for node in nodes]
    paused_at = dice.choice([NEVER, dice.uniform(5, 150)])
    pause = paused_at, paused_at + dice.choice([5, 700])
    cancelled_at = dice.choice([NEVER] * 4 + [NEVER if base.is_calm else dice.uniform(10, 150)])
    terms = base.most, 2000, base.latency, base.is_calm
    return RollPlan(tuple(nodes), FULL, *terms, pause, cancelled_at)


class Rolling(Cluster):
    def __init__(self, plan, folder):
        self._slot_taken_at, self._gave_up_at = {}, NEVER
        super().__init__(plan, folder)
        for machine in self.machines:
            machine.ask_for_reboot = lambda: None

    async def play(self):
        boots = {each.name: each.host.boot_id for each in self.machines}
        roll = Roll.of(Terms("roll", int(EPOCH + STARTS_AT), DEADLINE), boots)
        for at, keys in (
            (STARTS_AT, {"roll": roll.text}),
            (self.plan.pause[0], {"paused": "true"}),
            (self.plan.pause[1], {"paused": None}),
            (self.plan.cancelled_at, {"roll": None}),
        ):
            if at < NEVER:
                asyncio.get_running_loop().call_at(at, lambda k=keys: self.setup.set_policy(**k))
        await super().play()

    def note(self, machine, what):
        super().note(machine, what)
        self._slot_taken_at = {
            name: self._slot_taken_at.get(name, now()) for name in self.setup.slots
        }
        if machine and what == "uncordon" and self._has_given_up(machine):
            self._gave_up_at = min(self._gave_up_at, now())

    def _has_given_up(self, machine):
        """A node that a pause has put back has not, and nor has one that has rebooted."""
        said = machine.agent.report().state.gave_up if machine.agent.report() else ""
        return "ran out" in said or "resume" in said

    def _judge_a_turn(self, machine, what):
        super()._judge_a_turn(machine, what)
        said, lost = f"{machine.name}: {what}", machine.plan.api_lost
        looked_at = now() - 2 - 15 * self.plan.latency
        if what == BEGINS and lost[0] < now() <= sum(lost) + 5:
            return  # it had looked before it lost the API server
        self._require("none_goes_after_a_cancel", looked_at < self.plan.cancelled_at, said)
        # The mark needs the API server and a running agent, which a node may lack for a while.
        hindered = any(m.plan.crashes_at or m.plan.api_lost[1] for m in self.machines)
        heard_at = self._gave_up_at + (65 if hindered else 0)
        self._require("none_goes_after_one_gave_up", looked_at < heard_at, said)
        oldest = min(self._slot_taken_at.values(), default=NEVER)
        self._require(
            "none_goes_while_one_is_not_back", looked_at < oldest + IS_NOT_BACK_AFTER, said
        )
        if what == BEGINS:
            paused_at, until = self.plan.pause
            self._require(
                "none_begins_in_a_pause", not (paused_at < looked_at < now() < until), said
            )

    def _judge_the_end(self):
        super()._judge_the_end()
        for machine in self.machines if self.plan.is_calm else ():
            self._require(
                "all_reboot_if_nothing_fails", machine.world.has_noted(GOES), machine.name
            )


def _virtual_time():
    return EPOCH + now()


def play(plan):
    random.seed(0)  # for the agents' spread
    with mock.patch("time.time", _virtual_time):
        return cluster.play(plan, Rolling)
