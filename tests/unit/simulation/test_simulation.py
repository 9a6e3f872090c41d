"""Random drains keep the promises. `python -m tests.unit.simulation SEED` tells any one's story."""

import functools

import pytest

from tests.unit.simulation.draws import (
    make_scenario,
    mixed_scenario,
    moving_scenario,
    plain_scenario,
)
from tests.unit.simulation.planned import play
from tests.unit.simulation.promises import CHECKS, Tally, broken
from tests.unit.simulation.promises.replacements import covered_evictions

QUICK, ALL, BATCH = 300, 10_000, 100
# Steps that end as an eviction is answered, as it hangs, as a pod with a volume is killed, and
# as a restarted agent finds a crowd.
RARE = (710_366, 1_014_773, 1_118_360, 1_303_461)
# Crashes just as a regular or a critical pod's eviction is accepted, just as a soft reboot begins,
# and after an eviction whose answer came too late for the drain that sent it.
RARE += (4_008_496, 16_039_071, 4_055_107, 11_004_061)


@functools.cache
def batch(first, draw=make_scenario):
    """The tally of a batch of seeds, its failures, and in how many promise 10 covered a pod."""
    tally, failures, covered = Tally(), {}, 0
    for seed in range(first, first + BATCH):
        evidence = play(draw(seed))
        covered += any(covered_evictions(evidence))
        if found := tally.add(evidence):
            failures[seed] = found
    return tally, failures, covered


def quick_batches():
    return [batch(first) for first in range(0, QUICK, BATCH)]


@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.extended] if first >= QUICK else [])
        for first in range(0, ALL, BATCH)
    ],
)
def test_the_promises_hold(first):
    assert batch(first)[1] == {}


@pytest.mark.parametrize(
    "first",
    [
        pytest.param(first, marks=[pytest.mark.extended] if first else [])
        for first in range(0, 3000, BATCH)
    ],
)
def test_the_promises_hold_with_moves(first):
    assert batch(first, moving_scenario)[1] == {}


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(566, id="the kubelet calls a pod ready again as it is evicted"),
        pytest.param(599, id="a webhook forbids the deletion of a surplus pod"),
        pytest.param(738, id="a pod has stopped in a drain whose log is lost"),
        pytest.param(10_452, id="a pod has stopped, and the API server still calls it ready"),
        pytest.param(10_810, id="the agent restarts in a grace, and no Service can be listed"),
    ],
)
def test_the_promises_hold_with_moves_when(seed):
    evidence = play(moving_scenario(seed))
    assert not broken(evidence), str(evidence)


