"""The promises on random clusters, and that the seeds can catch a fault in each."""

import contextlib
from dataclasses import replace
from unittest import mock

import pytest

from agent.core.lock import Slot
from tests.unit.cluster_simulation.cluster import play
from tests.unit.cluster_simulation.draws import (
    BOOT_TIMEOUT,
    ClusterPlan,
    NodePlan,
    RollPlan,
    SetPlan,
    make_cluster,
)
from tests.unit.cluster_simulation.planted import FAULTS
from tests.unit.simulation.scenario import NEVER


def moment_of(happening, cluster):
    lines = map(str.split, cluster.diary)
    return next(float(at) for at, *what in lines if what == happening.split())


@pytest.mark.parametrize(
    "seeds", [range(20), pytest.param(range(20, 500), marks=pytest.mark.extended)]
)
def test_turns_and_rolls_keep_their_promises(seeds):
    assert {seed: found for seed in seeds if (found := play(make_cluster(seed)).broken)} == {}


def test_an_agent_that_restarts_with_no_list_of_pods_still_evicts_them_in_turn():
    node = NodePlan("node0", asks_at=10, crashes_at=(24,), api_lost=(11, 20), boots_in=3)
    members = SetPlan("set0", ("node0", "node0", "node1"), starts_in=2, stays_apart=False)
    cluster = play(ClusterPlan((node, NodePlan("node1")), sets=(members,)))
    assert ("no_set_loses_two" in cluster.judge.judged, cluster.broken) == (True, {})


def test_a_member_whose_eviction_the_watch_has_missed_is_not_taken_to_be_back():
    members = SetPlan("set0", ("node0", "node0", "node1"), starts_in=40, stays_apart=False)

    def with_outage(at):
        nodes = NodePlan("node0", asks_at=10, api_lost=(at, 20)), NodePlan("node1")
        return play(ClusterPlan(nodes, latency=0.2, sets=(members,)))

    evicted_at = moment_of("node0 delete set0-0", with_outage(NEVER))
    cluster = with_outage(evicted_at + 0.13)
    assert ("no_set_loses_two" in cluster.judge.judged, cluster.broken) == (True, {})


def test_a_node_that_missed_a_cancellation_does_not_go_once_the_roll_is_restored():
    roll = RollPlan(cancelled_at=48, restored_at=63, window=(120, 3600))
    nodes = NodePlan("node0", api_lost=(44, 20)), NodePlan("node1")
    assert play(ClusterPlan(nodes, is_calm=False, roll=roll)).broken == {}


def test_a_slot_that_is_written_again_after_a_crash_still_claims_its_statefulset():
    first = NodePlan("node0", asks_at=10, crashes_at=(13,), loses_turn_file=True)
    nodes = first, NodePlan("node1", asks_at=35), NodePlan("node2")
    members = SetPlan("set0", ("node0", "node0", "node1"), stays_apart=False)
    terms = {"most": 2, "is_calm": False, "lock_erased": (30, "replaced")}
    assert play(ClusterPlan(nodes, sets=(members,), **terms)).broken == {}


def test_a_node_that_is_switched_off_as_it_recovers_has_only_the_time_for_a_boot():
    off = NodePlan("node0", boots_in=3, network_ready_in=20, shuts_down_at=26)
    cluster = play(
        ClusterPlan((off, NodePlan("node1", hook_until=15)), is_calm=False, roll=RollPlan())
    )
    assert moment_of("node0 boot", cluster) < 26
    assert moment_of("node1 run roll-stopped", cluster) < 26 + BOOT_TIMEOUT + 10
    assert cluster.broken == {}


def test_a_node_that_loses_its_power_in_its_soak_is_reported_soon_after_its_own_time():
    nodes = NodePlan("node0", boots_in=3, fails_at=32), NodePlan("node1", hook_until=15)
    cluster = play(ClusterPlan(nodes, is_calm=False, roll=RollPlan()))
    assert moment_of("node0 uncordon", cluster) < 32
    assert moment_of("node1 run roll-stopped", cluster) < 32 + BOOT_TIMEOUT + 130
    assert cluster.broken == {}


def test_a_node_that_root_has_rebooted_is_not_called_blocked_while_it_recovers():
    broken = NodePlan("node0", asks_at=9, boots_in=3, network_ready_in=NEVER)
    nodes, roll = (broken, NodePlan("node1")), RollPlan(expires=50)
    cluster = play(ClusterPlan(nodes, is_calm=False, roll=roll))
    said = [(m.boots, m.published.phase, m.published.roll_outcome) for m in cluster.machines]
    assert said == [(1, "recovering", ""), (0, "idle", "blocked")]


def test_a_short_loss_of_the_api_server_does_not_put_off_the_news_of_a_broken_pod():
    assert play(make_cluster(8_500_486)).broken == {}


def test_a_pod_that_another_turn_sends_to_a_recovering_node_has_time_to_start():
    assert play(make_cluster(257)).broken == {}


def test_the_statefulset_of_a_holder_that_is_deleted_gets_time_before_the_next_node_goes():
    assert play(replace(make_cluster(8_601_715), lock_erased=(NEVER, ""))).broken == {}


def test_a_node_that_boots_while_the_lock_is_being_made_again_finds_it():
    nodes = NodePlan("node0", boots_in=30), NodePlan("node1", hook_until=20)
    booted_at = moment_of("node0 boot", play(ClusterPlan(nodes, roll=RollPlan())))
    erased = booted_at - 1, "deleted"
    cluster = play(ClusterPlan(nodes, roll=RollPlan(), lock_erased=erased))
    assert (cluster.machines[0].published.is_set_up, cluster.broken) == (True, {})


