"""A person who uncordons the node has overruled its planned reboot."""

import pytest

from tests.unit.simulation import planned
from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import NEVER, TRIGGER_AT, Behaviour, Scenario, tenant

STORIES = {
    "a Job": tenant("job", controller="Job", restarts=False, ends_at=TRIGGER_AT + 300),
    "a Job that ends just after": tenant(
        "job", controller="Job", restarts=False, ends_at=TRIGGER_AT + 20.1
    ),
    "a budget": tenant("web", budget_until=NEVER),
    "a pod that stops just after": tenant("web", Behaviour("main", exits_after=20), grace=60),
}


@pytest.mark.parametrize("waits_for", STORIES)
@pytest.mark.parametrize("crashes", [(), (4,)])
def test_it_gives_up_and_does_not_cordon_again(waits_for, crashes):
    at = TRIGGER_AT + 20
    options = {"uncordoned_at": at, "other_node": True, "latency": 0.001, "crashes": crashes}
    evidence = planned.play(Scenario((STORIES[waits_for],), trigger="reboot", **options))
    assert not broken(evidence), str(evidence)
    assert evidence.record.state.gave_up == "the Node was uncordoned"
    assert not evidence.happenings("ask for the reboot")
    assert evidence.first("cordon", since=at) == NEVER
