"""Taking the packages on and off a node that has pods."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import LOGS
from tests.rig.agent import RPM, Agent

pytestmark = pytest.mark.extended

# systemd keeps notes of its own on a unit in /run/systemd/units and propagate.
FIND = """find /etc /run /usr /var -xdev -iname '*nodegrace*' \
    -not -path '/run/systemd/units/*' -not -path '/run/systemd/propagate/*' -prune"""


def after(node, command):
    node.run(command, timeout=300)
    agent = Agent(node)
    return SimpleNamespace(
        pid=int(agent.unit("MainPID")),
        locks=node.locks(),
        limit=node.logind("get-property", "InhibitDelayMaxUSec") / 1e6,
        files=node.run(FIND).split(),
    )


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("packages", [LOGS]) as node:
        agent, rpm = Agent(node), Agent(node).upload(RPM)
        node.run("nodegrace drain")  # a DaemonSet's pod is not evicted, so this only cordons
        assert node.cluster.cordoned()
        since = node.now()
        run.removed = after(node, "dpkg --remove nodegrace")
        run.node_after_removal = node.cluster.node()
        run.purged = after(node, "dpkg --purge nodegrace")
        run.installed = after(node, f"rpm --install --nodeps {rpm}; systemctl start nodegrace")
        run.upgraded = after(node, f"rpm --upgrade --replacepkgs --nodeps {rpm}")
        run.erased = after(node, "rpm --erase --nodeps nodegrace")
        run.disturbances = promises.disturbances(node, since)
        agent.install()
    return run


def test_no_change_of_package_drains(run):
    assert run.disturbances == []


def test_removal_stops_the_agent_and_lifts_its_cordon(run):
    assert (run.removed.pid, run.removed.locks) == (0, [])
    assert not run.node_after_removal["spec"].get("unschedulable")
    assert not shutdown.marked(run.node_after_removal)


def test_a_purge_leaves_nothing(run):
    assert run.purged.files == []
    assert run.purged.limit == 5  # logind's default


def test_the_rpm_protects_the_node(run):
    assert run.installed.locks == ["nodegrace"]


def test_an_rpm_upgrade_restarts_the_agent(run):
    assert run.upgraded.pid not in (0, run.installed.pid)
    assert run.upgraded.locks == ["nodegrace"]


def test_erasing_the_rpm_leaves_nothing(run):
    assert (run.erased.pid, run.erased.locks, run.erased.files) == (0, [], [])
