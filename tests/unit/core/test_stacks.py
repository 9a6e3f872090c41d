"""Pod lists in the shape of published add-ons' manifests. None has a label that the agent knows."""

import pytest

from agent.core.plan import Method, make_plan, reason_for_role
from agent.core.pods import with_api_relay
from agent.core.settings import Settings
from agent.kube.podjson import parse_pod

PRIVILEGED = {"privileged": True}


def may(*capabilities):
    return {"capabilities": {"add": list(capabilities)}}


def pod(name, owner="DaemonSet", *paths, shared=False, security=None, labels=None, **spec):
    """`owner` is a kind, or a kind and a name. Each of `paths` is mounted from the host."""
    kind, _, owner_name = (owner or "").partition("/")
    volumes = [{"name": f"v{n}", "hostPath": {"path": path}} for n, path in enumerate(paths)]
    sharing = "Bidirectional" if shared else "None"
    mounts = [{"name": each["name"], "mountPropagation": sharing} for each in volumes]
    main = {"name": "main", "securityContext": security or {}, "volumeMounts": mounts}
    metadata = {"namespace": spec.pop("namespace", "add-ons"), "name": name, "uid": name}
    metadata |= {"labels": labels or {}}
    if kind:
        metadata["ownerReferences"] = [{"kind": kind, "uid": owner_name, "controller": True}]
    if kind == "Node":
        metadata["annotations"] = {"kubernetes.io/config.mirror": name}
    volumes += spec.pop("volumes", [])
    return {"metadata": metadata, "spec": {"containers": [main], "volumes": volumes, **spec}}


def plan(*pods, relay=None):
    parsed = [parse_pod(pod) for pod in pods]
    return make_plan(with_api_relay(parsed, relay), Settings())


def order(*pods, **options):
    return [" ".join(each.name for each in step.pods) for step in plan(*pods, **options).steps]


CLAIM = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
READER = pod("reader", namespace="shop", volumes=CLAIM)
ON_HOST = {"hostNetwork": True}
KUBELET_PODS, CNI, XTABLES = "/var/lib/kubelet/pods", "/etc/cni/net.d", "/run/xtables.lock"
ADD_ONS = {
    "network": {
        "kube-router": pod("a", "DaemonSet", CNI, XTABLES, security=PRIVILEGED, **ON_HOST),
        "Multus": pod("a", "DaemonSet", CNI, "/run/netns/", shared=True, security=PRIVILEGED),
        "Kilo": pod("a", "DaemonSet", "/opt/cni/bin", XTABLES, security=PRIVILEGED, **ON_HOST),
        "Amazon VPC CNI": pod("a", security=may("NET_ADMIN", "NET_RAW"), **ON_HOST),
        "Kube-OVN's switch": pod("a", "DaemonSet", "/run/openvswitch", "/run/ovn"),
        "Linkerd's CNI plugin": pod("a", "DaemonSet", "/opt/cni/bin", CNI),
        "NodeLocal DNSCache": pod("a", "DaemonSet", XTABLES, security=may("NET_ADMIN"), **ON_HOST),
        "MetalLB's speaker": pod("a", security=may("NET_RAW"), **ON_HOST),
    },
    "storage": {
        "the NFS CSI driver": pod("a", "DaemonSet", KUBELET_PODS, shared=True, **ON_HOST),
        "SeaweedFS's mounter": pod("a", "DaemonSet", KUBELET_PODS, "/dev", shared=True),
        "a LINSTOR satellite": pod(
            "a", "DaemonSet", "/dev", "/run/udev", security=PRIVILEGED | may("NET_ADMIN")
        ),
        "TopoLVM's lvmd": pod("a", "DaemonSet", "/dev", security=PRIVILEGED, hostPID=True),
        "a JuiceFS mount pod": pod("a", None, "/var/lib/juicefs", shared=True, security=PRIVILEGED),
        "Portworx, under its operator": pod("a", "StorageCluster", "/dev", security=PRIVILEGED),
        "Mayastor's engine": pod("a", "DaemonSet", "/dev/", security=PRIVILEGED, **ON_HOST),
    },
    "service": {
        "a metrics exporter": pod("a", "DaemonSet", "/", "/sys", **ON_HOST),
        "a log shipper that a mesh's init container joins": pod(
            "a", "DaemonSet", "/var/log", initContainers=[{"securityContext": may("NET_ADMIN")}]
        ),
    },
    "workload": {
        "the NFS driver's controller": pod("a", "ReplicaSet", KUBELET_PODS, shared=True, **ON_HOST),
        "a privileged build step": pod(
            "a", "TaskRun", "/dev", security=PRIVILEGED, restartPolicy="Never"
        ),
    },
}


