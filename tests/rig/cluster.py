"""The cluster as its administrator sees it."""

import re

from tests.rig.controlplane import NODE

PEER = "peer"
CLUSTER_WIDE = {"CSIDriver", "PersistentVolume", "PriorityClass", "RuntimeClass"}
CLUSTER_WIDE |= {
    "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "VolumeAttachment",
}


def collection(manifest):
    version, kind = manifest["apiVersion"], manifest["kind"]
    root = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = "" if kind in CLUSTER_WIDE else "/namespaces/default"
    plural = re.sub("ys$", "ies", re.sub("ss$", "ses", f"{kind.lower()}s"))
    return f"{root}{scope}/{plural}"


def condition(thing, kind):
    conditions = thing.get("status", {}).get("conditions", [])
    return next((each["status"] == "True" for each in conditions if each["type"] == kind), False)


def app_of(pod):
    return pod["metadata"]["labels"].get("app")


class Cluster:
    def __init__(self, api, node=NODE):
        self.api, self._path = api, f"/api/v1/nodes/{node}"

    def node(self):
        return self.api.get(self._path)

    def node_ready(self, boot_id):
        node = self.api.find(self._path)
        return node and condition(node, "Ready") and node["status"]["nodeInfo"]["bootID"] == boot_id

    def cordoned(self):
        return self.node()["spec"].get("unschedulable", False)

    def set_cordon(self, on):
        self.api.patch(self._path, {"spec": {"unschedulable": on}})

    def pods(self, app=None):
        """Those of the light second node are left out: they are only stand-ins."""
        real = f"/api/v1/pods?fieldSelector=spec.nodeName!%3D{PEER}"
        return self.api.items(real + (f"&labelSelector=app%3D{app}" if app else ""))

    def dead_pods(self):
        """Pods that have ended though they were meant to run for good."""
        return [
            pod["metadata"]["name"]
            for pod in self.pods()
            if pod["status"]["phase"] in ("Failed", "Succeeded")
            and pod["spec"]["restartPolicy"] == "Always"
        ]

    def events(self, reason):
        """The agent's. The kubelet has a CgroupV1 Event of its own."""
        return self.api.items(f"/api/v1/events?fieldSelector=reason%3D{reason},source%3Dnodegrace")