@pytest.mark.parametrize("at", range(55, 80, 4))
def test_a_node_that_loses_its_turn_after_recovering_still_stops_the_roll_if_it_breaks(at):
    first = NodePlan("node0", storage_breaks_in=40, crashes_at=(at,), loses_turn_file=True)
    nodes = first, NodePlan("node1", hook_until=110)
    assert play(ClusterPlan(nodes, is_calm=False, roll=RollPlan())).broken == {}


def test_a_set_that_nothing_shows_gets_its_time_from_when_a_colleague_lifts_the_cordon():
    """Until then its pod has nowhere to go, since the only open Node has its sibling."""
    first = NodePlan("node0", asks_at=10, boots_in=3, cordoned=(5, 60))
    nodes = first, NodePlan("node1", asks_at=20), NodePlan("node2", cordoned=(5, 55))
    members = SetPlan("set0", ("node0", "node1"), starts_in=40)
    cluster = play(ClusterPlan(nodes, sets=(members,)))
    assert ("no_set_loses_two" in cluster.judge.judged, cluster.broken) == (True, {})


def test_a_cordon_that_a_colleague_never_lifts_delays_the_next_node_only_for_a_while():
    nodes = NodePlan("node0", cordoned=(5, NEVER)), NodePlan("node1"), NodePlan("node2")
    members = SetPlan("set0", ("node0", "node1"), starts_in=2)
    cluster = play(ClusterPlan(nodes, sets=(members,), roll=RollPlan(canary=0)))
    assert ("a_calm_roll_finishes" in cluster.judge.judged, cluster.broken) == (True, {})


def test_a_node_that_loses_its_turn_just_before_a_plain_shutdown_keeps_the_rolls_boot_timeout():
    off = NodePlan("node0", crashes_at=(15,), loses_turn_file=True, shuts_down_at=15.4)
    members = SetPlan("set0", ("node0", "node0"), stays_apart=False)
    nodes = off, NodePlan("node1", hook_until=20)
    terms = {"deadline": 120, "latency": 0.002, "is_calm": False}
    cluster = play(ClusterPlan(nodes, sets=(members,), roll=RollPlan(), **terms))
    assert (Slot.decode(cluster.setup.slots["node0"]).within, cluster.broken) == (BOOT_TIMEOUT, {})


def test_a_second_roll_may_reboot_a_broken_node_beside_another():
    nodes = NodePlan("node0", storage_breaks_in=5), NodePlan("node1", has_web=True, hook_until=100)
    nodes += (NodePlan("node2", hook_until=300),)
    cluster = play(ClusterPlan(nodes, most=2, is_calm=False, roll=RollPlan(canary=0, again_at=250)))
    assert ([each.boots for each in cluster.machines[:2]], cluster.broken) == ([2, 1], {})


def test_a_member_that_waited_for_its_node_gets_time_to_be_placed_and_to_start():
    nodes = NodePlan("node0", asks_at=10, boots_in=30), NodePlan("node1", asks_at=20)
    members = SetPlan("set0", ("node0", "node1"), starts_in=20)
    # The third node takes pods only once the first is back.
    nodes += (NodePlan("node2", cordoned=(5, 48)),)
    cluster = play(ClusterPlan(nodes, latency=0.002, sets=(members,)))
    assert ("no_set_loses_two" in cluster.judge.judged, cluster.broken) == (True, {})


def test_a_network_pod_that_is_still_starting_after_a_loss_of_power_has_to_come_back():
    node = NodePlan("node0", fails_at=5, fails_for=30, network_ready_in=20, asks_at=40)
    cluster = play(ClusterPlan((node, NodePlan("node1")), is_calm=False))
    assert "the_cordon_waits_for_the_network" in cluster.judge.judged
    assert cluster.broken == {}


def test_a_node_that_loses_its_slot_and_its_turn_after_the_boot_still_has_to_recover():
    first = NodePlan("node0", network_ready_in=NEVER, crashes_at=(40,), loses_turn_file=True)
    nodes, erased = (first, NodePlan("node1", hook_until=20)), (39.8, "replaced")
    cluster = play(ClusterPlan(nodes, is_calm=False, roll=RollPlan(), lock_erased=erased))
    assert ([each.boots for each in cluster.machines], cluster.broken) == ([1, 0], {})


def test_an_agent_that_restarts_while_the_lock_is_deleted_still_waits_for_its_turn():
    nodes = NodePlan("node0", asks_at=10, crashes_at=(31,)), NodePlan("node1", fails_at=-100)
    terms = {"deadline": 60, "is_calm": False, "lock_erased": (30, "deleted")}
    cluster = play(ClusterPlan(nodes, **terms))
    assert (cluster.machines[0].boots, cluster.broken) == (0, {})


# Each of these loses a turn's file, and most lose the lock too.
@pytest.mark.parametrize("seed", [7200254, 7200422, 7200547, 7200718, 7200848, 8200349, 8400551])
def test_seeds_that_have_found_a_fault(seed):
    assert play(make_cluster(seed)).broken == {}


@pytest.mark.extended
@pytest.mark.parametrize("name", FAULTS)
def test_the_first_hundred_seeds_catch_a_planted_fault(name):
    checks, patches, could_show_it = FAULTS[name]
    plans = filter(could_show_it, map(make_cluster, range(100)))
    with contextlib.ExitStack() as stack:
        for target, replacement in patches.items():
            stack.enter_context(mock.patch(target, replacement))
        assert any(play(plan).broken.keys() & set(checks) for plan in plans)


def test_a_lock_that_is_deleted_while_a_node_first_looks_at_itself_fails_no_turn():
    cluster = play(make_cluster(7_801_242))
    assert (cluster.plan.lock_erased[1], cluster.broken) == ("deleted", {})
