"""Puts apps on the node, waits for them, and takes them away."""

import contextlib
import json

from tests.rig import cluster, host
from tests.rig.evidence import RECORDS_FOLDER

STATIC_PODS = "/etc/kubernetes/manifests"
CONTROLLERS = (
    "/apis/apps/v1/namespaces/default/daemonsets",
    "/apis/apps/v1/namespaces/default/deployments",
    "/apis/apps/v1/namespaces/default/statefulsets",
    "/apis/batch/v1/namespaces/default/jobs",
)
PODS = "/api/v1/namespaces/default/pods"


def create(node, *manifests):
    for manifest in manifests:
        node.plane.api.create(cluster.collection(manifest), manifest)


@contextlib.contextmanager
def present(node, *manifests):
    create(node, *manifests)
    try:
        yield
    finally:
        for manifest in manifests:
            node.plane.api.delete(f"{cluster.collection(manifest)}/{manifest['metadata']['name']}")


def start(node, apps, timeout=240):
    for app in apps:
        if app.kind == "Static":
            node.shell.write(f"{STATIC_PODS}/{app.name}.json", json.dumps(app.manifest()))
        else:
            create(node, app.manifest())
    await_running(node, apps, timeout)


def _settled(app, pod):
    if app.runs_once:
        return pod["status"]["phase"] == "Succeeded"
    return cluster.condition(pod, "Ready") and "deletionTimestamp" not in pod["metadata"]


def lagging(node, apps):
    pods = node.cluster.pods()
    ready = {
        app.name: [
            pod["metadata"]["name"]
            for pod in pods
            if cluster.app_of(pod) == app.name and _settled(app, pod)
        ]
        for app in apps
    }
    if short := [app.name for app in apps if len(ready[app.name]) != app.replicas]:
        return short
    # Just after a boot, the API server still shows what was true before it.
    latest = {name: each[-1].event for name, each in node.records().by_container().items()}
    return [
        pod
        for app in apps
        if not app.runs_once
        for pod in ready[app.name]
        if any(latest.get(f"{pod}/{name}") != "start" for name in app.containers)
    ]


def await_running(node, apps, timeout=240):
    """Wait until every pod is Ready and its containers say that they run."""
    try:
        host.until("the pods to run", lambda: not lagging(node, apps), timeout, every=1)
    except TimeoutError as error:
        error.add_note(f"not running: {lagging(node, apps)}")
        raise


def clear(node, timeout=240):
    """Remove every pod, and leave the node schedulable with no records."""
    api = node.plane.api
    node.run(f"rm -f {STATIC_PODS}/*")
    node.cluster.set_cordon(True)
    # Pods first: the garbage collector would grant each its whole grace, which cannot be cut later.
    api.delete(PODS, gracePeriodSeconds=1)
    for path in CONTROLLERS:
        api.delete(path, propagationPolicy="Background")

    def none_left():
        return not api.delete(PODS, gracePeriodSeconds=1)["items"]

    host.until("the pods to go", none_left, timeout, every=0.5)
    node.cluster.set_cordon(False)
    node.run(f": >{RECORDS_FOLDER}/log")
