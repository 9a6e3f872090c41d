"""A late pod and a refused eviction cost a Job and a volume nothing (promise 8)."""

import threading
from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.guests import start
from tests.rig import admission, deploy, host, storage
from tests.rig.api import ApiError
from tests.rig.apps import App
from tests.rig.controlplane import NODE
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

# The Job outlasts the late pod's start, which takes seconds on an emulated node.
JOB = App("job", "Job", finishes=False, exits_after=12)
DB, GUARDED = App("db", "StatefulSet", claim="first"), App("guarded", "StatefulSet", grace=8)
LATE = App("late", "Pod")
SETTINGS = {"shutdownGracePeriod": "60s", "shutdownGracePeriodCriticalPods": "5s"}


def denied(node):
    try:
        node.plane.api.create(*admission.trial_eviction("guarded-0"))
    except ApiError as error:
        return admission.DENIAL in str(error)
    return False


def add_late_pod(node):
    manifest = LATE.manifest()
    manifest["spec"]["nodeName"] = NODE
    host.until("the cordon", node.cluster.cordoned, every=0.005)
    deploy.create(node, manifest)


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("bad-luck", **SETTINGS) as node, storage.driver(node, "first"):
        start(node, (storage.Plugin(), JOB, DB, GUARDED))
        with deploy.present(node, *admission.deny_eviction("guarded-0")):
            host.until("the policy to apply", lambda: denied(node))
            # A finalizer keeps the pod's last status for the test to see.
            [job] = node.cluster.pods("job")
            path, keep = f"{deploy.PODS}/{job['metadata']['name']}", "rig.invalid/keep"
            node.plane.api.patch(
                path, {"metadata": {"finalizers": [*job["metadata"]["finalizers"], keep]}}
            )
            threading.Thread(target=add_late_pod, args=[node], daemon=True).start()
            down = shutdown.reboot(node)
        node.plane.api.patch(path, {"metadata": {"finalizers": None}})
        after = shutdown.aftermath(node, (DB, GUARDED, LATE))
        node.plane.api.delete("/apis/apps/v1/namespaces/default/statefulsets/db")
        host.until("the volume to go", lambda: not storage.volumes_in_use(node.cluster.node()))
    return SimpleNamespace(down=down, after=after, job=job["metadata"]["name"])


def test_the_volume_is_free_to_attach_elsewhere(run):
    assert storage.volumes_in_use(run.down.node_while_down) == set()


def test_the_jobs_exit_status_is_reported(run):
    [job] = (pod for pod in run.down.pods_while_down if pod["metadata"]["name"] == run.job)
    assert job["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0


def test_the_refusal_is_waited_out_with_the_kubelet_running(run):
    journal = run.down.journal
    (waiting,), (overridden,) = (
        journal.events("budget-waiting"),
        journal.events("budget-overridden"),
    )
    assert admission.DENIAL in waiting["MESSAGE"]
    assert when(waiting) + 15 < when(overridden) < when(journal.events("kubelet-stopped")[0])


def test_the_late_pod_stops_in_place_after_the_evictions(run):
    records = run.down.records
    assert [record.event for record in records.of("late")] == ["start", "term", "exit"]
    promises.assert_stopped_gracefully(records, (JOB, DB, GUARDED))
    assert records.of("guarded").first("exit") < records.of("late").first("term")


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
