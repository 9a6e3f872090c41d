"""An ordinary reboot of a node with one pod of each kind, and no settings."""

import dataclasses
from types import SimpleNamespace

import pytest

from tests.node import leftovers, promises, shutdown
from tests.rig import cluster, deploy, host
from tests.rig.apps import MIXED
from tests.rig.evidence import when

APPS = [dataclasses.replace(app, hook=4) if app.name == "web" else app for app in MIXED]
EVICTED = ("web", "meshed", "db", "dns")
SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "web"},
    "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
}
SLICES = "/apis/discovery.k8s.io/v1/endpointslices?labelSelector=kubernetes.io/service-name%3Dweb"


def serving(node):
    endpoints = [e for each in node.plane.api.items(SLICES) for e in each["endpoints"] or []]
    return any(endpoint["conditions"]["ready"] for endpoint in endpoints)


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("reboot", APPS) as node, deploy.present(node, SERVICE):

        def watch_the_endpoint():
            host.until("the endpoint to go", lambda: not serving(node) or not node.machine.on)
            run.unready_at = node.clock()

        # For a pod that runs again, the kubelet keeps the record of its last container.
        evicted = [p for p in node.cluster.pods() if cluster.app_of(p) in EVICTED]
        assert len(leftovers.sandboxes(node, evicted)) == len(EVICTED)
        host.until("the endpoint", lambda: serving(node))
        run.down = shutdown.reboot(node, during=watch_the_endpoint)
        run.after = shutdown.aftermath(node, APPS)
        run.pods_after = node.cluster.pods()
        run.cgroup_notices = [*node.journal().saying("cgroup v1"), *node.cluster.events("CgroupV1")]
        run.leftovers = leftovers.after_collection(node, evicted)
    return run


def uids(pods, app):
    return {pod["metadata"]["uid"] for pod in pods if cluster.app_of(pod) == app}


def test_each_container_gets_one_sigterm_and_exits_by_itself(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)


def test_workloads_go_first_then_the_daemon_then_critical_pods_and_etcd_last(run):
    promises.assert_order(run.down.records, "web meshed db bare", "logs", "dns monitor", "etcd")


def test_a_sidecar_outlives_its_main_container(run):
    main, sidecar = (run.down.records.of("meshed", container=c) for c in ("main", "sidecar"))
    assert main.first("exit") <= sidecar.first("term")


def test_a_daemon_set_that_tolerates_everything_gets_no_new_pod(run):
    """kubernetes#122912"""
    for app in ("logs", "monitor"):
        assert uids(run.down.pods_while_down, app) == uids(run.down.pods_before, app)


def test_an_endpoint_is_withdrawn_before_its_pod_is_signalled(run):
    """kubernetes#116965"""
    assert run.unready_at < run.down.records.of("web").first("term")


def test_a_stateful_sets_successor_exists_before_the_host_is_down(run):
    assert uids(run.down.pods_while_down, "db") - uids(run.down.pods_before, "db")


def test_the_node_is_cordoned_and_marked_while_it_is_down(run):
    node = run.down.node_while_down
    assert node["spec"].get("unschedulable")
    assert shutdown.CORDON_MARK in node["metadata"]["annotations"]
    assert cluster.condition(node, shutdown.CONDITION)


def test_the_host_goes_once_the_last_container_has(run):
    assert run.down.records.last_sign_of_life() <= run.down.journal.released_at()
    promises.assert_nothing_held_systemd(run.down)


def test_after_the_boot_the_node_is_schedulable_and_every_pod_runs(run):
    assert run.after == shutdown.RESTORED


def test_the_bare_pod_is_the_same_one(run):
    assert uids(run.pods_after, "bare") == uids(run.down.pods_before, "bare")


def test_no_old_sandbox_or_address_is_left(run):
    """cilium#40931"""
    assert not run.leftovers


def test_the_journal_tells_the_story(run):
    journal = run.down.journal
    (started,), (finished,) = journal.events("drain-started"), journal.events("drain-finished")
    assert when(started) < when(journal.events("step-started")[0]) < when(finished)
    pods = sorted(f"default/{pod['metadata']['name']}" for pod in run.down.pods_before)
    for kind in ("pod-stopping", "pod-exited"):
        assert sorted(entry["POD"] for entry in journal.events(kind)) == pods
        assert len({entry["MESSAGE_ID"] for entry in journal.events(kind)}) == 1


def test_nothing_is_said_of_cgroup_v1_on_v2(run):
    assert run.cgroup_notices == []
