"""kill -9 in mid-drain (kubernetes#122674), under logind's delay and with logind bypassed."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import WEB
from tests.rig.agent import Agent
from tests.rig.apps import NEVER, NODE_CRITICAL, App
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

TOTAL = 50
APPS = (
    WEB,
    # Slow enough to be still running when the agent is back, and so open to a second SIGTERM.
    App("bare", "Pod", hook=1, exits_after=12),
    App("stubborn", "DaemonSet", priority_class=NODE_CRITICAL, grace=120, exits_after=NEVER),
)


@pytest.fixture(
    scope="module",
    params=["logind", "bypass"],
)
def run(guests, request):
    trigger = shutdown.BYPASS if request.param == "bypass" else "systemctl reboot"
    settings = {"shutdownGracePeriod": f"{TOTAL}s", "shutdownGracePeriodCriticalPods": "5s"}
    with guests.scenario(f"crash-{request.param}", APPS, **settings) as node:

        def kill_the_agent():
            shutdown.await_record(node, "bare", "term")
            Agent(node).kill()

        down = shutdown.reboot(node, trigger, during=kill_the_agent)
        return SimpleNamespace(down=down, after=shutdown.aftermath(node, APPS))


def test_a_new_process_resumes_the_drain(run):
    (started,) = run.down.journal.events("drain-started")
    (resumed,) = run.down.journal.events("drain-resumed")
    assert resumed["_PID"] != started["_PID"]


def test_no_hook_or_sigterm_is_repeated(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)


def test_the_host_stays_held_and_the_order_stands(run):
    promises.assert_order(run.down.records, "web", "bare", "stubborn")
    promises.assert_nothing_held_systemd(run.down)


def test_the_drain_ends_by_its_first_deadline(run):
    (finished,) = run.down.journal.events("drain-finished")
    assert run.down.records.last_sign_of_life() <= when(finished)
    assert when(finished) - run.down.began_at <= TOTAL + promises.MARGIN


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
