"""Sets of pods across the nodes, with their controller, scheduler, Services and budgets."""

import random
from dataclasses import dataclass, replace

from agent.kube.endpointjson import SERVICE_LABEL
from tests.unit.cluster_simulation.draws import PUBLISHES_UNREADY
from tests.unit.simulation.scenario import tenant
from tests.unit.simulation.services import listing

SCHEDULES_EVERY = 2


@dataclass
class Member:
    plan: object
    name: str
    machine: object = None  # None while it is pending
    is_up: bool = False  # the truth
    seems_up: bool = False  # to the API server
    taken_by_turn: bool = False  # why it is not up
    taken_from: object = None  # the machine on which it last went down
    starts: int = 0


class Workloads:
    def __init__(self, cluster):
        self._cluster, self._dice = cluster, random.Random(0)
        self.members = {
            (name := f"{plan.name}-{number}"): Member(plan, name)
            for plan in cluster.plan.sets
            for number in range(len(plan.homes))
        }

    def start(self):
        machines = {each.name: each for each in self._cluster.machines}
        for member in self.members.values():
            home = member.plan.homes[int(member.name.rpartition("-")[2])]
            self._place(member, machines[home], starts_in=0)

    def siblings(self, member):
        return [m for m in self.members.values() if m.plan is member.plan and m is not member]

    def is_protected(self, name):
        member = self.members.get(name)
        is_guarded = member and member.plan.has_budget and member.seems_up
        return bool(is_guarded) and not all(each.seems_up for each in self.siblings(member))

    def note(self, machine, what, pod):
        """Follow what has just happened on that machine."""
        member = self.members.get(pod)
        if member and member.machine is machine and what in ("delete", "term"):
            if member.is_up:
                self._cluster.judge.member_is_taken(member, machine)
            self._take_down(member, by_turn=machine.is_in_a_turn)
            member.seems_up = False
            if what == "delete":
                machine.world.later(SCHEDULES_EVERY, self._schedule, member)
        elif what == "power off":
            for member in self._on(machine):
                self._take_down(member, by_turn=member.taken_by_turn and not member.is_up)

    def note_unreachable(self, machine):
        for member in self._on(machine):
            member.seems_up = False

    def note_boot(self, machine):
        for member in self._on(machine):
            if (pod := machine.api.pods.get(member.name)) and not pod.status.terminating:
                self._begin(member, member.plan.starts_in)

    def _on(self, machine):
        return [each for each in self.members.values() if each.machine is machine]

    def _take_down(self, member, *, by_turn):
        member.taken_by_turn = by_turn if member.is_up else member.taken_by_turn and by_turn
        member.taken_from = member.machine if member.is_up else member.taken_from
        member.is_up, member.starts = False, member.starts + 1

    def _schedule(self, member):
        """A set's pod is made again only once the last has gone."""
        world = self._cluster.machines[0].world
        if member.machine and member.name not in member.machine.api.pods:
            member.machine = None
        taken = [each.machine for each in self.siblings(member) if member.plan.stays_apart]
        free = [each for each in self._cluster.machines if each.takes_pods and each not in taken]
        if member.machine or not free:
            world.later(SCHEDULES_EVERY, self._schedule, member)
        else:
            self._place(member, self._dice.choice(free), member.plan.starts_in)

    def _place(self, member, machine, starts_in):
        plan, member.machine = member.plan, machine
        made = tenant(
            member.name,
            controller="ReplicaSet" if plan.is_pinned else "StatefulSet",
            controller_name=member.name if plan.is_pinned else plan.name,
            pinned=plan.is_pinned,
            labels={"app": plan.name},
            grace=5,
            budget=plan.name,
        )
        status = replace(made.pod.status, ready=False, ready_after=plan.starts_in)
        machine.admit(replace(made, pod=replace(made.pod, status=status)))
        self._begin(member, starts_in)

    def _begin(self, member, starts_in):
        machine, start = member.machine, member.starts + 1
        member.starts, member.seems_up = start, False
        machine.api.set_status(member.name, ready=False)

        def become_ready():
            if member.starts == start:
                member.is_up = member.seems_up = True
                machine.api.set_status(member.name, ready=True)

        machine.world.later(starts_in, become_ready)

    def listed(self, namespace):
        return listing(
            [
                {
                    "metadata": {"namespace": namespace, "name": plan.name},
                    "spec": {
                        "selector": {"app": plan.name},
                        "clusterIP": "None",
                        "publishNotReadyAddresses": plan.service == PUBLISHES_UNREADY,
                    },
                }
                for plan in self._plans(namespace)
                if plan.service
            ]
        )

    def slices(self, namespace):
        return [
            {
                "metadata": {"labels": {SERVICE_LABEL: plan.name}},
                "endpoints": [_endpoint(m) for m in self._of(plan) if m.machine],
            }
            for plan in self._plans(namespace)
            if plan.service
        ]

    def budgets(self, namespace):
        return [self._budget(plan) for plan in self._plans(namespace) if plan.has_budget]

    def _budget(self, plan):
        size, healthy = len(plan.homes), sum(each.seems_up for each in self._of(plan))
        numbers = {"expectedPods": size, "currentHealthy": healthy, "desiredHealthy": size - 1}
        return {
            "metadata": {"namespace": "default", "name": plan.name},
            "spec": {"maxUnavailable": 1, "selector": {"matchLabels": {"app": plan.name}}},
            "status": numbers | {"disruptionsAllowed": int(healthy == size)},
        }

    def _plans(self, namespace):
        return self._cluster.plan.sets if namespace == "default" else ()

    def _of(self, plan):
        return [each for each in self.members.values() if each.plan is plan]


def _endpoint(member):
    is_called_ready = member.seems_up or member.plan.service == PUBLISHES_UNREADY
    return {
        "addresses": [member.name],
        "nodeName": member.machine.name,
        "targetRef": {"uid": member.name, "name": member.name},
        "conditions": {"ready": is_called_ready, "serving": member.seems_up},
    }
