"""A budget that can never be met (kured#63), on a node already cordoned (talos#13802)."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import MONITOR
from tests.rig import cluster, deploy, host
from tests.rig.apps import App
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

APPS = (App("guarded", grace=8, exits_after=6), MONITOR)
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "guarded"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}},
}


@pytest.fixture(scope="module")
def run(guests):
    settings = {"shutdownGracePeriod": "35s", "shutdownGracePeriodCriticalPods": "5s"}
    with guests.scenario("budget", APPS, **settings) as node, deploy.present(node, BUDGET):
        path = f"{cluster.collection(BUDGET)}/guarded"
        host.until("the budget", lambda: node.plane.api.get(path)["status"]["currentHealthy"])
        node.cluster.set_cordon(True)
        down = shutdown.reboot(node)
        return SimpleNamespace(down=down, after=shutdown.aftermath(node, [MONITOR]))


def test_the_budget_is_honoured_while_there_is_time(run):
    waiting = run.down.journal.events("budget-waiting")[0]
    (overridden,) = run.down.journal.events("budget-overridden")
    assert when(waiting) + 5 < when(overridden) < run.down.records.of("guarded").first("term")


def test_the_pod_still_gets_its_grace(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)
    promises.assert_order(run.down.records, "guarded", "monitor")
    assert run.down.held <= 35 + promises.MARGIN


def test_the_administrators_cordon_stays_when_the_agents_marks_go(run):
    assert shutdown.marked(run.down.node_while_down)
    assert (run.after.marked, run.after.cordoned) == (False, True)
