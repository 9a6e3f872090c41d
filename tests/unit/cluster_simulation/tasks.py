"""Play a seed's cluster with a task in its rolls, and judge that too.

`python -m tests.unit.cluster_simulation.tasks FIRST COUNT` plays seeds, or tells one's story.
"""

import asyncio
import functools
import random
from dataclasses import dataclass, replace
from unittest import mock

from agent.core.rolls import Terms
from agent.core.tasks import Step, StepResult
from agent.system.waiting import now
from tests.unit.cluster_simulation import administrator, cluster
from tests.unit.cluster_simulation.draws import RollPlan, make_cluster
from tests.unit.cluster_simulation.judge import Judge
from tests.unit.cluster_simulation.report import report
from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL

STEP_TIMEOUT = 60
NEWS_TAKES = 30  # with a crash or a lost API server on the way
# With no reboot, `a_calm_roll_finishes` and `a_canary_is_verified_first` stand for these.
_COUNT_REBOOTS = "all_reboot_if_nothing_fails", "a_canary_goes_alone", "the_control_plane_goes_last"


@dataclass(frozen=True)
class TaskPlan:
    reboot: str
    seconds: dict  # by step
    fails: tuple = ()  # a node, and its step


@dataclass(frozen=True)
class Unit:
    node: str
    roll: str
    step: Step
    boot: int
    ends_at: float
    status: int


class TaskJudge(Judge):
    """It also stands for the steps' units, which outlive an agent and not a boot."""

    def __init__(self, task, played):
        super().__init__(played)
        self._task, self.units = task, {}

    def require(self, check, holds, detail):
        if check not in _COUNT_REBOOTS or self._task.reboot == "always":
            super().require(check, holds, detail)

    async def run_step(self, _paths, task, step, node, file):
        machine = self._machine(node)
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
            self._judge_a_step(machine, task.id, step)
            status, ends_at = (
                2 * (self._task.fails == (node, step)),
                now() + self._task.seconds[step],
            )
            self.units[node, task.id, step] = Unit(
                node, task.id, step, machine.boots, ends_at, status
            )
            self._cluster.note(machine, f"step {step}")
        unit = self.units[node, task.id, step]
        await asyncio.sleep(unit.ends_at - now())
        return StepResult(unit.status, ended_at=unit.ends_at)

    def note(self, machine, what, detail):
        super().note(machine, what, detail)
        if what == "power off":
            for key, unit in self.units.items():
                if unit.node == machine.name and unit.ends_at > now():
                    self.units[key] = replace(unit, ends_at=now(), status=-9)
        elif what == "uncordon" and machine.plan.resumes_at > now():
            self.require("the_cordon_waits_for_verify", not self._is_changed(machine), machine.name)

    def judge_the_end(self):
        super().judge_the_end()
        for machine in filter(self._is_changed, self._cluster.machines):
            has_failed = any(u.status for u in self.units.values() if u.node == machine.name)
            for check in ("no_slot_leaks", "no_cordon_stays", "no_lease_leaks"):
                if has_failed and self.broken.get(check, "").endswith(machine.name):
                    del self.broken[check]  # it keeps all three until a person comes
        progress = self._cluster.administrator.progress()
        for name, step in progress.steps.items() if progress else ():
            if step in ("done", "rebooted"):
                is_whole = all(self._has_passed(name, progress.roll.id, each) for each in Step)
                self.require("only_a_verified_node_is_called_done", is_whole, name)

    def _judge_a_step(self, machine, roll, step):
        name, said = machine.name, f"{machine.name}: {step}"
        self.require("no_step_begins_twice", (name, roll, step) not in self.units, said)
        earlier = list(Step)[: list(Step).index(step)]
        self.require(
            "steps_keep_their_order", all(self._has_passed(name, roll, s) for s in earlier), said
        )
        if step is Step.RUN and machine.api.is_registered:
            self.require("it_runs_on_a_cordoned_node", machine.api.is_cordoned, said)
        if step in (Step.BEFORE_DRAIN, Step.RUN):
            others = (m for m in self._cluster.machines if m is not machine and m.api.is_registered)
            busy = [m.name for m in others if self._is_changed(m) and m.plan.resumes_at > now()]
            self.require("no_more_work_than_may", len(busy) < self._plan.most, f"{said}, {busy}")
            failures = (u for u in self.units.values() if u.status > 0 and u.roll == roll)
            failed_at = min((unit.ends_at for unit in failures), default=NEVER)
            self.require("a_failure_stops_the_roll", now() < failed_at + NEWS_TAKES, said)
        if step is Step.RUN and self._plan.is_calm and self._plan.roll.canary:
            runs = [u.node for u in self.units.values() if u.step is Step.RUN]
            is_proven = not runs or self._has_passed(runs[0], roll, Step.VERIFY)
            self.require("a_canary_is_verified_first", is_proven, said)

    def _has_passed(self, node, roll, step):
        unit = self.units.get((node, roll, step))
        return bool(unit) and unit.ends_at <= now() and not unit.status

    def _is_changed(self, machine):
        runs = [u for u in self.units.values() if (u.node, u.step) == (machine.name, Step.RUN)]
        return bool(runs) and not self._has_passed(machine.name, runs[-1].roll, Step.VERIFY)

    def _machine(self, name):
        return next(each for each in self._cluster.machines if each.name == name)


def draw(seed):
    """The seed's own cluster, with a roll in the place of any requests of root's."""
    plan, dice = make_cluster(seed), random.Random(f"task {seed}")
    nodes = [replace(node, asks_at=NEVER) for node in plan.nodes]
    plan = replace(plan, nodes=tuple(nodes), roll=plan.roll or RollPlan(expires=3000), level=FULL)
    may_fail = not plan.is_calm and dice.random() < 0.4
    fails = (dice.choice(nodes).name, dice.choice(list(Step))) if may_fail else ()
    seconds = {
        step: dice.choice([0.1, 3] if step is Step.NEEDED else [0.1, 5, 25]) for step in Step
    }
    return plan, TaskPlan(dice.choice(["always", "never"]), seconds, fails)


def play(plan, task):
    judges = []

    def make_judge(played):
        judges.append(TaskJudge(task, played))
        return judges[0]

    def run_step(*given):
        return judges[0].run_step(*given)

    terms = functools.partial(Terms, task="patch", reboot=task.reboot, step_timeout=STEP_TIMEOUT)
    with (
        mock.patch.object(cluster, "Judge", make_judge),
        mock.patch.object(administrator, "Terms", terms),
        mock.patch("agent.host.tasks.unit.run_step", run_step),
    ):
        played = cluster.play(plan)
    played.diary.insert(0, f"{0:8.2f} {task}")
    return played


if __name__ == "__main__":
    report(lambda seed: play(*draw(seed)))
