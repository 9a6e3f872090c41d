"""The kubelet's own graceful shutdown is on."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import WEB
from tests.rig import deploy, host
from tests.rig.agent import Agent
from tests.rig.apps import App

pytestmark = pytest.mark.extended

SLOW = App("slow", "DaemonSet", grace=60, exits_after=25)  # the kubelet would give it 15 s


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("standby", [WEB]) as node:
        agent, since = Agent(node), node.now()
        node.configure_kubelet(shutdownGracePeriod="20s", shutdownGracePeriodCriticalPods="5s")
        host.until("the kubelet's lock", lambda: "kubelet" in node.locks(), every=1)
        agent.reload("settings-reloaded")
        agent.await_state("standby")
        agent.reload("settings-reloaded")
        warnings = node.journal(since=since).events("standby")
        down = shutdown.reboot(node)

        deploy.start(node, [SLOW])
        host.until("the kubelet's lock", lambda: "kubelet" in node.locks(), every=1)
        ask = "systemd-run --quiet --collect nodegrace reboot --skip-check"
        planned = shutdown.reboot(node, lambda: node.run(ask))

        node.run("rm -f /etc/systemd/logind.conf.d/99-kubelet.conf")
        node.configure_kubelet()
        agent.reload("settings-reloaded")
        agent.await_state("protected")
    return SimpleNamespace(warnings=warnings, down=down, planned=planned)


def test_the_agent_warns_once_with_the_way_to_hand_over(run):
    (warning,) = run.warnings
    assert "shutdownGracePeriod" in warning["MESSAGE"]


def test_the_shutdown_is_left_to_the_kubelet(run):
    assert not run.down.journal.events("drain-started")
    assert not run.down.node_while_down["spec"].get("unschedulable")
    promises.assert_stopped_gracefully(run.down.records, [WEB])


def test_the_agents_lock_does_not_delay_it(run):
    assert run.down.held <= 20 + promises.MARGIN


def test_a_planned_reboot_is_not_left_to_the_kubelet_and_cuts_no_grace(run):
    promises.assert_stopped_gracefully(run.planned.records, [SLOW])
