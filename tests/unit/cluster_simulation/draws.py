"""Draw a cluster from a seed: its nodes, when each asks to reboot, and what goes wrong."""

import random
from dataclasses import dataclass

from tests.unit.simulation.scenario import NEVER
from tests.unit.simulation.setup import FULL, NONE, RELEASED_LOCK


@dataclass(frozen=True)
class NodePlan:
    name: str
    zone: str = ""
    control_plane: bool = False
    has_etcd: bool = False
    asks_at: float = NEVER
    boots_in: float = 20  # NEVER: it does not return
    etcd_starts_in: float = 5  # from the boot
    daemon_ready_in: float = 5
    daemon_is_broken: bool = False  # before the reboot too
    job_until: float = 0
    held_until: float = 0
    hook_until: float = 0
    fails_at: float = NEVER  # it loses its power
    fails_for: float = NEVER
    is_deleted: bool = False  # by an autoscaler, once it has been away for a while
    crashes_at: tuple = ()  # the agent does
    api_lost: tuple = (NEVER, 0)  # from when, and for how long
    resumes_at: float = NEVER


@dataclass(frozen=True)
class ClusterPlan:
    nodes: tuple
    level: str = FULL
    most: int = 1
    deadline: float = 1500
    latency: float = 0.02
    is_calm: bool = True  # nothing fails for good, so every node that asks has to reboot


def make_cluster(seed):
    dice = random.Random(seed)
    size, members = dice.randint(3, 6), dice.choice([0, 3, 3])
    level = dice.choice([FULL, FULL, FULL, RELEASED_LOCK, NONE if members else FULL])
    zones, is_calm = dice.choice([[""], ["a", "b"]]), dice.random() < 0.3
    labelled, spread = dice.random() < 0.7, dice.choice([0, 0, 2, 100])
    nodes = []
    for number in range(size):
        plan = {
            "zone": dice.choice(zones),
            "has_etcd": number < members,
            "control_plane": number < members and labelled,
            "asks_at": 10 + dice.uniform(0, spread),
            "boots_in": dice.choice([5, 20, 60]),
            "etcd_starts_in": dice.choice([1, 5, 60]),
            "daemon_ready_in": dice.choice([1, 5, 60]),
            "daemon_is_broken": dice.random() < 0.15,
            "crashes_at": tuple(dice.uniform(10, 200) for _ in range(dice.choice([0, 0, 1, 3]))),
        }
        for wait in ("job_until", "held_until", "hook_until"):
            plan[wait] = dice.choice([0, 0, 0, 0, dice.uniform(20, 150)])
        if dice.random() < 0.2:
            plan["api_lost"] = dice.uniform(5, 150), dice.choice([2, 20, 60])
        nodes.append(NodePlan(f"node{number}", **plan | ({} if is_calm else _bad_luck(dice))))
    most, latency = dice.choice([1, 1, 2, 3]), dice.choice([0.002, 0.02, 0.3])
    return ClusterPlan(tuple(nodes), level, most, 1500 if is_calm else 600, latency, is_calm)


def _bad_luck(dice):
    fails = {"fails_at": dice.uniform(0, 150), "fails_for": dice.choice([30, 120, NEVER])}
    kinds = [{}, {}, {}, fails, {"boots_in": NEVER}, {"resumes_at": dice.uniform(10, 100)}]
    return dice.choice(kinds) | {"is_deleted": dice.random() < 0.4}
