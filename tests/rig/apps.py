"""Workloads whose containers record what happens to them."""

from dataclasses import dataclass, field

from tests.rig import container
from tests.rig.evidence import RECORDS_FOLDER

NEVER = "never"
CLUSTER_CRITICAL = "system-cluster-critical"
NODE_CRITICAL = "system-node-critical"


@dataclass(frozen=True)
class App:
    name: str
    kind: str = "Deployment"  # or StatefulSet, DaemonSet, Job, Pod or Static
    replicas: int = 1
    priority_class: str | None = None
    grace: int = 30
    exits_after: float | str = 1  # seconds from SIGTERM, or NEVER
    hook: int | None = None  # the length of an exec preStop hook
    sidecar: bool = False
    pod_network: bool = False  # off where it does not matter: CNI is slow to emulate
    claim: str | None = None
    finishes: bool = True  # False: a Job runs until it is stopped
    runtime_class: str | None = None
    labels: dict = field(default_factory=dict)

    @property
    def containers(self):
        return ["main", "sidecar"] if self.sidecar else ["main"]

    @property
    def runs_once(self):
        return self.kind == "Job" and self.finishes

    def manifest(self):
        labels = {"app": self.name} | self.labels
        metadata = {"name": self.name, "labels": labels}
        if self.kind in ("Pod", "Static"):
            return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.spec()}
        spec = {"template": {"metadata": {"labels": labels}, "spec": self.spec()}}
        if self.kind != "Job":
            spec["selector"] = {"matchLabels": {"app": self.name}}
        if self.kind in ("Deployment", "StatefulSet"):
            spec["replicas"] = self.replicas
        version = "batch/v1" if self.kind == "Job" else "apps/v1"
        return {"apiVersion": version, "kind": self.kind, "metadata": metadata, "spec": spec}

    def spec(self):
        arguments = ["once"] if self.runs_once else ["run", str(self.exits_after)]
        main = self._container("main", arguments)
        spec = {
            "containers": [main],
            "volumes": [{"name": "records", "hostPath": {"path": RECORDS_FOLDER}}],
            "restartPolicy": "Never" if self.kind == "Job" else "Always",
            "terminationGracePeriodSeconds": self.grace,
            "hostNetwork": not self.pod_network,
            "dnsPolicy": "Default",
        }
        if self.priority_class:
            spec["priorityClassName"] = self.priority_class
        if self.runtime_class:
            spec["runtimeClassName"] = self.runtime_class
        if self.kind == "DaemonSet":
            spec["tolerations"] = [{"operator": "Exists"}]
        if self.hook is not None:
            command = ["recorder", "hook", str(self.hook)]
            main["lifecycle"] = {"preStop": {"exec": {"command": command}}}
        if self.sidecar:
            sidecar = self._container("sidecar", arguments) | {"restartPolicy": "Always"}
            spec["initContainers"] = [sidecar]
        if self.claim:
            main["volumeMounts"].append({"name": "data", "mountPath": "/data"})
            claim = {"claimName": self.claim}
            spec["volumes"].append({"name": "data", "persistentVolumeClaim": claim})
        return spec

    def _container(self, name, arguments):
        return {
            "name": name,
            "image": container.NAME,
            "imagePullPolicy": "Never",
            "command": ["recorder", *arguments],
            "env": [
                {"name": "APP", "value": self.name},
                {"name": "CONTAINER", "value": name},
                {"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            ],
            "volumeMounts": [{"name": "records", "mountPath": "/records"}],
        }


# One of each kind of pod that a shutdown treats differently.
MIXED = (
    App("web", hook=1, pod_network=True),
    App("meshed", sidecar=True, pod_network=True),
    App("db", "StatefulSet", pod_network=True),
    App("bare", "Pod", pod_network=True),
    App("logs", "DaemonSet", pod_network=True),
    App("monitor", "DaemonSet", priority_class=NODE_CRITICAL),
    App("dns", priority_class=CLUSTER_CRITICAL, pod_network=True),
    App("etcd", "Static", priority_class=NODE_CRITICAL, labels={"component": "etcd"}),
)
