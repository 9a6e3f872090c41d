"""A real Traefik with its Ingress provider, in a network namespace with no way out."""

import contextlib
import itertools
import threading

from tests.rig import binaries
from tests.rig.api import ApiError
from tests.rig.process import Process

ADDRESS = "127.0.0.1", 8000
BUSY = "busy"


def host_of(service):
    return f"{service}.test"


def ingress(service, port):
    backend = {"service": {"name": service, "port": {"number": port}}}
    paths = [{"path": "/", "pathType": "Prefix", "backend": backend}]
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": service},
        "spec": {"rules": [{"host": host_of(service), "http": {"paths": paths}}]},
    }


@contextlib.contextmanager
def traefik(plane, network, kubeconfig, namespace, service, port):
    """Another Ingress for `service` keeps changing, so that every reload waits out the throttle."""
    argv = [
        *("env", "--ignore-environment", f"KUBECONFIG={kubeconfig}", binaries.traefik()),
        *("--global.checkNewVersion=false", "--global.sendAnonymousUsage=false"),
        "--entryPoints.web.address={}:{}".format(*ADDRESS),
        f"--providers.kubernetesIngress.namespaces={namespace}",
    ]
    path, finished = (
        f"/apis/networking.k8s.io/v1/namespaces/{namespace}/ingresses",
        threading.Event(),
    )
    busy = ingress(service, port) | {"metadata": {"name": BUSY}}

    def keep_changing():
        for number in itertools.count():
            busy["spec"]["rules"][0]["host"] = host_of(f"{BUSY}-{number}")
            with contextlib.suppress(ApiError, OSError):  # a test may stop the API server
                plane.api.patch(f"{path}/{BUSY}", busy)
            if finished.wait(0.4):
                return

    with contextlib.ExitStack() as cleanup:
        busy["spec"]["rules"][0]["host"] = host_of(BUSY)
        plane.api.create(path, busy)
        cleanup.callback(plane.api.delete, f"{path}/{BUSY}")
        process = Process(argv, plane.folder / "traefik.log", network.entered)
        cleanup.callback(process.kill)
        (changing := threading.Thread(target=keep_changing, daemon=True)).start()
        cleanup.callback(changing.join)
        cleanup.callback(finished.set)
        yield
        process.require_running()
