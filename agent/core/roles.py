"""What a pod does for the others on its node, and so how late it should stop."""

import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from agent.core.pods import Pod, Trait


class Role(enum.StrEnum):
    """The members are in the order in which they stop."""

    WORKLOAD = "workload"
    SERVICE = "service"
    STORAGE = "storage"
    NETWORK = "network"
    CONTROL_PLANE = "control-plane"


IN_ORDER = tuple(Role)


@dataclass(frozen=True)
class Rule:
    """Gives `role` to the pods that match in every part. Names and label values are globs."""

    role: Role
    namespace: str | None = None
    name: str = "*"
    labels: dict[str, str] = field(default_factory=dict)

    def matches(self, pod: Pod) -> bool:
        return (
            self.namespace in (None, pod.namespace)
            and all(
                key in pod.labels and fnmatchcase(pod.labels[key], pattern)
                for key, pattern in self.labels.items()
            )
            and fnmatchcase(pod.name, self.name)
        )


_GATEWAYS = ("share-manager", *(f"rook-ceph-{name}" for name in ("mds", "rgw", "nfs", "nvmeof")))
_ROOK = (*_GATEWAYS[1:], *(f"rook-ceph-{name}" for name in ("osd", "mon", "mgr", "*-mirror")))
# Labels decide for the vendors whose pod specs show no role, or would suggest the wrong one.
_BY_LABEL = [
    (Role.STORAGE, "longhorn.io/component", "instance-manager share-manager"),
    (Role.STORAGE, "app", " ".join(_ROOK)),
    (Role.NETWORK, "k8s-app", "kube-proxy cilium cilium-envoy calico-node canal flannel"),
    (Role.NETWORK, "k8s-app", "aws-node azure-cns kube-router kindnet"),
    (Role.NETWORK, "app", "flannel kindnet multus ovnkube-node ovs-node kube-ovn-cni"),
    (Role.NETWORK, "component", "kube-proxy antrea-agent"),
    (Role.NETWORK, "name", "weave-net"),
    (Role.NETWORK, "app", "ztunnel"),
    (Role.STORAGE, "name", "portworx"),
]
# These pods may have no host access, so they are known by their vendor's own namespace.
_BY_NAMESPACE = [
    ("mount-s3", "s3.csi.aws.com/mountpoint-version", "*"),
    *((space, "app", apps) for space in ("rook-ceph", "openshift-storage") for apps in _ROOK),
]
DEFAULT_RULES = (
    *(
        Rule(role, labels={key: value})
        for role, key, values in _BY_LABEL
        for value in values.split()
    ),
    *(Rule(Role.STORAGE, space, labels={key: value}) for space, key, value in _BY_NAMESPACE),
    Rule(Role.NETWORK, name="kube-proxy-*"),
    Rule(Role.NETWORK, name="kube-vip-*"),
)

# Network comes first: a CNI agent shares its mounts too, and must outlive the storage pods.
_BY_TRAIT = {
    Trait.CNI_FOLDERS: (Role.NETWORK, "mounts the CNI's folders"),
    Trait.XTABLES_LOCK: (Role.NETWORK, "mounts the xtables lock"),
    Trait.OPEN_VSWITCH: (Role.NETWORK, "mounts Open vSwitch's folders"),
    Trait.NETWORK_ADMIN: (Role.NETWORK, "may change the host's network"),
    Trait.SHARED_MOUNTS: (Role.STORAGE, "shares its mounts with the host"),
    Trait.DEVICES: (Role.STORAGE, "privileged, and mounts /dev"),
}
_LOAD_BALANCERS = ("nginx", "haproxy", "envoy", "keepalived", "kube-vip")

# These are ranks within a role. The default is 0, and a lower rank stops earlier.
GATEWAY, ON_VOLUMES = -2, -1  # these storage pods depend on the other storage pods
API_RELAY = 1  # the other network pods reach the API server through this one
API_SERVER, ETCD = 1, 2
_CONTROL_PLANE_RANKS = {
    "kube-scheduler": 0,
    "kube-controller-manager": 0,
    "cloud-controller-manager": 0,
    "kube-apiserver": API_SERVER,
    "etcd": ETCD,
}


def role_of(pod: Pod, rules: Iterable[Rule], trusted_namespaces: Collection[str]) -> Role:
    return role_and_reason(pod, rules, trusted_namespaces)[0]


def is_trusted(pod: Pod, trusted_namespaces: Collection[str]) -> bool:
    """Any tenant can write a label, a name or an annotation, so those alone prove nothing."""
    return pod.static or pod.host_access or pod.namespace in trusted_namespaces


def role_and_reason(
    pod: Pod, rules: Iterable[Rule], trusted_namespaces: Collection[str]
) -> tuple[Role, str]:
    """Return the first role that fits the pod, and why. The strongest evidence is tried first."""
    trusted = is_trusted(pod, trusted_namespaces)
    if trusted and pod.role_claim in IN_ORDER:
        return Role(str(pod.role_claim)), "its annotation"
    for number, rule in enumerate(rules):
        if (trusted or rule.namespace) and rule.matches(pod):
            return rule.role, f"the setting roles[{number}]"
    if pod.static and control_plane_rank(pod) is not None:
        return Role.CONTROL_PLANE, "a static pod of the control plane"
    if trusted and _relays_api(pod):
        return Role.NETWORK, "the way to the API server"
    if trusted and pod.csi_plugin:
        return Role.STORAGE, "a CSI plugin"
    for rule in DEFAULT_RULES:
        if (trusted or rule.namespace) and rule.matches(pod):
            labels = ", ".join(f"its label {key}={pod.labels[key]}" for key in rule.labels)
            return rule.role, labels or "its name"
    for trait, found in _BY_TRAIT.items():
        if trusted and pod.belongs_to_node and trait in pod.traits:
            return found
    kind = "a static pod" if pod.static else f"owned by {pod.controller or 'nothing'}"
    return Role.SERVICE if pod.static or pod.controller == "DaemonSet" else Role.WORKLOAD, kind


def _relays_api(pod: Pod) -> bool:
    """A dump does not show listening ports, so a static load balancer is taken for the relay."""
    balances = pod.static and any(name in pod.name for name in _LOAD_BALANCERS)
    return Trait.RELAYS_API in pod.traits or (balances and Trait.HOST_NETWORK in pod.traits)


def rank_in_role(pod: Pod, role: Role) -> int:
    """Among the pods of one role, a lower rank stops earlier."""
    if role is Role.CONTROL_PLANE:
        return control_plane_rank(pod) or 0
    if role is Role.STORAGE:
        gateway = any(pod.labels.get(key) in _GATEWAYS for key in ("app", "longhorn.io/component"))
        return GATEWAY if gateway else ON_VOLUMES if pod.persistent and pod.in_api else 0
    return API_RELAY if role is Role.NETWORK and _relays_api(pod) else 0


def control_plane_rank(pod: Pod) -> int | None:
    """The pod's place among the control plane's steps, if it is a known component."""
    if (rank := _CONTROL_PLANE_RANKS.get(pod.labels.get("component", ""))) is not None:
        return rank
    # The kubelet names a static pod NAME-NODE.
    ranks = (r for name, r in _CONTROL_PLANE_RANKS.items() if f"{pod.name}-".startswith(f"{name}-"))
    return next(ranks, None)


def labels_used(rules: Iterable[Rule]) -> frozenset[str]:
    """The label keys that can affect a role."""
    return frozenset(key for rule in (*rules, *DEFAULT_RULES) for key in rule.labels)
