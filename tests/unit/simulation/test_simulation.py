"""Random drains keep the promises. `play(make_scenario(SEED))` repeats any one of them."""

import pytest

from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import make_scenario
from tests.unit.simulation.story import play

QUICK, ALL, BATCH = 500, 10_000, 100
# Steps that end as an eviction is answered, as it hangs, as a pod with a volume is killed, and
# as a restarted agent finds a crowd.
RARE = (710_366, 1_014_773, 1_118_360, 1_303_461)
# Crashes just as a regular or a critical pod's eviction is accepted, just as a soft reboot begins,
# and after an eviction whose answer came too late for the drain that sent it.
RARE += (4_008_496, 16_039_071, 4_055_107, 11_004_061)


def batch(first):
    marks = [pytest.mark.extended] if first >= QUICK else []
    return pytest.param(range(first, first + BATCH), id=str(first), marks=marks)


@pytest.mark.parametrize("seeds", [RARE, *map(batch, range(0, ALL, BATCH))])
def test_the_promises_hold(seeds):
    for seed in seeds:
        evidence = play(make_scenario(seed))
        assert not broken(evidence), f"seed {seed}\n{evidence}"


def test_a_pod_that_is_killed_as_its_step_ends_still_has_its_volume_unmounted():
    evidence = play(make_scenario(722_427))
    unmounted = [each.pod for each in evidence.happenings("unmount")]
    assert (unmounted, evidence.record.pods["pod1"].note) == (["pod1"], ""), evidence


def test_a_pod_whose_stop_began_too_late_for_a_signal_is_left_to_systemd():
    evidence = play(make_scenario(12_066_555))
    assert evidence.record.pods["pod0"].began_at, evidence
    assert not evidence.happenings("term", "kill", "sweep", pod="pod0"), evidence
    assert evidence.happenings("sweep", pod="pod7"), evidence  # it had its grace
