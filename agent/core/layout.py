"""Where this node keeps its Kubernetes parts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    """None stands for a part that was not found, as on a node that has not yet joined."""

    node_name: str | None = None  # from the kubelet's flags
    kubeconfig: str | None = None
    runtime_socket: str | None = None
    kubelet_unit: str | None = None
    kubelet_root: str = "/var/lib/kubelet"
    kubelet_cgroup: str | None = None  # if the kubelet has moved itself out of its unit's
    https_proxy: str = ""  # from the kubelet's environment
    no_proxy: str = ""
