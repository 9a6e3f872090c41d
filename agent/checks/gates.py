"""Will the kubelet accept its feature gates, and is each setting's gate on?"""

import contextlib
import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from agent.checks.facts import Facts
from agent.checks.kubelet import STOPS
from agent.checks.verdict import Verdict, fail, known, listed, ok
from agent.core import values
from agent.core.errors import HostError, InputError, NodegraceError
from agent.host.kubelet.command_line import unknown_gates
from agent.host.kubelet.config import KubeletConfig


class Gate(NamedTuple):
    """The numbers are minor versions of Kubernetes."""

    keys: tuple[str, ...]  # the settings that need it
    exists_from: int
    on_from: int
    locked_from: float = math.inf


GATES = {
    "CustomCPUCFSQuotaPeriod": Gate(("cpuCFSQuotaPeriod",), 12, 36),
    "GracefulNodeShutdown": Gate(
        ("shutdownGracePeriod", "shutdownGracePeriodCriticalPods"), 20, 21
    ),
    "GracefulNodeShutdownBasedOnPodPriority": Gate(("shutdownGracePeriodByPodPriority",), 23, 24),
    "ImageMaximumGCAge": Gate(("imageMaximumGCAge",), 29, 30, 35),
    "KubeletCrashLoopBackOffMax": Gate(("crashLoopBackOff.maxContainerRestartPeriod",), 32, 35),
    "KubeletEnsureSecretPulledImages": Gate(
        ("imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"), 33, 35
    ),
    "NodeLogQuery": Gate(("enableSystemLogQuery",), 27, 36, 36),
    "NodeSwap": Gate(("memorySwap.swapBehavior",), 22, 30, 34),
    "RotateKubeletServerCertificate": Gate(("serverTLSBootstrap",), 7, 12),
}
_NO_TIME = re.compile(r"0[0hms]*")  # kubeadm writes 0s for what is not set


def feature_gates(facts: Facts) -> Verdict:
    config = known(facts.config)
    faults: dict[str, str] = {}
    doubts = []
    for rule in (_misnamed, _locked, _off):
        try:
            faults |= rule(facts, config)
        except NodegraceError as error:
            doubts.append(error)
    if faults:
        return fail(f"{STOPS}: {listed(faults)}", *faults.values())
    if doubts:
        raise doubts[0]
    return ok("no setting needs a feature gate that is off")


def _misnamed(facts: Facts, config: KubeletConfig) -> Iterator[tuple[str, str]]:
    for name in unknown_gates(known(facts.program), config.gates) if config.gates else []:
        yield f"it has no feature gate {name}", _remove(config, name)


def _locked(facts: Facts, config: KubeletConfig) -> Iterator[tuple[str, str]]:
    for name, on in config.gates.items():
        if not on and name in GATES and known(facts.minor) >= GATES[name].locked_from:
            yield f"the feature gate {name} is locked on", _remove(config, name)


def _off(facts: Facts, config: KubeletConfig) -> Iterator[tuple[str, str]]:
    for name, gate in GATES.items():
        for key in gate.keys:
            if _in_use(config, key) and not _allowed(facts, config, name):
                fix = (
                    f"Turn on {name} under featureGates, or remove {key} from {config.where(key)}."
                )
                yield f"{key} needs the feature gate {name}, which is off", fix


def _in_use(config: KubeletConfig, key: str) -> bool:
    value = config.values.get(key)
    if key == "cpuCFSQuotaPeriod":
        with contextlib.suppress(InputError):
            return values.duration(key, value) != 0.1  # its default needs no gate
        return False
    return bool(value) and not _NO_TIME.fullmatch(str(value))


def _allowed(facts: Facts, config: KubeletConfig, name: str) -> bool:
    if name in config.gates:
        return config.gates[name]
    if config.gates.get("AllAlpha") or "AllBeta" in config.gates:
        raise HostError(f"AllAlpha or AllBeta may decide whether {name} is on")
    # A kubelet from before the gate ignores the setting.
    return not GATES[name].exists_from <= known(facts.minor) < GATES[name].on_from


def _remove(config: KubeletConfig, name: str) -> str:
    return f"Remove {name} from {config.where(f'featureGates.{name}')}."
