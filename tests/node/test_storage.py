"""Writers, their volumes, the storage pods, then the network (kubernetes#115148, longhorn#7206).

The plugin and the CNI agent have the writers' own priority, so only their roles can order them.
"""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.guests import start
from tests.rig import deploy, host, storage
from tests.rig.apps import App

pytestmark = pytest.mark.extended

UNMOUNT_DELAY = 8
HIGH = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "high"},
    "value": 1_000_000_000,
}
ENGINE = {"longhorn.io/component": "instance-manager"}
PROVIDERS = (
    storage.Plugin(unmount_delay=UNMOUNT_DELAY),
    App("engine", "Pod", priority_class="high", labels=ENGINE),
    App("cilium", "DaemonSet", labels={"k8s-app": "cilium"}),
)
WRITERS = (
    App("evicted", "StatefulSet", claim="first", pod_network=True),
    App("in-place", "Pod", claim="second", exits_after=3, pod_network=True),
)


@pytest.fixture(scope="module")
def run(guests):
    with (
        guests.scenario("storage") as node,
        storage.driver(node, "first", "second"),
        deploy.present(node, HIGH),
    ):
        start(node, PROVIDERS + WRITERS)
        assert storage.volumes_in_use(node.cluster.node()) == {"first", "second"}
        down = shutdown.reboot(node)
        after = shutdown.aftermath(node, PROVIDERS + WRITERS)
        written = node.run("cat /var/lib/kubelet/plugins/kubernetes.io/csi/*/*/globalmount/written")
        run = SimpleNamespace(down=down, after=after, written=written, boots=node.boots[-2:])

        # The writers cannot be removed once the plugin has been.
        node.plane.api.delete("/apis/apps/v1/namespaces/default/statefulsets/evicted")
        node.plane.api.delete(f"{deploy.PODS}/in-place")
        host.until("the volumes to go", lambda: not storage.volumes_in_use(node.cluster.node()))
    return run


def test_writers_stop_before_storage_pods_and_those_before_the_network(run):
    own = run.down.records.of(*(app.name for app in PROVIDERS + WRITERS), container="main")
    promises.assert_stopped_gracefully(own, PROVIDERS + WRITERS)
    promises.assert_order(own, "evicted in-place", "csi engine", "cilium")


def test_the_storage_pods_outlive_a_slow_unmount(run):
    records = run.down.records
    unstaged_at = records.of("csi", container="first").first("unstaged")
    assert records.of("evicted").first("exit") + UNMOUNT_DELAY <= unstaged_at
    assert unstaged_at <= records.of("csi", "engine").first("term")


def test_no_volume_is_mounted_when_the_plugin_is_signalled(run):
    plugin = run.down.records.of("csi")
    assert plugin.times("exit")
    assert [record.container for record in plugin if record.event == "still-mounted"] == []


def test_the_evicted_pods_volume_is_free_to_attach_elsewhere(run):
    assert "first" not in storage.volumes_in_use(run.down.node_while_down)


def test_nothing_waits_on_the_stopped_cni_agent(run):
    """cilium#40931"""
    promises.assert_nothing_held_systemd(run.down)


def test_the_writers_come_back_to_their_data(run):
    assert run.after == shutdown.RESTORED
    assert run.written.split() == run.boots * 2
