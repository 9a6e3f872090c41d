"""Find the kubelet's kubeconfig, runtime socket and unit."""

import contextlib
import os
import re
import shlex
import string
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent.core.errors import NodegraceError
from agent.core.layout import Layout
from agent.core.settings import Settings
from agent.host.kubelet import k3s
from agent.host.kubelet.config import parse_flags, read_config
from agent.host.paths import Paths
from agent.host.store.saved import Store

# k3s and MicroK8s have the kubelet built in. The kernel cuts a process's name to 15 characters.
BUILT_IN = ("k3s", "k3s-server", "k3s-agent", "kubelite")
KUBELET_NAMES = ("kubelet", *BUILT_IN)
ROOT_UID = 0

_KUBECONFIGS = (
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/var/lib/k0s/kubelet.conf",
    "/var/snap/microk8s/current/credentials/kubelet.config",
    "/etc/kubernetes/kubelet.conf",  # kubeadm
    "/var/lib/kubelet/kubeconfig",  # EKS, GKE, AKS
)
_SOCKETS = (
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
)
_UNITS: tuple[str, ...] = ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent")
_UNITS += ("k0sworker", "k0scontroller", "snap.microk8s.daemon-kubelite")
_CGROUP = re.compile(r"^\d+:(?:name=systemd)?:(/.*)$", re.MULTILINE)
_SERVICE = re.compile(r"(?:/[^/]+\.slice)+/([^/]+\.service)")


@dataclass(frozen=True)
class KubeletProcess:
    pid: int
    unit: str
    flags: dict[str, str]
    name: str = "kubelet"
    cgroup: str | None = None  # set only if it has left its unit's cgroup
    environment: dict[str, str] = field(default_factory=dict)


def discover(paths: Paths, settings: Settings, store: Store) -> Layout:
    """Find the layout from the running kubelet or the saved layout, without saving anything."""
    saved = None
    with contextlib.suppress(NodegraceError):
        saved = store.load_layout()
    return fill_in_layout(paths, settings, running_layout(paths) or saved or Layout())


def running_layout(paths: Paths) -> Layout | None:
    """Return the layout that the running kubelet uses, or None if none runs."""
    if not (process := find_kubelet(paths)):
        return None
    flags = process.flags
    endpoint = flags.get("container-runtime-endpoint", "")
    if not endpoint and not process.name.startswith("k3s"):  # k3s's --config is not the kubelet's
        with contextlib.suppress(NodegraceError):
            endpoint = str(read_config(paths, flags).values.get("containerRuntimeEndpoint", ""))

    def on_host(path: str | None) -> str | None:
        return str(paths(path)) if path else None

    def variable(name: str) -> str:
        return process.environment.get(name) or process.environment.get(name.lower(), "")

    return Layout(
        node_name=flags.get("hostname-override") or flags.get("node-name"),
        kubeconfig=on_host(flags.get("kubeconfig")),
        runtime_socket=on_host(endpoint.removeprefix("unix://")),
        kubelet_unit=process.unit,
        kubelet_root=flags.get("root-dir") or Layout.kubelet_root,
        kubelet_cgroup=process.cgroup,
        https_proxy=variable("HTTPS_PROXY"),
        no_proxy=variable("NO_PROXY"),
    )


def fill_in_layout(paths: Paths, settings: Settings, seen: Layout) -> Layout:
    """Fill in a layout. The settings come first, then `seen`, and then the usual places."""
    wanted = "/etc/systemd/system/multi-user.target.wants/"
    enabled = _first(paths, tuple(f"{wanted}{name}.service" for name in _UNITS))
    return replace(
        seen,
        kubeconfig=settings.kubeconfig or seen.kubeconfig or _first(paths, _KUBECONFIGS),
        runtime_socket=settings.runtime_socket or seen.runtime_socket or _first(paths, _SOCKETS),
        kubelet_unit=settings.kubelet_unit or seen.kubelet_unit or (enabled and Path(enabled).name),
    )


def find_kubelet(paths: Paths) -> KubeletProcess | None:
    found: list[KubeletProcess] = []
    for folder in paths.proc.glob("[0-9]*"):
        with contextlib.suppress(OSError):  # any process can end at any moment
            name = (folder / "comm").read_text(errors="replace").strip()
            # Anyone can name a process `kubelet`. The real one is root's, in a system service.
            if name in KUBELET_NAMES and folder.stat().st_uid == ROOT_UID:
                found += filter(None, [_in_a_service(paths, folder, name)])
    return max(found, key=_rank_as_kubelet, default=None)


def _in_a_service(paths: Paths, folder: Path, name: str) -> KubeletProcess | None:
    environment = {}
    with contextlib.suppress(OSError):  # only root may read another's environment
        entries = os.fsdecode((folder / "environ").read_bytes()).split("\0")
        environment = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    cgroup = next(iter(_CGROUP.findall((folder / "cgroup").read_text(errors="replace"))), "")
    named = service[1] if (service := _SERVICE.fullmatch(cgroup)) else None
    # kubeletCgroups moves the kubelet out of its unit's cgroup, so its invocation ID comes first.
    started_by = "kubepods" not in cgroup and _unit_of(paths, environment.get("INVOCATION_ID"))
    if not (unit := started_by or named):
        return None
    flags = parse_flags(os.fsdecode((folder / "cmdline").read_bytes()).split("\0"))
    if name.startswith("k3s"):
        flags = flags | k3s.kubelet_flags(paths, unit, environment)
    elif file := flags.get("kubelet-args-file"):
        flags = _microk8s_flags(paths(file), environment)
    moved_to = cgroup if unit != named else None
    return KubeletProcess(int(folder.name), unit, flags, name, moved_to, environment)


def _unit_of(paths: Paths, invocation: str | None) -> str | None:
    for link in paths("/run/systemd/units").glob("invocation:*.service") if invocation else ():
        with contextlib.suppress(OSError):
            if str(link.readlink()) == invocation:
                return link.name.removeprefix("invocation:")
    return None


def _microk8s_flags(file: Path, environment: dict[str, str]) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        text = string.Template(file.read_text(errors="replace")).safe_substitute(environment)
        return parse_flags(shlex.split(text, comments=True))
    return {}


def _rank_as_kubelet(process: KubeletProcess) -> tuple[bool, bool]:
    """Prefer a well-known unit, since a service such as cron may also run a k3s command."""
    return process.unit.removesuffix(".service") in _UNITS, "kubeconfig" in process.flags


def _first(paths: Paths, candidates: tuple[str, ...]) -> str | None:
    # Unlike Path.exists, lexists does not raise for a folder that only root may enter.
    return next((str(paths(name)) for name in candidates if os.path.lexists(paths(name))), None)
