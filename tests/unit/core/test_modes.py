import itertools

import pytest

from agent.core.modes import (
    POLICIES,
    WORDING,
    Action,
    Decision,
    Intent,
    Mode,
    Request,
    Standing,
    Trigger,
    decide,
    mode_of,
)

J, T, R, A = Decision.JOIN, Decision.TAKE_OVER, Decision.REFUSE, Decision.ASK_LOGIND

REQUESTS = [
    Request(Mode.SHUTDOWN, Trigger.LOGIND),
    Request(Mode.SHUTDOWN, Trigger.MANUAL),  # reboot --now
    Request(Mode.NOTICE, Trigger.NOTICE),
    Request(Mode.EARLY_NOTICE, Trigger.NOTICE),
    Request(Mode.FULL_DRAIN, Trigger.MANUAL),
    Request(Mode.DRAIN, Trigger.MANUAL),
    Request(Mode.PLANNED_DRAIN, Trigger.MANUAL),
    Request(Mode.PLANNED_REBOOT, Trigger.MANUAL),
    Request(Mode.PLANNED_REBOOT, Trigger.MANUAL, cleared_to_go=True),
]
RUNNING, FINISHED, SPOILT = Standing
# A row for each drain in hand, and a column for each of REQUESTS.
EXPECTED = {
    None: [T, A, T, T, T, T, T, T, T],
    **{(Mode.SHUTDOWN, each): [J, J, J, J, J, J, J, J, J] for each in Standing},
    (Mode.NOTICE, RUNNING): [J, A, J, R, J, J, J, R, A],
    (Mode.NOTICE, FINISHED): [J, A, J, R, J, J, J, R, A],
    (Mode.NOTICE, SPOILT): [T, A, T, R, T, J, J, R, R],
    **{(Mode.EARLY_NOTICE, each): [T, A, T, R, T, T, T, T, T] for each in Standing},
    (Mode.FULL_DRAIN, RUNNING): [J, A, J, R, J, J, J, T, A],
    (Mode.FULL_DRAIN, FINISHED): [J, A, J, R, J, J, J, T, A],
    (Mode.FULL_DRAIN, SPOILT): [T, A, T, R, T, J, J, T, T],
    (Mode.DRAIN, RUNNING): [T, A, T, R, T, J, T, T, T],
    (Mode.DRAIN, FINISHED): [T, A, T, R, T, T, T, T, T],
    (Mode.DRAIN, SPOILT): [T, A, T, R, T, T, T, T, T],
    **{(Mode.PLANNED_DRAIN, each): [T, A, T, R, T, T, T, T, T] for each in Standing},
    **{(Mode.PLANNED_REBOOT, each): [T, A, T, R, R, R, T, T, T] for each in Standing},
}


@pytest.mark.parametrize("current", [None, *itertools.product(Mode, Standing)], ids=str)
def test_every_request_meets_every_drain_as_the_table_says(current):
    assert {request.mode for request in REQUESTS} == set(Mode)
    assert [decide(current, request) for request in REQUESTS] == EXPECTED[current]


@pytest.mark.parametrize("mode", Mode)
def test_a_mode_is_found_again_from_what_its_drain_stores(mode):
    row = POLICIES[mode]
    action = Action.REBOOT if mode is Mode.PLANNED_REBOOT else None
    intent = Intent(action=action, keep_budgets=row.keeps_budgets)
    assert {mode_of(each, row.stops_all_pods, intent) for each in row.triggers} == {mode}


def test_a_shutdown_that_follows_a_planned_reboot_is_a_shutdown():
    intent = Intent(action=Action.REBOOT, keep_budgets=True)
    assert mode_of(Trigger.LOGIND, True, intent) is Mode.SHUTDOWN


def test_a_mix_that_fits_no_row_is_refused():
    with pytest.raises(ValueError, match="no kind of drain"):
        mode_of(Trigger.LOGIND, False, Intent())


def test_every_trigger_has_its_wording():
    assert WORDING.keys() == set(Trigger)
