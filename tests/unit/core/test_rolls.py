import json

import pytest

from agent.core import flat
from agent.core.published import Published
from agent.core.rolls import Roll, Stop, Terms, is_paused
from agent.core.turns import Slot

TERMS = Terms("r1", started=1000, deadline=3600, reason="two\nlines")
ROLL = Roll.of(TERMS, {"worker-1": "boot-a", "worker-10": "boot-b"})


def test_a_roll_names_one_boot_of_each_node():
    roll = Roll.in_policy({"roll": ROLL.text})
    assert (roll.terms, roll.size) == (TERMS, 2)
    assert roll.boots() == {"worker-1": "boot-a", "worker-10": "boot-b"}
    assert roll.names("worker-1", "boot-a")
    for other in ("worker-1", "boot-b"), ("worker-1", "boot"), ("orker-1", "boot-a"), ("", ""):
        assert not roll.names(*other)


@pytest.mark.parametrize("text", ["", "all", "{}\nworker-1 boot-a\n", '{"id": 1}\n', "[" * 10**6])
def test_an_entry_that_cannot_be_read_is_no_roll(text):
    assert Roll.in_policy({"roll": text}) is None


@pytest.mark.parametrize(
    ("slot", "at", "is_overdue"),
    [
        (Slot(5000, "boot-a"), 5000 + 4500, False),
        (Slot(5000, "boot-a"), 5000 + 4501, True),
        (Slot(10, "boot-a"), 1000 + 4500, False),  # it had the slot before the roll began
        (Slot(5000, "a later boot"), 10**6, False),
        (Slot(), 10**6, False),
    ],
)
def test_a_node_has_its_deadline_and_15_minutes_from_when_it_has_its_slot(slot, at, is_overdue):
    overdue = Stop("r1", "worker-1", "was not back 1h15m after its turn began")
    assert ROLL.stop(None, {"worker-1": slot}, at) == (overdue if is_overdue else None)


def test_only_this_rolls_mark_stops_it():
    assert ROLL.stop(Stop("r0", "worker-1", "gave up"), {}, 0) is None
    assert ROLL.stop(mark := Stop("r1", "worker-1", "gave up"), {}, 0) == mark


def test_a_misspelt_pause_pauses():
    values = "true", "yes", "ture", "False", ""
    assert [is_paused({"paused": each}) for each in values] == [True, True, True, False, False]


@pytest.mark.parametrize(
    "fields",
    [
        [],
        {"phase": None},
        {"phase": ["idle"]},
        {"protected": "no"},
        {"lastStarted": True},
        {"lastStarted": -1},
        {"lastStarted": 10**400},
        {"lastStarted": float("nan")},
        {"padding": "x" * 70_000},
    ],
)
def test_a_status_of_the_wrong_type_or_size_is_refused(fields):
    assert flat.decode(Published, json.dumps(fields)) is None


def test_long_text_is_cut_and_a_newer_releases_keys_are_ignored():
    found = flat.decode(Published, json.dumps({"waitingFor": "x" * 9000, "later": [1]}))
    assert found == Published(waiting_for="x" * 497 + "...")
