"""What the agent knows of a pod, which is never its environment, commands or hooks."""

from dataclasses import dataclass, field

CRITICAL_PRIORITY = 2_000_000_000
ROLE_ANNOTATION = "nodegrace.io/role"


@dataclass(frozen=True)
class PodStatus:
    """The part of a pod that changes as it runs. It is never saved."""

    finished: bool = False
    terminating: bool = False
    ready: bool = False
    container_ids: dict[str, str] = field(default_factory=dict)  # ID to name


@dataclass(frozen=True)
class Pod:
    namespace: str
    name: str
    uid: str
    priority: int = 0
    grace: int | None = None  # None: the spec has none
    controller: str | None = None  # its kind
    static_uid: str | None = None  # a static pod's UID on the node; `uid` is its mirror's
    pinned: bool = False  # a replacement would land here again, cordon or not
    restarts: bool = True
    host_access: bool = False
    csi_plugin: bool = False
    persistent: bool = False  # it has persistent volumes
    own_stop_signal: bool = False  # its spec overrides the image's
    role_claim: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    sidecars: tuple[str, ...] = ()  # in starting order
    in_api: bool = True  # False: only the runtime knows of it
    status: PodStatus = field(default_factory=PodStatus)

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
    def replaceable(self) -> bool:
        """Whether deleting the pod makes a controller start another one elsewhere."""
        owned = self.controller not in (None, "DaemonSet", "Node")
        return owned and self.in_api and not self.static and not self.pinned


@dataclass(frozen=True)
class Container:
    id: str
    name: str
    has_hook: bool = False
