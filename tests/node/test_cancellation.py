"""A shutdown that does not happen after all (systemd#34554)."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import MONITOR, WEB
from tests.rig.agent import Agent
from tests.rig.apps import App

pytestmark = pytest.mark.extended

REFUSAL = "/run/systemd/system/reboot.target.d/refuse.conf"


def recovery(node, apps):
    agent = Agent(node)
    agent.await_state("protected")
    return SimpleNamespace(
        after=shutdown.aftermath(node, apps),
        kubelet=node.shell.attempt("systemctl is-active kubelet").stdout.strip(),
        locks=node.locks(),
    )


def assert_recovered(recovered):
    assert recovered.after == shutdown.RESTORED
    assert (recovered.kubelet, recovered.locks) == ("active", ["nodegrace"])


def test_a_shutdown_that_fails_to_start_puts_the_node_back(guests):
    """Here logind does send PrepareForShutdown(false), after the whole drain."""
    apps = (WEB, MONITOR)
    with guests.scenario("cancelled-aloud", apps) as node:
        node.shell.write(REFUSAL, "[Unit]\nRefuseManualStart=yes\n")
        node.run("systemctl daemon-reload")
        since = node.now()
        node.begin_shutdown()
        Agent(node).await_event("node-returned", since)
        recovered = recovery(node, apps)
        stops = node.records().of("monitor").times("term")
        node.run(f"rm {REFUSAL}; systemctl daemon-reload")
    assert len(stops) == 1
    assert_recovered(recovered)


def test_a_silent_cancellation_stops_the_drain_and_a_second_shutdown_works(guests):
    """From systemd 257, `shutdown -c` cancels during the delay and tells nobody."""
    apps = (WEB, App("bare", "Pod", exits_after=10), MONITOR)
    with guests.scenario("cancelled-silently", apps, release=13) as node:
        agent, since = Agent(node), node.now()
        node.begin_shutdown()
        shutdown.await_record(node, "bare", "term")  # so the kubelet has been stopped
        node.run("shutdown -c")
        agent.await_event("drain-cancelled", since)
        recovered = recovery(node, apps)
        critical = node.records().since(since).of("monitor")
        report = agent.ask("report")
        shutdown.await_agent(node)
        second = shutdown.reboot(node)
    assert_recovered(recovered)
    assert critical == []
    assert report["result"] == "cancelled"
    promises.assert_stopped_gracefully(second.records, apps)
    promises.assert_order(second.records, "web", "bare", "monitor")
