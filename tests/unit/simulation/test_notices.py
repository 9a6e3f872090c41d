"""A cloud's event that comes later than its earliest time."""

from agent.core.settings import Settings
from tests.unit.simulation import planned
from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import Scenario, tenant
from tests.unit.simulation.test_stories import when


def test_the_node_stays_drained_and_keeps_its_lease_for_as_long_as_the_event_is_listed():
    options = {"trigger": "notice", "settings": Settings(notices={"aws": ""}), "listed_for": 900}
    evidence = planned.play(Scenario((tenant("bare", controller=None),), **options))
    assert not broken(evidence), str(evidence)
    assert 945 <= when(evidence, "uncordon") < 955
    assert len(evidence.happenings("renew the lease")) > 900 / 6
