"""A reboot with no failed request (kubernetes#48307, kubernetes#66811, karpenter#740)."""

import concurrent.futures
import contextlib
from types import SimpleNamespace

import pytest

from tests.node import shutdown
from tests.rig import deploy, host, oneunit, traffic
from tests.rig.agent import Agent
from tests.rig.cluster import PEER
from tests.rig.peer import Peer

NO_GRANT, ONE_UNIT = "no grant", "k3s's layout"


@contextlib.contextmanager
def as_k3s(node):
    with oneunit.layout(node):
        Agent(node).restart()
        yield
        deploy.clear(node)
    Agent(node).restart()


@pytest.fixture(
    scope="module",
    params=["moves", *(pytest.param(n, marks=pytest.mark.extended) for n in (NO_GRANT, ONE_UNIT))],
)
def run(guests, request):
    run = SimpleNamespace(moves=request.param != NO_GRANT)
    with (
        guests.scenario("requests") as node,
        as_k3s(node) if request.param == ONE_UNIT else contextlib.nullcontext(),
        traffic.moves_allowed(node) if run.moves else contextlib.nullcontext(),
        Peer(node) as peer,
        traffic.serving(node, peer) as client,
        concurrent.futures.ThreadPoolExecutor() as pool,
    ):
        shutdown.await_agent(node)
        with client.counting() as run.answers:
            slow = pool.submit(client.get, traffic.TRAEFIK, "lone", traffic.SLOW_PATH, 60)
            host.until("the slow request", lambda: node.run("pgrep -x slow || true"))
            assert not slow.done()
            run.down = shutdown.reboot(node)
        run.slow_answer = slow.result()
        run.report = {pod["name"].split("-")[0]: pod for pod in Agent(node).ask("report")["pods"]}
        run.after = shutdown.aftermath(node, ())
    return run


@pytest.mark.parametrize("route", traffic.ROUTES)
@pytest.mark.parametrize("service", ["lone", "pair"])
def test_no_request_fails_but_a_lone_replicas_through_traefik_with_no_grant(run, route, service):
    fails = (route, service, run.moves) == (traffic.TRAEFIK, "lone", False)
    assert set(run.answers[route, service]) == {"guest", PEER, *[None] * fails}


def test_a_slow_request_in_flight_at_the_signal_is_answered(run):
    assert run.slow_answer == "guest"


def test_each_container_gets_one_sigterm(run):
    for name in ("lone", "pair"):
        assert len(run.down.records.of(name).times("term")) == 1


def test_the_report_says_whose_requests_were_covered(run):
    for pod in run.report.values():
        assert (pod["replacement"], pod["cover"]) == (
            "ready",
            "moved" if run.moves else "kept-running",
        )
    assert run.report.keys() == {"lone", "pair"}


def test_nothing_was_degraded(run):
    assert not run.down.journal.events("degraded")


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