@pytest.mark.parametrize(
    ("role", "add_on"),
    [pytest.param(role, each, id=name) for role in ADD_ONS for name, each in ADD_ONS[role].items()],
)
def test_an_add_on_gets_its_role_from_its_structure(role, add_on):
    assert [step.role for step in plan(add_on).steps] == [role]


def test_the_plan_says_why():
    (step,) = plan(ADD_ONS["network"]["Multus"]).steps
    assert reason_for_role(step.pods[0], step, Settings()) == "mounts the CNI's folders"


@pytest.mark.parametrize(
    "claim",
    [
        {"security": may("NET_ADMIN", "NET_RAW")},
        {"labels": {"app": "ztunnel"}},
        {"labels": {"app": "rook-ceph-nfs"}},
        {"labels": {"s3.csi.aws.com/mountpoint-version": "1"}},
        {"owner": "Pod/cni"},
    ],
)
def test_an_ordinary_tenant_cannot_claim_a_later_step(claim):
    tenant = pod("tenant", **{"owner": None} | claim)
    assert order(tenant, READER, pod("cni", "DaemonSet", CNI)) == ["tenant", "reader", "cni"]


@pytest.mark.parametrize(
    "helper",
    [
        pod("a", None, namespace="mount-s3", labels={"s3.csi.aws.com/mountpoint-version": "2"}),
        pod("a", "ReplicaSet", namespace="rook-ceph", labels={"app": "rook-ceph-nfs"}),
        pod("a", "ReplicaSet", namespace="rook-ceph", labels={"app": "rook-ceph-nvmeof"}),
        pod("a", "DaemonSet", "/run/ztunnel", security=may("NET_ADMIN"), labels={"app": "ztunnel"}),
    ],
)
def test_what_structure_cannot_show_is_in_the_table(helper):
    assert order(helper, READER) == ["reader", "a"]


def test_storage_that_needs_other_storage_stops_first():
    def longhorn(name):
        return pod(name, "Manager", "/dev", labels={"longhorn.io/component": name})

    on_a_volume = pod("osd", "DaemonSet", "/dev", security=PRIVILEGED, volumes=CLAIM)
    pods = longhorn("instance-manager"), longhorn("share-manager"), on_a_volume, READER
    assert order(*pods) == ["reader", "share-manager", "osd", "instance-manager"]


def test_a_pod_stops_after_the_pod_that_owns_it_and_is_not_evicted():
    pods = pod("driver", None), pod("executor", "Pod/driver"), pod("helper", "Pod/executor")
    assert order(*pods) == ["driver", "executor", "helper"]
    assert {s.method(each) for s in plan(*pods).steps for each in s.pods} == {Method.STOP}


def test_a_ring_of_owners_mints_no_steps():
    ring = [pod(f"p{n}", f"Pod/p{(n + 1) % 50}") for n in range(50)]
    assert len(plan(*ring).steps) == 1


@pytest.mark.parametrize(("name", "found"), [("nginx-proxy-n1", None), ("relay-n1", "relay-n1")])
def test_the_way_to_the_api_server_outlives_the_network(name, found):
    cni = pod("cni", "DaemonSet", CNI, priorityClassName="system-node-critical")
    assert order(pod(name, "Node", **ON_HOST), cni, relay=found) == ["cni", name]


@pytest.mark.parametrize("kind", ["nfs", "iscsi", "csi", "ephemeral"])
def test_an_inline_volume_is_a_volume(kind):
    (step,) = plan(pod("a", volumes=[{"name": "v", kind: {}}])).steps
    assert step.pods[0].persistent
