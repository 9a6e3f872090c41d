"""What the agent knows of a pod, which is never its environment, commands or hooks."""

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

CRITICAL_PRIORITY = 2_000_000_000
ROLE_ANNOTATION = "nodegrace.io/role"
HOLD_ANNOTATION = "nodegrace.io/hold"
OVERLAP_ANNOTATION = "nodegrace.io/overlap"
CSI_VOLUME = "kubernetes.io/csi/"  # how its name begins in a Node's `volumesInUse`
HASH_LABEL = "pod-template-hash"  # a pod without it is let go by its Deployment's ReplicaSet
MOVE_MARK = "nodegrace.io/moving"  # an annotation that holds that label's value
MOVER = "nodegrace:mover"  # the user who may change that label

_RANDOM_SUFFIX = 5
_ALWAYS_REPLACE = ("ReplicaSet", "StatefulSet", "ReplicationController", "Job")
_NEVER_REPLACE = (None, "DaemonSet", "Node", "Pod")


class Trait(enum.StrEnum):
    """What a pod's spec shows of its part in the node's storage and network."""

    CNI_FOLDERS = "cni-folders"
    XTABLES_LOCK = "xtables-lock"
    OPEN_VSWITCH = "open-vswitch"
    HOST_NETWORK = "host-network"
    NETWORK_ADMIN = "network-admin"  # it has NET_ADMIN or NET_RAW on the host's network
    SHARED_MOUNTS = "shared-mounts"
    DEVICES = "devices"
    CSI_CONTROLLER = "csi-controller"  # it may be what detaches a volume from the node
    RELAYS_API = "relays-api"  # it listens on the address in the kubelet's kubeconfig


class Socket(enum.IntEnum):
    """How a pod mounts a host's folder of sockets. Of two pods, the higher is the server."""

    USES = 0
    WRITES = 1
    MAKES = 2


