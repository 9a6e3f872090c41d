"""The power goes while the first pod is stopping."""

from types import SimpleNamespace

import pytest

from tests.node import shutdown
from tests.node.apps import MONITOR
from tests.rig.agent import Agent
from tests.rig.apps import App

pytestmark = pytest.mark.extended

APPS = (App("web", grace=10, exits_after=8), MONITOR)


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("power-loss", APPS) as node:

        def cut_the_power():
            shutdown.await_record(node, "web", "term")
            node.cut_power()

        node.run("sync")  # the set-up must survive; the agent has to look after its own files
        down = shutdown.reboot(node, during=cut_the_power)
        after = shutdown.aftermath(node, APPS)
        return SimpleNamespace(down=down, after=after, report=Agent(node).ask("report"))


def test_the_cordon_is_lifted_all_the_same(run):
    assert run.down.node_while_down["spec"].get("unschedulable")
    assert run.after == shutdown.RESTORED


def test_the_report_says_that_the_drain_was_interrupted(run):
    assert run.report["result"] == "interrupted"
