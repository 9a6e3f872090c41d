"""A reboot with no failed request (kubernetes#48307, kubernetes#66811, karpenter#740)."""

import concurrent.futures
from types import SimpleNamespace

import pytest

from tests.node import shutdown
from tests.rig import host, traffic
from tests.rig.agent import Agent
from tests.rig.cluster import PEER
from tests.rig.peer import Peer


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with (
        guests.scenario("requests") as node,
        Peer(node) as peer,
        traffic.serving(node, peer) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        shutdown.await_agent(node)
        with client.counting() as run.answers:
            slow = pool.submit(client.get, "lone", traffic.SLOW_PATH, 60)
            host.until("the slow request", lambda: node.run("pgrep -x slow || true"))
            assert not slow.done()
            run.down = shutdown.reboot(node)
        run.slow_answer = slow.result()
        run.report = {pod["name"].split("-")[0]: pod for pod in Agent(node).ask("report")["pods"]}
        run.after = shutdown.aftermath(node, ())
    return run


@pytest.mark.parametrize("service", ["lone", "pair"])
def test_no_request_fails_though_both_nodes_have_served(run, service):
    assert set(run.answers[service]) == {"guest", PEER}


def test_a_slow_request_in_flight_at_the_signal_is_answered(run):
    assert run.slow_answer == "guest"


def test_each_container_gets_one_sigterm(run):
    for name in ("lone", "pair"):
        assert len(run.down.records.of(name).times("term")) == 1


def test_the_report_says_that_the_replacements_were_ready_first(run):
    assert [run.report[name]["replacement"] for name in ("lone", "pair")] == ["ready", "ready"]
    assert run.report["lone"]["replacementSeconds"] > run.report["pair"]["replacementSeconds"]


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
