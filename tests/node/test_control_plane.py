"""A reboot of a node that runs the API server which its own drain needs (kubernetes#115819)."""

import contextlib
import json
from types import SimpleNamespace

import pytest

from tests.integration.harness import lock
from tests.node import promises, shutdown
from tests.node.apps import WEB
from tests.node.guests import start
from tests.rig import host
from tests.rig.agent import Agent
from tests.rig.api import ApiError
from tests.rig.kubeadm import KubeadmNode

pytestmark = pytest.mark.extended

ETCD_LOGS = "/var/log/pods/kube-system_etcd-*/etcd"


@pytest.fixture(scope="module")
def node(guests, tmp_path_factory):
    guests.discard()
    with KubeadmNode(tmp_path_factory.mktemp("kubeadm")) as node:
        Agent(node).install()
        host.until("the mirror pods", lambda: len(node.cluster.pods()) == 4, 300, every=2)
        start(node, [WEB])
        yield node


def boot_and_await_the_return(node):
    node.await_power_off()
    node.boot()

    def restored():
        with contextlib.suppress(OSError, ApiError):
            found = node.cluster.node()
            return not (shutdown.marked(found) or found["spec"].get("unschedulable"))

    host.until("the cordon to be lifted", restored, 900, every=2)


@pytest.fixture(scope="module")
def run(node):
    run, boot, since = SimpleNamespace(), node.boot_id, node.now()
    node.begin_shutdown()
    boot_and_await_the_return(node)
    run.journal, run.records = node.journal(boot, since), node.records(boot).since(since)
    run.returned = Agent(node).await_event("node-returned")
    run.report = Agent(node).ask("report")
    run.etcd_before, run.etcd_after = (node.run(f"cat {ETCD_LOGS}/{n}.log") for n in (0, 1))
    host.say(f"the agent's journal:\n{run.journal.agent()}")
    return run


def test_the_drain_uses_the_nodes_own_api_server(run):
    (web,) = (pod for pod in run.report["pods"] if pod["name"].startswith("web"))
    assert (web["method"], web["outcome"]) == ("evict", "exited")
    assert not run.journal.events("api-lost")
    promises.assert_stopped_gracefully(run.records, [WEB])


def test_the_api_server_stops_after_its_clients_and_etcd_last(run):
    pods = sorted(run.report["pods"], key=lambda pod: pod["startSeconds"])
    assert [pod["name"] for pod in pods[-2:]] == ["kube-apiserver-node1", "etcd-node1"]
    assert pods[-2]["startSeconds"] + pods[-2]["seconds"] <= pods[-1]["startSeconds"]
    assert [pod["outcome"] for pod in pods[-2:]] == ["exited"] * 2


def test_etcd_stops_and_starts_clean(run):
    assert "received terminated signal, shutting down" in run.etcd_before
    assert "ready to serve client requests" in run.etcd_after
    assert "repair" not in run.etcd_after


def test_the_cordon_is_lifted(run):
    assert "cordon" in run.returned[-1]["MESSAGE"]


def test_a_planned_reboot_asks_etcd_stays_in_place_and_gives_its_slot_back(node):
    lock.apply(node.api)
    node.run("nodegrace wait --timeout 10m", timeout=700)
    found = json.loads(node.shell.attempt("nodegrace check -o json", timeout=300).stdout)["checks"]
    said = {each["id"]: (each["status"], each["message"]) for each in found}
    assert (said["setup"][0], said["etcd"][0]) == ("ok", "ok"), said
    assert said["etcd"][1].startswith("etcd has one member")
    boot, since = node.boot_id, node.now()
    node.run("systemd-run --quiet --collect nodegrace reboot --unattended")
    boot_and_await_the_return(node)
    still_held = host.settle(lambda: lock.holders(node), 300, every=2)
    journal, report = node.journal(boot, since), Agent(node).ask("report")
    host.say(f"the agent's journal:\n{journal.agent()}\n{node.journal().agent()}")
    assert not still_held
    assert journal.agent().saying("only Node")
    assert report["cause"] == "reboot"
    # The API server would be killed if one of the agent's watches kept it waiting.
    assert {(pod["method"], pod["outcome"]) for pod in report["pods"]} == {("stop", "exited")}
    assert node.journal().agent().saying("Gave the reboot slot back")
