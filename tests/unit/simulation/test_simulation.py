"""Random drains keep the promises. `play(make_scenario(SEED))` repeats any one of them."""

import pytest

from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import make_scenario
from tests.unit.simulation.story import play

QUICK, ALL, BATCH = 500, 10_000, 100


def batch(first):
    marks = [pytest.mark.extended] if first >= QUICK else []
    return pytest.param(range(first, first + BATCH), id=str(first), marks=marks)


@pytest.mark.parametrize("seeds", [batch(first) for first in range(0, ALL, BATCH)])
def test_the_promises_hold(seeds):
    for seed in seeds:
        evidence = play(make_scenario(seed))
        assert not broken(evidence), f"seed {seed}\n{evidence}"
