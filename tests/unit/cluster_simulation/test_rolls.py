"""A roll keeps promise 12 on random clusters, and stops, pauses and ends as the docs say."""

from unittest import mock

import pytest

from agent.core.rolls import Roll
from tests.unit.cluster_simulation.draws import NodePlan
from tests.unit.cluster_simulation.roll import RollPlan, make_roll, play
from tests.unit.simulation.scenario import NEVER

FOLLOWER = "agent.daemon.triggers.roll.RollFollower"


@pytest.mark.parametrize(
    "seeds", [range(4), pytest.param(range(4, 200), marks=pytest.mark.extended)]
)
def test_a_roll_keeps_its_promises(seeds):
    assert {seed: found for seed in seeds if (found := play(make_roll(seed)).broken)} == {}


async def _nothing(*_):
    pass


def _never_forgetting(read=Roll.in_policy):
    seen = []

    def in_policy(policy):
        seen.extend(filter(None, [read(policy)]))
        return seen[0] if seen else None

    return in_policy


def _pair(first=None, **plan):
    """The second node has a hook that keeps it queued until long after the first has gone."""
    second = NodePlan("second", asks_at=10, hook_until=700)
    return RollPlan((NodePlan("first", asks_at=10, **first or {}), second), most=2, **plan)


PLANTED = {
    "none_begins_in_a_pause": (
        _pair(pause=(100, 900)),
        "agent.core.rolls.PAUSED",
        "a key that nobody sets",
    ),
    "all_reboot_if_nothing_fails": (
        _pair({"job_until": 50}, pause=(20, 900)),
        f"{FOLLOWER}._requeue_if_interrupted",
        lambda *_: None,
    ),
    "none_goes_after_one_gave_up": (
        _pair({"job_until": 1000}, is_calm=False),
        f"{FOLLOWER}._stop",
        _nothing,
    ),
    "none_goes_while_one_is_not_back": (
        _pair({"boots_in": NEVER}, is_calm=False),
        "agent.core.rolls.Roll.stop",
        lambda _, marked, *__: marked,
    ),
    "none_goes_after_a_cancel": (
        _pair(cancelled_at=100, is_calm=False),
        "agent.core.rolls.Roll.in_policy",
        _never_forgetting(),
    ),
}


@pytest.mark.extended
@pytest.mark.parametrize("check", PLANTED)
def test_each_check_holds_and_catches_its_planted_fault(check):
    plan, target, replacement = PLANTED[check]
    assert play(plan).broken == {}
    with mock.patch(target, replacement):
        assert check in play(plan).broken
