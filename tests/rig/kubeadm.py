"""A guest that the real kubeadm makes into a cluster of its own, with static etcd and API server.

The guest can reach no registry. So each component runs in the rig's one image, from a disk of
binaries that is mounted into it. Its probes are removed, since an emulated CPU would fail them.
"""

import base64
import json
import shutil

import yaml

from tests.rig import binaries, container, host, image
from tests.rig.api import Api
from tests.rig.cluster import Cluster
from tests.rig.node import KUBELET_SETTINGS, Node
from tests.rig.pki import Identity

COMPONENTS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_HOME = "/opt/rig/kubeadm"
_VERSION = "kubeadm.k8s.io/v1beta4"
# What the kubeadm package adds to the kubelet's unit.
_DROP_IN = """\
[Unit]
ConditionPathExists=

[Service]
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \
--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml \
$KUBELET_KUBEADM_ARGS
"""


def _disk():
    def make(folder):
        (root := folder / "root").mkdir()
        for program in (binaries.etcd(), *map(binaries.kubernetes, ("kubeadm", *COMPONENTS[1:]))):
            shutil.copy(program, root)
        host.run("mkfs.ext4", "-d", root, folder / "disk", "500M", timeout=300)
        shutil.rmtree(root)

    return host.cached("kubeadm", binaries.KUBERNETES, make) / "disk"


def _patch(component):
    main = {"name": component, "image": container.NAME, "imagePullPolicy": "Never"}
    main |= dict.fromkeys(("livenessProbe", "readinessProbe", "startupProbe"))
    main["env"] = [{"name": "PATH", "value": "/usr/local/bin"}]
    main["volumeMounts"] = [{"name": "usr", "mountPath": "/usr"}]
    return {
        "spec": {"containers": [main], "volumes": [{"name": "usr", "hostPath": {"path": "/usr"}}]}
    }


def _settings(address):
    patient = dict.fromkeys(
        ("controlPlaneComponentHealthCheck", "kubeletHealthCheck", "kubernetesAPICall"), "15m"
    )
    alone = {"extraArgs": [{"name": "leader-elect", "value": "false"}]}
    init = {
        "localAPIEndpoint": {"advertiseAddress": address},
        "nodeRegistration": {"taints": []},
        "patches": {"directory": f"{_HOME}/patches"},
        "skipPhases": ["preflight", "addon"],
        "timeouts": patient,
    }
    cluster = {
        "kubernetesVersion": f"v{binaries.KUBERNETES}",
        "encryptionAlgorithm": "ECDSA-P256",  # RSA keys are slow to make
        "etcd": {"local": {"imageTag": "3.4.23"}},  # it chooses the flags by this
        "apiServer": {
            "extraArgs": [{"name": "disable-admission-plugins", "value": "ServiceAccount"}]
        },
        "controllerManager": alone,
        "scheduler": alone,
    }
    documents = [
        {"apiVersion": _VERSION, "kind": "InitConfiguration", **init},
        {"apiVersion": _VERSION, "kind": "ClusterConfiguration", **cluster},
        KUBELET_SETTINGS,
    ]
    return yaml.safe_dump_all(documents)


class KubeadmNode(Node):
    def __init__(self, folder):
        """`folder` is for the administrator's credentials."""
        super().__init__(disks=[_disk()])
        self._folder = folder

    def _start_cluster(self, _cleanup):
        self._connect()
        self.shell.write(f"{_HOME}/settings.yaml", _settings(self.seat.address))
        self.shell.write("/etc/systemd/system/kubelet.service.d/10-kubeadm.conf", _DROP_IN)
        for component in COMPONENTS:
            self.shell.write(f"{_HOME}/patches/{component}.json", json.dumps(_patch(component)))
        host.say("running kubeadm init")
        script = f"""
            echo /dev/vdb /usr/local/bin ext4 ro >>/etc/fstab
            mount /usr/local/bin; systemctl daemon-reload
            ctr --namespace k8s.io images import {image.CONTAINER_ARCHIVE}
            kubeadm init --config={_HOME}/settings.yaml
        """
        self.run(script, timeout=1500)
        self.plane, self.api = self, self._administrator()  # it is its own control plane
        self.cluster = Cluster(self.api)
        host.until("a Ready node", lambda: self.cluster.node_ready(self.boot_id), 600)

    def _administrator(self):
        kubeconfig = yaml.safe_load(self.run("cat /etc/kubernetes/super-admin.conf"))
        fields = kubeconfig["clusters"][0]["cluster"] | kubeconfig["users"][0]["user"]
        files = [
            self._folder / name
            for name in ("certificate-authority", "client-certificate", "client-key")
        ]
        for file in files:
            file.write_bytes(base64.b64decode(fields[f"{file.name}-data"]))
        return Api(self.seat.address, 6443, files[0], Identity(*files[1:]), self.network.entered)
