"""Find out whether this host has a member of the cluster's etcd, and how that is configured."""

import contextlib
import os
import re
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agent.core.documents import parse_documents
from agent.core.errors import EtcdError, NodegraceError
from agent.core.etcd import EtcdSettings
from agent.core.layout import Layout
from agent.core.pods import Pod
from agent.core.roles import ETCD, control_plane_rank
from agent.host.files import read_text
from agent.host.kubelet.command_line import assignments
from agent.host.kubelet.config import parse_flags
from agent.host.paths import Paths

_MANIFEST = "/etc/kubernetes/manifests/etcd.yaml"  # kubeadm
_ENVIRONMENT = "/etc/etcd.env"  # Kubespray
_RANCHER = ("/var/lib/rancher/k3s", "/var/lib/rancher/rke2")
# A tenant's etcd runs under kubepods, and a person's under user.slice.
_IN_A_SERVICE = re.compile(r":/system\.slice/(?:[^/]+\.slice/)*[^/]+\.service$", re.MULTILINE)

Options = Mapping[str, Any]


def find_etcd(paths: Paths, layout: Layout, pods: Iterable[Pod]) -> EtcdSettings | None:
    """None if this host has no member. Raises EtcdError if it has one that cannot be asked."""
    if settings := _read_settings(paths, layout):
        return settings
    if pod := next((p for p in pods if p.static and control_plane_rank(p) == ETCD), None):
        raise EtcdError(f"{pod.ref} runs here, but its configuration was not found")
    return None


def _read_settings(paths: Paths, layout: Layout) -> EtcdSettings | None:
    """Files count as well as processes, so that a member that is down is found too."""
    try:
        options = _of_manifest(paths) or _of_rancher(paths, layout) or _of_service(paths)
        options = options or _of_variables(assignments(read_text(paths(_ENVIRONMENT)) or ""))
        if file := options.get("config-file"):  # etcd then ignores its flags and environment
            options = _of_config_file(paths(file))
        is_proxy = options.get("proxy") in ("on", "readonly")
        return _settings(paths, options) if options and not is_proxy else None
    except (NodegraceError, OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise EtcdError(f"its configuration cannot be read: {error}") from error


def _of_manifest(paths: Paths) -> Options:
    if not (text := read_text(paths(_MANIFEST))):
        return {}
    container = parse_documents(text.encode())[0]["spec"]["containers"][0]
    variables = {each["name"]: each.get("value", "") for each in container.get("env") or []}
    words = [*container.get("command", []), *container.get("args", [])]
    return {**_of_variables(variables), **parse_flags(shlex.split(" ".join(words)))}


def _of_rancher(paths: Paths, layout: Layout) -> Options:
    # Both keep the kubelet's kubeconfig under agent/ in their data folder, wherever that is.
    moved = [Path(layout.kubeconfig).parent.parent] if layout.kubeconfig else []
    files = (folder / "server/db/etcd/config" for folder in (*moved, *map(paths, _RANCHER)))
    return next((_of_config_file(file) for file in files if file.exists()), {})


def _of_service(paths: Paths) -> Options:
    for folder in paths.proc.glob("[0-9]*"):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # it has just ended
            if (folder / "comm").read_bytes() == b"etcd\n" and _IN_A_SERVICE.search(
                (folder / "cgroup").read_text(errors="replace")
            ):
                argv, environment = (
                    os.fsdecode((folder / name).read_bytes()).split("\0")
                    for name in ("cmdline", "environ")
                )
                variables = dict(entry.split("=", 1) for entry in environment if "=" in entry)
                if not {"gateway", "grpc-proxy"} & set(argv[1:2]):
                    return {"name": "default", **_of_variables(variables), **parse_flags(argv)}
    return {}


def _of_variables(variables: Mapping[str, str]) -> Options:
    ours = {name[5:]: value for name, value in variables.items() if name.startswith("ETCD_")}
    return {name.lower().replace("_", "-"): value for name, value in ours.items()}


def _of_config_file(file: Path) -> Options:
    document = parse_documents(file.read_bytes())[0]
    return {**document, **(document.get("client-transport-security") or {})}


def _settings(paths: Paths, options: Options) -> EtcdSettings:
    name = str(options.get("name") or "default")
    url = (options.get("advertise-client-urls") or "http://localhost:2379").split(",")[0]
    own = urlsplit(url)
    peers = (each.partition("=") for each in (options.get("initial-cluster") or "").split(","))
    hosts = (urlsplit(at).netloc.rpartition(":")[0] for peer, _, at in peers if at and peer != name)
    files = (options.get(key) for key in ("trusted-ca-file", "cert-file", "key-file"))
    return EtcdSettings(
        name,
        url,
        tuple(f"{own.scheme}://{host}:{own.port}" for host in hosts),
        *(str(paths(file)) if file else "" for file in files),
    )
