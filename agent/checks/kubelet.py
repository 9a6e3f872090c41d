"""Will the kubelet be started, and will it accept its configuration and its checkpoints?"""

import json
import shlex
from pathlib import Path

from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, fail, known, listed, ok, skip, warn
from agent.core import values
from agent.core.errors import InputError
from agent.host.files import read_text
from agent.host.kubelet.config import KubeletConfig, RejectedError

STOPS = "the kubelet will not start"
_TOPOLOGY = {
    "topologyManagerPolicy": ("none", "best-effort", "restricted", "single-numa-node"),
    "topologyManagerScope": ("container", "pod"),
}


def unit(facts: Facts) -> Verdict:
    found = known(facts.unit)
    name = shlex.quote(found.name)
    if found.file_state == "masked":
        return fail(f"{STOPS}: {name} is masked", f"systemctl unmask {name}")
    if found.stale:
        return warn(
            f"{name} changed on disk, and these checks see it as it was",
            "Run 'systemctl daemon-reload', and check again.",
        )
    if found.file_state == "disabled":
        message = f"{name} is disabled: a boot starts it only if something else asks for it"
        return warn(message, f"systemctl enable {name}")
    return ok(f"{name} is {found.file_state or 'loaded'}")


def configuration(facts: Facts) -> Verdict:
    if isinstance(facts.config, RejectedError):
        return fail(f"{STOPS}: {facts.config.message}", facts.config.hint)
    sources = listed([*known(facts.config).sources, "its flags"])
    version = f" 1.{facts.minor}" if isinstance(facts.minor, int) else ""
    return ok(f"the kubelet{version} reads {sources}")


def cpu_manager(facts: Facts) -> Verdict:
    config = known(facts.config)
    reserved = "reservedSystemCPUs" in config.values or any(
        f"{key}.cpu" in config.values or "cpu=" in str(config.values.get(key))
        for key in ("kubeReserved", "systemReserved")
    )
    lacks = None if reserved else "reservedSystemCPUs, or cpu under kubeReserved"
    return _manager(config, "cpu", ("none", "static"), lacks)


def memory_manager(facts: Facts) -> Verdict:
    config = known(facts.config)
    lacks = None if config.values.get("reservedMemory") else "reservedMemory"
    return _manager(config, "memory", ("None", "Static"), lacks)


def _manager(
    config: KubeletConfig, name: str, policies: tuple[str, str], lacks: str | None
) -> Verdict:
    """`lacks` is what the second of the `policies` would need, and does not have."""
    key = f"{name}ManagerPolicy"
    policy = config.values.get(key, policies[0])
    if policy not in policies:
        return _not_among(config, key, policies)
    if policy == policies[1] and lacks:
        return fail(f"{STOPS}: {key} is {policy}, with nothing reserved", f"Set {lacks}.")
    return _checkpoint(config.root / f"{name}_manager_state", key, policy)


def _checkpoint(file: Path, key: str, policy: str) -> Verdict:
    if (text := read_text(file)) is None:
        return ok(f"{key} is {policy}, and there is no checkpoint yet")
    # A running kubelet would write the old policy back.
    remove = f"Drain the node, stop the kubelet, run: rm {shlex.quote(str(file))}"
    try:
        saved = json.loads(text)["policyName"]
    except (ValueError, TypeError):
        return fail(f"{STOPS}: {file} is corrupt", remove)
    except KeyError:
        return skip(f"{file} is in a format that this release does not know")
    if saved == policy:
        return ok(f"{key} is {policy}, as in its checkpoint")
    return fail(
        f"{STOPS}: {key} is {policy}, but {file} has {saved}",
        remove,
        f"Or set {key} back to {saved}.",
    )


def cfs_period(facts: Facts) -> Verdict:
    config, key = known(facts.config), "cpuCFSQuotaPeriod"
    given = config.values.get(key, "100ms")
    try:
        if 0.001 <= values.duration(key, given) <= 1:
            return ok(f"{key} is {given}")
    except InputError:
        pass
    return fail(
        f"{STOPS}: {key} is {given!r}", f"In {config.where(key)}, give it 1ms to 1s, or remove it."
    )


def topology(facts: Facts) -> Verdict:
    config = known(facts.config)
    chosen = {key: config.values.get(key, choices[0]) for key, choices in _TOPOLOGY.items()}
    for key, choices in _TOPOLOGY.items():
        if chosen[key] not in choices:
            return _not_among(config, key, choices)
    return ok(", ".join(f"{key} is {value}" for key, value in chosen.items()))


def _not_among(config: KubeletConfig, key: str, choices: tuple[str, ...]) -> Verdict:
    fix = f"In {config.where(key)}, set it to one of {', '.join(choices)}."
    return fail(f"{STOPS}: {key} is {config.values[key]!r}", fix)