@dataclass(frozen=True)
class PodStatus:
    """The part of a pod that changes as it runs. It is never saved."""

    finished: bool = False
    terminating: bool = False
    ready: bool = False
    container_ids: dict[str, str] = field(default_factory=dict)  # ID to name
    address: str = ""
    moving: bool = False  # it bears the mark of a move
    released: bool = False  # it bears the mark, and has no controller
    ready_after: float = 0  # the seconds that it last took to become ready


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    priority: int = 0
    grace: int | None = None  # None if the spec sets no grace period
    controller: str | None = None  # the controller's kind, such as ReplicaSet
    static_uid: str | None = None  # a static pod's UID on the node; `uid` is its mirror's
    pinned: bool = False  # a replacement would land here again, cordon or not
    restarts: bool = True  # its restartPolicy is Always
    host_access: bool = False
    csi_plugin: bool = False
    persistent: bool = False  # it has persistent volumes
    own_stop_signal: bool = False  # its spec overrides the image's stop signal
    role_claim: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    sidecars: tuple[str, ...] = ()  # in starting order
    in_api: bool = True  # False if only the runtime knows of it
    status: PodStatus = field(default_factory=PodStatus)
    held: bool = False  # it asks a planned reboot to wait for it
    traits: tuple[Trait, ...] = ()
    owner_uid: str | None = None  # of the pod that owns it, if one does
    controller_name: str = ""
    let_go: bool = False  # it says that a planned reboot need not wait for it
    template_hash: str = ""  # empty unless a Deployment made it
    forbids_overlap: bool = False
    only_inline_volumes: bool = False  # the volumes that make it `persistent` end with it
    writes_to_host: bool = False
    ports: tuple[int, ...] = ()  # only those by which a pod serves other pods
    sockets: dict[str, Socket] = field(default_factory=dict)  # by the path on the host
    has_claims: bool = False  # of devices, through dynamic resource allocation
    # The labels that every pod shares which its hard topology spread counts. None if it has none.
    spread_labels: tuple[str, ...] | None = None

    @property
    def ref(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def local_uid(self) -> str:
        """The UID that the kubelet, the runtime and the cgroups use."""
        return self.static_uid or self.uid

    @property
    def static(self) -> bool:
        return self.static_uid is not None

    @property
    def critical(self) -> bool:
        return self.static or self.priority >= CRITICAL_PRIORITY

    @property
    def keeps_running(self) -> bool:
        return self.restarts and not (self.status.finished or self.status.terminating)

    @property
    def replaceable(self) -> bool:
        """Whether deleting the pod makes a controller start another one elsewhere."""
        # The run-once pod of a controller such as Argo or Spark is not made again, and its object
        # is the only record of the run.
        replaced = self.controller in _ALWAYS_REPLACE or (
            self.controller not in _NEVER_REPLACE and self.restarts and not self.migrates
        )
        return replaced and self.in_api and not self.static and not self.pinned

    @property
    def belongs_to_node(self) -> bool:
        """Whether it may be here for this node's sake. An operator can place one on each node."""
        operated = self.controller not in (*_ALWAYS_REPLACE, "Pod") and self.restarts
        return self.static or self.pinned or operated or self.controller in (None, "DaemonSet")

    @property
    def has_operator(self) -> bool:
        """Whether its controller is none of Kubernetes' own."""
        return self.controller not in (*_ALWAYS_REPLACE, *_NEVER_REPLACE)

    @property
    def needs_final_status(self) -> bool:
        """A Job needs its exit status, and the kubelet releases claims before it reports one."""
        return self.controller == "Job" or self.has_claims

    def count_siblings(self, names: Iterable[str]) -> int:
        """Count the pods that are named as its ReplicaSet names them."""
        own = without_random_suffix(self.name)
        return sum(without_random_suffix(name) == own for name in names)

    @property
    def name_shows_maker(self) -> bool:
        """Kubernetes cuts a long name short, and another Deployment's pods may then share it."""
        return without_random_suffix(self.name) == f"{self.controller_name}-"

    def is_sibling_of(self, other: "Pod") -> bool:
        own = self.namespace, self.controller, self.controller_name
        is_named = bool(self.controller_name)
        return is_named and own == (other.namespace, other.controller, other.controller_name)

    @property
    def migrates(self) -> bool:
        """Whether it is a KubeVirt launcher. An eviction moves its machine; a deletion ends it."""
        return self.controller == "VirtualMachineInstance" and self.in_api and not self.static


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    has_hook: bool = False


def without_random_suffix(name: str) -> str:
    """What the API server was given as the pod's `generateName`, or its first 58 characters."""
    return name[:-_RANDOM_SUFFIX]


def with_api_relay(pods: Iterable[Pod], uid: str | None) -> list[Pod]:
    """Mark the pod with this UID as the one that listens on the API server's address."""
    return [
        replace(pod, traits=(*pod.traits, Trait.RELAYS_API)) if pod.local_uid == uid else pod
        for pod in pods
    ]


def join_pod_lists(from_api: Iterable[Pod], from_runtime: Iterable[Pod]) -> list[Pod]:
    """One pod for each UID on the node, as the API server shows it if it does.

    Anyone who can create a pod can annotate it as the mirror of another, such as etcd. So a mirror
    counts only if the sandbox with that UID bears its name.
    """
    sandboxes = {pod.local_uid: pod for pod in from_runtime}
    joined: dict[str, Pod] = {}
    # The first pod with a UID keeps it, so mirrors come last, and kube-system's before tenants'.
    for pod in sorted(from_api, key=lambda pod: (pod.static, pod.namespace != "kube-system")):
        sandbox = sandboxes.get(pod.local_uid)
        forged = pod.static and (pod.local_uid in joined or (sandbox and sandbox.ref != pod.ref))
        genuine = replace(pod, static_uid=None, controller=None) if forged else pod
        joined.setdefault(genuine.local_uid, genuine)
    return list((sandboxes | joined).values())
