"""The shipped manifest of the reboot lock, on the real API server."""

import contextlib

import yaml

from tests.rig import host

LOCK = "/api/v1/namespaces/kube-system/configmaps/nodegrace-reboot-lock"


@contextlib.contextmanager
def applied(plane):
    made = []
    for each in yaml.safe_load_all((host.PROJECT / "packaging/files/reboot-lock.yaml").read_text()):
        group = "api/v1" if each["apiVersion"] == "v1" else f"apis/{each['apiVersion']}"
        path = f"/{group}/namespaces/kube-system/{each['kind'].lower()}s"
        plane.api.create(path, each)
        made.append(f"{path}/{each['metadata']['name']}")
    try:
        yield
    finally:
        for path in made:
            plane.api.delete(path)


def holders(plane):
    return set(plane.api.get(LOCK).get("data", {}))
