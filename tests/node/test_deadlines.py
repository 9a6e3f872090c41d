"""Pods that ignore SIGTERM, with 20 s in all and 10 s of them for critical pods."""

import pytest

from tests.node import promises, shutdown
from tests.rig.apps import NEVER, NODE_CRITICAL, App

pytestmark = pytest.mark.extended

CRITICAL = {"kind": "DaemonSet", "priority_class": NODE_CRITICAL}
APPS = (
    App("long", grace=120, exits_after=NEVER),
    App("short", grace=5, exits_after=NEVER),
    App("critical-long", grace=120, exits_after=NEVER, **CRITICAL),
    App("critical-short", grace=5, exits_after=NEVER, **CRITICAL),
)


@pytest.fixture(scope="module")
def down(guests):
    settings = {"shutdownGracePeriod": "20s", "shutdownGracePeriodCriticalPods": "10s"}
    with guests.scenario("deadlines", APPS, **settings) as node:
        return shutdown.reboot(node)


@pytest.mark.parametrize(
    ("app", "grace"), [("long", 10), ("short", 5), ("critical-long", 10), ("critical-short", 5)]
)
def test_a_pod_lives_for_the_lesser_of_its_own_grace_and_its_bands(down, app, grace):
    records = down.records.of(app)
    lived = records.last_sign_of_life() - records.first("term")
    # The pulse has gaps, and the agent may leave a container 2 s more.
    assert grace - 1 <= lived <= grace + 3.5


def test_each_gets_one_sigterm(down):
    promises.assert_stopped_gracefully(down.records, APPS)


def test_critical_pods_wait_until_the_regular_ones_are_dead(down):
    promises.assert_order(down.records, "long short", "critical-long critical-short")


def test_the_host_is_held_no_longer_than_promised(down):
    assert down.held <= 20 + promises.MARGIN


def test_no_container_is_left_for_systemd(down):
    assert down.records.last_sign_of_life() <= down.journal.released_at()
    promises.assert_nothing_held_systemd(down)


def test_the_journal_names_each_pod_as_killed(down):
    killed = {entry["POD"] for entry in down.journal.events("pod-killed")}
    assert killed == {f"default/{pod['metadata']['name']}" for pod in down.pods_before}
