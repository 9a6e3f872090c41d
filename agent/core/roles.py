"""What a pod does for the others on its node, and so how late it should stop."""

import enum
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from agent.core.pods import Pod


class Role(enum.StrEnum):
    """In stopping order."""

    WORKLOAD = "workload"
    SERVICE = "service"
    STORAGE = "storage"
    NETWORK = "network"
    CONTROL_PLANE = "control-plane"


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


_BY_LABEL = [
    (Role.STORAGE, "longhorn.io/component", "instance-manager share-manager"),
    (Role.STORAGE, "app", "rook-ceph-osd rook-ceph-mon rook-ceph-mgr rook-ceph-mds"),
    (Role.STORAGE, "app", "rook-ceph-rgw rook-ceph-nfs rook-ceph-*-mirror"),
    (Role.NETWORK, "k8s-app", "kube-proxy cilium cilium-envoy calico-node canal flannel"),
    (Role.NETWORK, "k8s-app", "aws-node azure-cns kube-router kindnet"),
    (Role.NETWORK, "app", "flannel kindnet multus ovnkube-node ovs-node kube-ovn-cni"),
    (Role.NETWORK, "component", "kube-proxy antrea-agent"),
    (Role.NETWORK, "name", "weave-net"),
]
DEFAULT_RULES = (
    *(
        Rule(role, labels={key: value})
        for role, key, values in _BY_LABEL
        for value in values.split()
    ),
    Rule(Role.NETWORK, name="kube-proxy-*"),
    Rule(Role.NETWORK, name="kube-vip-*"),
)

API_SERVER, ETCD = 1, 2
_CONTROL_PLANE_RANKS = {
    "kube-scheduler": 0,
    "kube-controller-manager": 0,
    "cloud-controller-manager": 0,
    "kube-apiserver": API_SERVER,
    "etcd": ETCD,
}


def role_of(pod: Pod, rules: Iterable[Rule], trusted_namespaces: Collection[str]) -> Role:
    # Any tenant can write a label, a name or an annotation, so these count only from a pod
    # that the operator has trusted in some other way.
    trusted = pod.static or pod.host_access or pod.namespace in trusted_namespaces
    if trusted and pod.role_claim in tuple(Role):
        return Role(str(pod.role_claim))
    for rule in rules:
        if (trusted or rule.namespace) and rule.matches(pod):
            return rule.role
    if pod.static and control_plane_rank(pod) is not None:
        return Role.CONTROL_PLANE
    if trusted:
        if pod.csi_plugin:
            return Role.STORAGE
        for rule in DEFAULT_RULES:
            if rule.matches(pod):
                return rule.role
    return Role.SERVICE if pod.static or pod.controller == "DaemonSet" else Role.WORKLOAD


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