@pytest.mark.parametrize("seed", RARE)
def test_the_promises_hold_in_a_rare_story(seed):
    evidence = play(plain_scenario(seed))
    assert not broken(evidence), str(evidence)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(2_010_663, id="the API server returns to a planned drain"),
        pytest.param(2_008_482, id="a lower band defers all its pods"),
        pytest.param(2_004_008, id="a pod with a volume ends in a crash, with no pod list"),
        pytest.param(4_014_995, id="a notice is withdrawn before its turn has come"),
        pytest.param(5_005_403, id="a reboot gets clear in a shutdown that is the kubelet's"),
        pytest.param(4_011_796, id="an agent with no bus restarts in the kubelet's shutdown"),
        pytest.param(5_000_339, id="a notice joins a planned shutdown, and is withdrawn"),
        pytest.param(5_003_923, id="a shutdown cuts a grace that began after a freeze"),
        pytest.param(4_001_526, id="a freeze for a crowd has to last, for want of the bus"),
        pytest.param(4_002_601, id="the time runs out before the API server counts as lost"),
        pytest.param(4_004_924, id="the agent crashes as a call to the runtime fails"),
        pytest.param(4_007_218, id="the agent is frozen before a step's first signal"),
        pytest.param(4_007_743, id="an eviction lands, and its answer is lost"),
        pytest.param(4_012_206, id="the agent crashes in a grace that it began afresh"),
        pytest.param(5_001_458, id="the agent restarts in a grace, and the runtime hangs"),
        pytest.param(4_013_905, id="the Services are listed slowly, and a pod cannot wait"),
        pytest.param(4_018_275, id="a drain has no step for an earlier one's stuck volume"),
        pytest.param(20_005_451, id="a pod arrives in a planned reboot's shutdown"),
        pytest.param(20_006_827, id="only the runtime shows a pod that was in its grace"),
        pytest.param(21_014_187, id="the agent starts as the kubelet's shutdown stops it"),
        pytest.param(21_010_843, id="a shutdown in standby follows a full drain that was undone"),
        pytest.param(21_008_248, id="a soft reboot ends a drain that has no log"),
        pytest.param(22_024_638, id="a drain finishes after a soft reboot"),
        pytest.param(22_012_508, id="the runtime hangs in a hidden container's grace"),
        pytest.param(6_000_517, id="the agent restarts in a grace, and the API server is silent"),
        pytest.param(6_010_853, id="a crowd on k3s, beside a pod that hangs"),
        pytest.param(6_016_548, id="a pod arrives in a lower band that had none"),
        pytest.param(23_008_896, id="the log is lost late in a shutdown without logind"),
        pytest.param(23_024_560, id="a crowd's turn comes just as a refused pod stops"),
        pytest.param(23_043_509, id="a crash loses a hook, and the runtime hangs"),
        pytest.param(23_071_757, id="the agent misses the signal of a short shutdown in standby"),
        pytest.param(7_006_871, id="a band's last evicted pod finishes during the hooks"),
        pytest.param(8_000_387, id="a pod arrives after the cordon, before a critical eviction"),
        pytest.param(8_000_571, id="a notice takes over from a reboot with a slot, and lapses"),
        pytest.param(9_007_243, id="the kubelet is slow to restart a pod that the slot waits for"),
        pytest.param(10_000_795, id="the agent restarts as it stops the kubelet in standby"),
        pytest.param(11_002_730, id="a step ends with a signal on its way through the runtime"),
        pytest.param(61_000_002, id="a short step follows a pod that outlives its SIGKILL"),
        pytest.param(61_003_192, id="three short steps that are late each have a slow unmount"),
        pytest.param(62_000_810, id="a crash hides a pod with a volume, beside one in its grace"),
        pytest.param(63_000_616, id="a restart hides a slow volume, and the pods' roles"),
    ],
)
def test_the_promises_hold_when(seed):
    evidence = play(mixed_scenario(seed))
    assert not broken(evidence), str(evidence)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(4966, id="a crash hides a pod with a slow volume, beside one in a long grace"),
        pytest.param(7387, id="a notice comes a moment before a critical pod's eviction"),
        pytest.param(7603, id="a planned shutdown in standby has evicted a pod with a volume"),
        pytest.param(64_004_651, id="a volume is unmounted just before a drain begins"),
        pytest.param(64_001_836, id="a pod with a volume ends unseen"),
        pytest.param(68_005_661, id="after a crash, only the record shows the pods in a grace"),
        pytest.param(67_018_602, id="a short shutdown joins a drain early in a grace"),
        pytest.param(67_019_957, id="a crash in a short drain hides a pod with a slow volume"),
        pytest.param(67_009_986, id="an eviction lands unseen as its drain is called off"),
        pytest.param(66_001_800, id="a plan with no list adds a pod to the step that is open"),
        pytest.param(65_001_303, id="a webhook relents between a dry run and the real request"),
        pytest.param(65_015_617, id="a crash hides the last pod of a step, and its slow volume"),
        pytest.param(64_007_688, id="a restarted agent with no list finds later pods in its step"),
        pytest.param(64_000_155, id="a reboot takes over from one in place, and has to queue"),
    ],
)
def test_the_promises_hold_with_volumes_when(seed):
    evidence = play(make_scenario(seed))
    assert not broken(evidence), str(evidence)


def test_a_restarted_agent_with_no_list_ends_the_graces_on_record_and_claims_no_success():
    evidence = play(make_scenario(68_005_661))
    pods = evidence.drained.reported_pods
    assert (pods["pod8"]["outcome"], "store" in pods) == ("exited", False), evidence
    assert evidence.drained.report["result"] == "interrupted"


def test_every_check_is_judged():
    judged = {
        name
        for tally, *_ in (*quick_batches(), batch(0, moving_scenario))
        for name in +tally.judged
    }
    assert judged == {check.__name__ for check in CHECKS}


def test_promise_10_is_judged_wherever_it_applies():
    name = "a_pod_serves_until_it_is_replaced"
    for tally, _, covered in quick_batches():
        assert tally.judged[name] == tally.applied[name] == covered > BATCH / 5
        assert not [excuse for check, excuse in tally.excused if check == name]


def test_a_pod_that_is_killed_as_its_step_ends_still_has_its_volume_unmounted():
    evidence = play(plain_scenario(722_427))
    unmounted = [each.pod for each in evidence.happenings("unmount")]
    assert (unmounted, evidence.record.pods["pod1"].note) == (["pod1"], ""), evidence


def test_a_pod_whose_turn_comes_too_late_for_a_signal_is_left_to_systemd():
    evidence = play(plain_scenario(12_066_555))
    assert evidence.happenings("delete", pod="pod0"), evidence  # its step did begin
    assert not evidence.happenings("term", "kill", "sweep", pod="pod0"), evidence
    assert evidence.happenings("sweep", pod="pod7"), evidence  # it had its grace
