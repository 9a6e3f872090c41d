"""Three shutdowns in a row, each asked for in another way (kubernetes#113278, #122122)."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import WEB
from tests.rig.apps import App

pytestmark = pytest.mark.extended

RUNNING = (WEB, App("db", "StatefulSet"), App("bare", "Pod"))
APPS = (*RUNNING, App("finished", "Job"))
# What `shutdown -r +1` calls, without the minute's wait.
SCHEDULED = """busctl call org.freedesktop.login1 /org/freedesktop/login1 \
    org.freedesktop.login1.Manager ScheduleShutdown st reboot $(($(date +%s) + 3))000000"""
WAYS = ("power-button", "poweroff", "scheduled")


@pytest.fixture(scope="module")
def runs(guests):
    runs = {}
    with guests.scenario("triggers", APPS) as node:
        triggers = (node.machine.press_power_button, "poweroff", SCHEDULED)
        for way, trigger in zip(WAYS, triggers, strict=True):
            shutdown.await_agent(node)
            runs[way] = SimpleNamespace(
                down=shutdown.reboot(node, trigger),
                after=shutdown.aftermath(node, APPS),
                job=node.cluster.pods("finished"),
            )
    return runs


@pytest.mark.parametrize("way", WAYS)
def test_the_pods_are_drained(runs, way):
    promises.assert_stopped_gracefully(runs[way].down.records, RUNNING)
    promises.assert_order(runs[way].down.records, "web db", "bare")


@pytest.mark.parametrize("way", WAYS)
def test_every_pod_runs_again_and_none_is_dead(runs, way):
    assert runs[way].after == shutdown.RESTORED


def test_the_finished_job_is_untouched(runs):
    (before,) = (p for p in runs[WAYS[0]].down.pods_before if p["status"]["phase"] == "Succeeded")
    (after,) = runs[WAYS[-1]].job
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert after["status"]["phase"] == "Succeeded"
    assert "DisruptionTarget" not in [each["type"] for each in after["status"]["conditions"]]
