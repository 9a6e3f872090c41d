"""The cable is pulled while the first pod is stopping (kubernetes#112443)."""

from types import SimpleNamespace

import pytest

from agent.drain.api import SILENCE
from tests.node import promises, shutdown
from tests.node.apps import LOGS, MONITOR, TRIO_ORDER
from tests.rig.apps import App
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

APPS = (App("web", exits_after=5), LOGS, MONITOR)


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("link-loss", APPS) as node:

        def pull_the_cable():
            shutdown.await_record(node, "web", "term")
            run.pulled_at = node.now()
            node.machine.set_carrier(up=False)

        run.down = shutdown.reboot(node, during=pull_the_cable)
        run.after = shutdown.aftermath(node, APPS)
    return run


def test_the_agent_notices_without_waiting_for_a_time_out(run):
    """It asks the kernel when it next needs the API, which is once the first pod has exited."""
    (lost,) = run.down.journal.events("api-lost")
    assert "has no carrier" in lost["MESSAGE"]
    assert run.pulled_at <= when(lost) < run.down.records.of("web").last_sign_of_life() + SILENCE


def test_the_rest_are_stopped_in_place_and_in_order(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)
    promises.assert_order(run.down.records, *TRIO_ORDER)
    promises.assert_nothing_held_systemd(run.down)


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
