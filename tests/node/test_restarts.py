"""Restarts around the agent drain nothing, and leave it able to drain (kubernetes#100328)."""

import time
from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig import host
from tests.rig.agent import DEB, Agent

pytestmark = pytest.mark.extended

DROP_INS = "/usr/lib/systemd/logind.conf.d"
VENDOR = f"{DROP_INS}/unattended-upgrades-logind-maxdelay.conf"
LATER = f"{DROP_INS}/zzz-later.conf"
THIRTY_SECONDS = "[Login]\nInhibitDelayMaxSec=30\n"
LOGIND = "/org/freedesktop/login1 org.freedesktop.login1.Manager"
# The bus and logind come last, so that the reboot tests the very process that outlived them.
UPSETS = {
    "upgrade": f"dpkg --install /root/{DEB.name}",
    "agent": "systemctl restart nodegrace",
    "kubelet": "systemctl restart kubelet",
    "runtime": "systemctl restart containerd",
    "forged-signal": f"busctl emit {LOGIND} PrepareForShutdown b true",
    "bus": "systemctl restart dbus",
    "logind": "systemctl restart systemd-logind",
}


def limit(node):
    return node.logind("get-property", "InhibitDelayMaxUSec") / 1e6


def busy(agent):
    before = int(agent.unit("CPUUsageNSec"))
    time.sleep(2)
    return int(agent.unit("CPUUsageNSec")) - before > 1e9


def upset(node, command):
    agent, since = Agent(node), node.now()
    node.run(command)
    agent.await_state("protected")
    return SimpleNamespace(
        spinning=host.settle(lambda: busy(agent), timeout=20),
        wrong_locks=host.settle(lambda: wrong_locks(node), timeout=30),
        disturbances=promises.disturbances(node, since),
    )


def wrong_locks(node):
    try:
        locks = node.locks()
    except host.RigError as error:
        return str(error)  # logind may be finding the new bus
    return None if locks == ["nodegrace"] else f"held by {locks}"


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("restarts", TRIO) as node:
        agent = Agent(node)
        node.shell.write(LATER, THIRTY_SECONDS)
        node.run("systemctl kill --signal=HUP systemd-logind")
        host.until("logind to take the later file", lambda: limit(node) == 30)
        run.complaints = agent.reload("limit-low")
        run.outranked = agent.ask("status")

        node.run(f"mv {LATER} {VENDOR}")
        run.upsets = {name: upset(node, command) for name, command in UPSETS.items()}
        run.limit = limit(node)
        run.down = shutdown.reboot(node)
        node.run(f"rm {VENDOR}")
    return run


def test_a_drop_in_that_still_wins_is_named_and_shrinks_the_plan(run):
    assert run.complaints.saying(LATER)
    assert run.outranked["lockHeld"]
    assert 0 < run.outranked["availableSeconds"] <= 30


def test_our_limit_beats_a_vendors(run):
    """kubernetes#102818"""
    assert run.limit >= 120 + promises.MARGIN


@pytest.mark.parametrize("name", UPSETS)
def test_an_upset_drains_nothing_and_leaves_one_lock_and_a_calm_agent(run, name):
    assert vars(run.upsets[name]) == {"spinning": False, "wrong_locks": None, "disturbances": []}


def test_the_next_reboot_gets_a_full_drain(run):
    promises.assert_stopped_gracefully(run.down.records, TRIO)
    promises.assert_order(run.down.records, *TRIO_ORDER)


def test_a_restart_or_an_upgrade_leaves_a_full_drain_alone_and_a_stop_undoes_it(guests):
    with guests.scenario("restarts-drained", TRIO) as node:
        agent, left = Agent(node), {}
        node.run("nodegrace drain --all", timeout=240)
        for name in ("agent", "upgrade"):
            node.run(UPSETS[name], timeout=300)
            agent.await_lock()
            kubelet = node.shell.attempt("systemctl is-active kubelet").stdout.strip()
            left[name] = agent.property("State"), kubelet == "active", node.cluster.cordoned()
        node.run("systemctl stop nodegrace")
        after = shutdown.aftermath(node, TRIO)
        node.run("systemctl start nodegrace")
    assert left == dict.fromkeys(("agent", "upgrade"), ("drained", False, True))
    assert after == shutdown.RESTORED
