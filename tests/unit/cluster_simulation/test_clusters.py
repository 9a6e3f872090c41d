"""Promise 12 on random clusters, and a planted fault for each of its checks."""

import itertools
from dataclasses import replace
from unittest import mock

import pytest

from agent.core import turns
from tests.unit.cluster_simulation.cluster import play
from tests.unit.cluster_simulation.draws import ClusterPlan, NodePlan, make_cluster
from tests.unit.simulation.setup import FULL, NONE

TURNS = "agent.daemon.turns"


@pytest.mark.parametrize(
    "seeds", [range(12), pytest.param(range(12, 500), marks=pytest.mark.extended)]
)
def test_a_planned_reboot_never_takes_the_cluster_down(seeds):
    assert {seed: found for seed in seeds if (found := play(make_cluster(seed)).broken)} == {}


def test_a_power_cut_just_after_the_slot_was_taken_does_not_keep_it_for_a_broken_pod():
    cut = NodePlan(
        "cut", asks_at=10, job_until=100, daemon_is_broken=True, fails_at=20, fails_for=30
    )
    cluster = play(ClusterPlan((cut, NodePlan("other", asks_at=30)), deadline=200, is_calm=False))
    assert any(line.endswith("slots: cut") for line in cluster.diary)
    assert (cluster.broken, cluster.setup.slots) == ({}, {})


async def _nothing(*_, **__):
    return []


async def _yes(*_):
    return True


def _judging(**changes):
    """The rules, as if every node had these properties."""

    def judge(own, rivals, others, most):
        rivals = {name: replace(slot, **changes) for name, slot in rivals.items()}
        others = {name: replace(node, control_plane=False) for name, node in others.items()}
        return turns.nodes_in_the_way(replace(own, **changes), rivals, others, most)

    return judge


def _has(wanted):
    return lambda plan: any(map(wanted, plan.nodes))


def _several(plan):
    return plan.most > 1 and plan.level != NONE


def _no_set_up(plan):
    return plan.level == NONE


def _never_returns(node):
    return node.boots_in > 60 and node.is_deleted


RULES = f"{TURNS}.other_nodes.nodes_in_the_way"
PLANTED = {
    "slots are not counted": ("no_more_go_than_may", RULES, lambda *_: [], bool),
    "Nodes that are down are not counted": (
        "no_more_go_than_may",
        RULES,
        lambda own, rivals, _, most: turns.nodes_in_the_way(own, rivals, {}, most),
        _has(lambda node: node.fails_at < 60 < node.fails_for),
    ),
    "the slot is free before the recovery": (
        "no_more_go_than_may",
        f"{TURNS}.recovery.Recovery.missing",
        _nothing,
        bool,
    ),
    "etcd is no part of the recovery": (
        "no_more_go_than_may",
        f"{TURNS}.recovery.Recovery._etcd",
        _nothing,
        _has(lambda node: node.has_etcd and node.etcd_starts_in > node.daemon_ready_in),
    ),
    "the control plane is not told apart": (
        "the_control_plane_goes_alone",
        RULES,
        _judging(control_plane=False),
        _several,
    ),
    "zones are not told apart": ("they_share_a_zone", RULES, _judging(zone=""), _several),
    "no lease is taken": (
        "etcd_can_spare_it",
        "agent.etcd.client.Etcd.take_lease",
        _yes,
        _no_set_up,
    ),
    "the members are not asked": (
        "etcd_can_spare_it",
        "agent.etcd.client.Etcd._problem_of",
        _nothing,
        _no_set_up,
    ),
    "the lease is kept": (
        "no_lease_leaks",
        "agent.etcd.client.Etcd.give_back_lease",
        _nothing,
        _has(lambda node: node.has_etcd),
    ),
    "the slot is kept": ("no_slot_leaks", f"{TURNS}.keeper.TurnKeeper._end_turn", _nothing, bool),
    "a pod that was never ready counts": (
        "all_reboot_if_nothing_fails",
        "agent.core.baseline.Baseline.got_worse",
        lambda _, unready: list(unready),
        lambda plan: plan.is_calm and any(node.daemon_is_broken for node in plan.nodes),
    ),
    "a deleted Node keeps its slot": (
        "a_deleted_nodes_slot_is_free",
        "agent.kube.nodes.Nodes.is_deleted",
        _nothing,
        lambda plan: plan.level == FULL and any(map(_never_returns, plan.nodes)),
    ),
    "hooks are not asked": (
        "hooks_and_holds_come_first",
        f"{TURNS}.turn.Turn._ask",
        _nothing,
        _has(lambda node: node.hook_until),
    ),
    "only Jobs are work": (
        "work_is_finished",
        "agent.daemon.requests.obstacles.Obstacles._runs_once",
        lambda _, pod: pod.controller == "Job",
        _has(lambda node: node.job_until),
    ),
    "giving up is silent": (
        "giving_up_is_explained",
        "agent.daemon.node.inventory.Inventory.warn",
        lambda *_: None,
        lambda plan: not plan.is_calm,
    ),
}


@pytest.mark.extended
@pytest.mark.parametrize("fault", PLANTED)
def test_random_seeds_catch_a_planted_fault(fault):
    check, target, replacement, could_show_it = PLANTED[fault]
    plans = itertools.islice(filter(could_show_it, map(make_cluster, itertools.count())), 30)
    with mock.patch(target, replacement):
        assert any(check in play(plan).broken for plan in plans)
