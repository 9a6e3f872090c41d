"""Read k3s's options from its unit and files, since it erases its own command line."""

import contextlib
import re
import shlex

from agent.core.documents import parse_documents
from agent.core.errors import NodegraceError
from agent.host.kubelet.config import parse_flags
from agent.host.paths import Paths

_UNIT_FOLDERS = ("/usr/lib/systemd/system", "/usr/local/lib/systemd/system", "/etc/systemd/system")
_CONFIG = "/etc/rancher/k3s/config.yaml"
_VARIABLES = {"data-dir": "K3S_DATA_DIR", "node-name": "K3S_NODE_NAME"}
_SHORT = {"-d": "--data-dir", "-c": "--config"}


def kubelet_flags(paths: Paths, unit: str, environment: dict[str, str]) -> dict[str, str]:
    """The flags that k3s gives the kubelet inside it, where they differ from its defaults."""
    given = parse_flags([_SHORT.get(word, word) for word in _exec_start(paths, unit)])
    options = _options(paths, given.get("config") or environment.get("K3S_CONFIG_FILE") or _CONFIG)
    options |= {key: environment[name] for key, name in _VARIABLES.items() if name in environment}
    options |= given
    flags: dict[str, str] = {
        key: options[key] for key in ("node-name", "container-runtime-endpoint") if key in options
    }
    if folder := options.get("data-dir"):
        flags["kubeconfig"] = f"{folder}/agent/kubelet.kubeconfig"
    if options.get("docker", "").lower() == "true":
        flags["container-runtime-endpoint"] = "/run/k3s/cri-dockerd/cri-dockerd.sock"
    return flags


def _exec_start(paths: Paths, unit: str) -> list[str]:
    files = [paths(f"{folder}/{unit}") for folder in _UNIT_FOLDERS]
    files += sorted(paths(f"/etc/systemd/system/{unit}.d").glob("*.conf"))
    words: list[str] = []
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            text = file.read_text(errors="replace").replace("\\\n", " ")
            for line in re.findall(r"(?m)^ExecStart=(.*)", text):
                words = shlex.split(line)
    return words


def _options(paths: Paths, name: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for file in (paths(name), *sorted(paths(f"{name}.d").glob("*.y*ml"))):
        with contextlib.suppress(OSError, NodegraceError, AttributeError):
            for document in parse_documents(file.read_bytes()):
                options |= {str(key): str(value) for key, value in document.items()}
    return options
