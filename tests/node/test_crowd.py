"""So many pods that the agent evicts them past the kubelet, and signals them itself."""

from types import SimpleNamespace

import pytest

from agent.drain.pods.crowd import CROWD
from tests.node import leftovers, promises, shutdown
from tests.node.apps import MONITOR
from tests.rig import cluster
from tests.rig.agent import Agent
from tests.rig.apps import App
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

# A second SIGTERM would have time to show in the slow one's record.
SINGLES = (App("slow", exits_after=8, hook=1, pod_network=True), App("meshed", sidecar=True))
APPS = (App("web", replicas=CROWD), *SINGLES, MONITOR)


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("crowd", APPS) as node:
        by_hand = Agent(node).ask("drain --all")
        kubelet = node.run("systemctl show --value --property=ActiveState kubelet")
        node.run("nodegrace resume")
        resumed = shutdown.aftermath(node, APPS)
        shutdown.await_agent(node)
        down = shutdown.reboot(node)
        after = shutdown.aftermath(node, APPS)
        evicted = [pod for pod in down.pods_before if cluster.app_of(pod) != MONITOR.name]
        left = leftovers.after_collection(node, evicted)
    return SimpleNamespace(
        by_hand=by_hand, kubelet=kubelet, resumed=resumed, down=down, after=after, leftovers=left
    )


def test_the_killed_kubelet_stays_down_until_root_resumes(run):
    assert {pod["outcome"] for pod in run.by_hand["pods"]} == {"exited"}
    assert run.kubelet == "failed"
    assert run.resumed == shutdown.RESTORED


def test_the_kubelet_is_stopped_before_any_container_is_touched(run):
    (stopped,) = run.down.journal.events("kubelet-stopped")
    assert when(stopped) <= min(record.at for record in run.down.records) + 0.5


def test_each_container_gets_one_sigterm_in_its_turn(run):
    records = run.down.records
    web = [[record.event for record in own] for own in records.of("web").by_container().values()]
    assert web == [["term", "exit"]] * CROWD
    promises.assert_stopped_gracefully(records, [*SINGLES, MONITOR])
    promises.assert_order(records, "web slow meshed", "monitor")


def test_the_evicted_pods_objects_are_gone_before_the_node_is(run):
    left = {pod["metadata"]["uid"] for pod in run.down.pods_while_down}
    before = run.down.pods_before
    assert [cluster.app_of(pod) for pod in before if pod["metadata"]["uid"] in left] == ["monitor"]


def test_the_stopped_pods_mounts_are_detached_in_bulk(run):
    (entry,) = run.down.journal.agent().saying("Detached")
    assert int(entry["MESSAGE"].split()[1]) >= 2 * CROWD  # a sandbox's root and its shm


def test_the_node_comes_back_clean(run):
    assert run.after == shutdown.RESTORED
    assert not run.leftovers
