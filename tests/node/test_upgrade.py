"""An upgrade from each release's deb: idle, and on a node that it has drained."""

import pytest

from agent import __version__
from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig.agent import RELEASES, Agent, released_deb

pytestmark = [pytest.mark.extended, pytest.mark.parametrize("commit", RELEASES)]


def go_back(node, commit):
    node.run("dpkg --purge nodegrace")
    Agent(node).install(released_deb(commit))
    shutdown.await_agent(node)
    assert Agent(node).property("Version") != __version__


def without_new_fields(new, old):
    if isinstance(old, dict):
        return {key: without_new_fields(new[key], old[key]) for key in old}
    if isinstance(old, list):
        return [without_new_fields(*pair) for pair in zip(new, old, strict=True)]
    return new


def test_an_idle_node_is_not_disturbed_and_keeps_its_settings_and_reports(guests, commit):
    with guests.scenario("upgrade-idle", TRIO) as node:
        agent = Agent(node)
        go_back(node, commit)
        agent.configure(shutdownGracePeriod="77s")
        shutdown.reboot(node)
        assert shutdown.aftermath(node, TRIO) == shutdown.RESTORED
        old_report, since = agent.ask("report"), node.now()
        agent.install()
        shutdown.await_agent(node)
        status, report = agent.ask("status"), agent.ask("report")
        disturbances = promises.disturbances(node, since)
    assert disturbances == []
    assert (status["version"], status["state"]) == (__version__, "protected")
    assert status["wantedSeconds"] == 77 + promises.MARGIN
    assert without_new_fields(report, old_report) == old_report


def test_a_drained_node_stays_drained_and_then_reboots_and_comes_back(guests, commit):
    with guests.scenario("upgrade-drained", TRIO) as node:
        agent = Agent(node)
        go_back(node, commit)
        since, boot = node.now(), node.boot_id
        node.run("nodegrace drain")
        agent.install()
        agent.await_state("drained")
        cordoned = node.cluster.cordoned()
        shutdown.reboot(node)
        after, records = shutdown.aftermath(node, TRIO), node.records(boot).since(since)
        drains = agent.ask("report --list")["drains"]
    assert (cordoned, after) == (True, shutdown.RESTORED)
    promises.assert_stopped_gracefully(records, TRIO)
    promises.assert_order(records, *TRIO_ORDER)
    assert [drain["trigger"] for drain in drains] == ["logind", "manual"]
