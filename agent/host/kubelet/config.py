"""The configuration that the kubelet will start with: its file, then drop-ins, then flags."""

import os
import re
import reprlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent.core.documents import MalformedError, parse_documents
from agent.core.errors import HostError, InputError
from agent.host.files import unreadable
from agent.host.paths import Paths

_KIND = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
# For each key that a check reads, the flag that overrides it and the key's type.
_KEYS: dict[str, tuple[str, type]] = {
    "failCgroupV1": ("fail-cgroupv1", bool),
    "failSwapOn": ("fail-swap-on", bool),
    "protectKernelDefaults": ("protect-kernel-defaults", bool),
    "cgroupDriver": ("cgroup-driver", str),
    "cpuManagerPolicy": ("cpu-manager-policy", str),
    "memoryManagerPolicy": ("memory-manager-policy", str),
    "reservedSystemCPUs": ("reserved-cpus", str),
    "reservedMemory": ("reserved-memory", list),
    "kubeReserved": ("kube-reserved", dict),
    "systemReserved": ("system-reserved", dict),
    "resolvConf": ("resolv-conf", str),
    "evictionHard": ("eviction-hard", dict),
    "evictionSoft": ("eviction-soft", dict),
    "evictionSoftGracePeriod": ("eviction-soft-grace-period", dict),
    "enforceNodeAllocatable": ("enforce-node-allocatable", list),
    "kubeReservedCgroup": ("kube-reserved-cgroup", str),
    "systemReservedCgroup": ("system-reserved-cgroup", str),
    "cgroupRoot": ("cgroup-root", str),
    "cgroupsPerQOS": ("cgroups-per-qos", bool),
    "localStorageCapacityIsolation": ("local-storage-capacity-isolation", bool),
    "cpuManagerPolicyOptions": ("cpu-manager-policy-options", dict),
    "topologyManagerPolicy": ("topology-manager-policy", str),
    "topologyManagerPolicyOptions": ("topology-manager-policy-options", dict),
    "address": ("address", str),
}
# A repeat of one of these flags adds to it. Of any other flag, the last one counts.
_SEPARATORS = {flag: "," for flag, kind in _KEYS.values() if kind in (dict, list)}
_SEPARATORS["reserved-memory"] = ";"
_BOOLEANS = dict.fromkeys(["1", "t", "T", "true", "True", "TRUE"], True)
_BOOLEANS |= dict.fromkeys(["0", "f", "F", "false", "False", "FALSE"], False)


class RejectedError(InputError):
    """The kubelet will refuse to load this."""


@dataclass
class KubeletConfig:
    """`values` also holds each mapping's entries under dotted keys, such as kubeReserved.cpu."""

    root: Path
    flags: dict[str, str] = field(default_factory=dict)
    sources: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def where(self, key: str) -> str:
        """Name the file or flag that decides a key, or the main file if nothing sets it."""
        return self.origins.get(key) or (self.sources or ["the kubelet's configuration"])[0]

    def mapping(self, key: str) -> dict[str, str]:
        """A flag replaces the files' entries, and has the form a=1,b=2 or a<1,b<2."""
        if isinstance(flag := self.values.get(key), str):
            return dict(re.findall(r"([^,<=\s]+)\s*[<=]\s*([^,\s]*)", flag))
        entries = ((k.partition("."), value) for k, value in self.values.items())
        return {name: str(value) for (top, _, name), value in entries if top == key and name}

    def put(self, key: str, value: object, origin: str) -> None:
        """Merge a value as the kubelet does: a mapping entry by entry, and null as a removal."""
        if value is None or value == "":
            for gone in [k for k in self.values if f"{k}.".startswith(f"{key}.")]:
                del self.values[gone], self.origins[gone]
            return
        self.values[key], self.origins[key] = value, origin
        if isinstance(value, dict) and "." not in key:
            for name, item in value.items():
                self.put(f"{key}.{name}", item, origin)


def read_config(paths: Paths, flags: dict[str, str]) -> KubeletConfig:
    config = KubeletConfig(paths(flags.get("root-dir") or "/var/lib/kubelet"), flags)
    files = [paths(flags["config"])] if flags.get("config") else []
    for file in files + (_drop_ins(paths(flags["config-dir"])) if flags.get("config-dir") else []):
        config.sources.append(str(file))
        for key, value in _load(file).items():
            config.put(str(key), value, str(file))
    for key, (flag, kind) in _KEYS.items():
        if flag in flags:
            value = _boolean(flag, flags[flag]) if kind is bool else flags[flag]
            config.put(key, value, f"the flag --{flag}")
    return config


def parse_flags(argv: Sequence[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for word, following in zip(argv, [*argv[1:], ""], strict=False):
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            bare = following.startswith("-") or not following
            name, value = name.replace("_", "-"), value if equals else "true" if bare else following
            adds = name in _SEPARATORS and name in flags
            flags[name] = f"{flags[name]}{_SEPARATORS[name]}{value}" if adds else value
    return flags


def _drop_ins(folder: Path) -> list[Path]:
    def stop(error: OSError) -> None:
        if isinstance(error, FileNotFoundError):
            raise RejectedError(f"its --config-dir, {folder}, is missing", "Create the folder.")
        raise unreadable(error)

    walk = os.walk(folder, onerror=stop)
    return sorted(Path(at, n) for at, _, names in walk for n in names if n.endswith(".conf"))


def _load(file: Path) -> dict[Any, Any]:
    try:
        document = next(iter(parse_documents(file.read_bytes())), None)
    except FileNotFoundError as error:
        hint = "Restore it, or join the node to its cluster."
        raise RejectedError(f"{file} is missing", hint) from error
    except OSError as error:
        raise unreadable(error) from error
    except MalformedError as error:
        raise RejectedError(f"{file}: {error.message}", error.hint) from error
    except InputError as error:  # the kubelet may accept it: it allows a repeated key, for one
        raise HostError(f"{file}: {error.message}", error.hint) from error
    if not isinstance(document, dict) or any(document.get(k) != v for k, v in _KIND.items()):
        head = " and ".join(f"'{key}: {value}'" for key, value in _KIND.items())
        raise RejectedError(f"{file} is not a KubeletConfiguration", f"Begin it with {head}.")
    return document


def _boolean(flag: str, value: str) -> bool:
    if value not in _BOOLEANS:
        raise RejectedError(f"its flag --{flag} is {reprlib.repr(value)}", "Write true or false.")
    return _BOOLEANS[value]
