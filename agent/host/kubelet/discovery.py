"""Find the kubelet's kubeconfig, runtime socket and unit."""

import contextlib
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from agent.core.documents import parse_documents
from agent.core.errors import NodegraceError
from agent.core.layout import Layout
from agent.core.settings import Settings
from agent.host.kubelet.config import config_files, parse_flags
from agent.host.paths import Paths
from agent.host.store import Store

# k3s has the kubelet built in. The kernel cuts a process's name to 15 characters.
KUBELET_NAMES = ("kubelet", "k3s", "k3s-server", "k3s-agent")

_KUBECONFIGS = (
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
    "/etc/kubernetes/kubelet.conf",  # kubeadm
    "/var/lib/kubelet/kubeconfig",  # EKS, GKE, AKS
)
_SOCKETS = (
    "/run/k3s/containerd/containerd.sock",
    "/run/crio/crio.sock",
    "/run/cri-dockerd.sock",
    "/run/containerd/containerd.sock",
)
_UNITS = ("kubelet", "k3s", "k3s-agent", "rke2-server", "rke2-agent")
_SERVICE = re.compile(
    r"^\d+:(?:name=systemd)?:(?:/[^/\n]+\.slice)+/([^/\n]+\.service)$", re.MULTILINE
)


@dataclass(frozen=True)
class KubeletProcess:
    pid: int
    unit: str
    flags: dict[str, str]


def discover(paths: Paths, settings: Settings, store: Store) -> Layout:
    """For a command, which looks once."""
    saved = None
    with contextlib.suppress(NodegraceError):
        saved = store.load_layout()
    return complete(paths, settings, observe(paths) or saved or Layout())


def observe(paths: Paths) -> Layout | None:
    """What the running kubelet shows."""
    process = find_kubelet(paths)
    return _layout_of(paths, process) if process else None


def complete(paths: Paths, settings: Settings, seen: Layout) -> Layout:
    """The settings win, then what the kubelet showed, then the usual places."""
    wanted = "/etc/systemd/system/multi-user.target.wants/"
    enabled = _first(paths, tuple(f"{wanted}{name}.service" for name in _UNITS))
    return replace(
        seen,
        kubeconfig=settings.kubeconfig or seen.kubeconfig or _first(paths, _KUBECONFIGS),
        runtime_socket=settings.runtime_socket or seen.runtime_socket or _first(paths, _SOCKETS),
        kubelet_unit=settings.kubelet_unit or seen.kubelet_unit or (enabled and Path(enabled).name),
    )


def find_kubelet(paths: Paths) -> KubeletProcess | None:
    found = []
    for folder in paths.proc.glob("[0-9]*"):
        with contextlib.suppress(OSError):  # any process can end at any moment
            if (folder / "comm").read_text(errors="replace").strip() not in KUBELET_NAMES:
                continue
            # Anyone can name a process `kubelet`. The real one is root's, in a system service.
            service = _SERVICE.search((folder / "cgroup").read_text(errors="replace"))
            if service and folder.stat().st_uid == 0:
                argv = os.fsdecode((folder / "cmdline").read_bytes()).split("\0")
                found.append(KubeletProcess(int(folder.name), service[1], parse_flags(argv)))
    return max(found, key=_likelihood, default=None)


def _likelihood(process: KubeletProcess) -> tuple[bool, bool]:
    """Another service, such as cron, may be running a k3s or kubelet command."""
    return process.unit.removesuffix(".service") in _UNITS, "kubeconfig" in process.flags


def _layout_of(paths: Paths, process: KubeletProcess) -> Layout:
    flags = process.flags
    # k3s's own --config is not the kubelet's.
    configured = _configured_endpoint(paths, flags) if "kubeconfig" in flags else ""
    endpoint = flags.get("container-runtime-endpoint") or configured

    def on_host(path: str | None) -> str | None:
        return str(paths(path)) if path else None

    return Layout(
        node_name=flags.get("hostname-override") or flags.get("node-name"),
        kubeconfig=on_host(flags.get("kubeconfig")),
        runtime_socket=on_host(endpoint.removeprefix("unix://")),
        kubelet_unit=process.unit,
        kubelet_root=flags.get("root-dir") or Layout.kubelet_root,
    )


def _configured_endpoint(paths: Paths, flags: dict[str, str]) -> str:
    try:
        files = config_files(paths, flags)
        documents = [d for file in files for d in parse_documents(file.read_bytes(), 1024 * 1024)]
        endpoints = [document.get("containerRuntimeEndpoint") for document in documents]
    except (OSError, NodegraceError, AttributeError):
        return ""
    return str(next(filter(None, reversed(endpoints)), ""))


def _first(paths: Paths, candidates: tuple[str, ...]) -> str | None:
    # lexists: without root a folder may be closed, and that is no reason to fail.
    return next((str(paths(name)) for name in candidates if os.path.lexists(paths(name))), None)
