"""Is the kubelet's own graceful shutdown on, and how is it turned off for good on this node?"""

import json

from agent.checks.facts import Facts
from agent.checks.verdict import Verdict, known, ok, warn
from agent.core.settings import BY_PRIORITY, CRITICAL, TOTAL
from agent.host.kubelet.config import KubeletConfig

_OFF = {TOTAL: "0s", CRITICAL: "0s"}
_APPLY = "systemctl restart kubelet && systemctl reload nodegrace"


def kubelet_lock(facts: Facts) -> Verdict:
    if "kubelet" not in known(facts.holders):
        return ok("the kubelet holds no shutdown lock of its own")
    message = (
        "the kubelet's own graceful shutdown is on, so nodegrace leaves logind's shutdowns to it"
    )
    return warn(message, *_remedy(facts), _APPLY)


def is_eks(facts: Facts) -> bool:
    sources = facts.config.sources if isinstance(facts.config, KubeletConfig) else []
    generated = any(name.endswith("/etc/kubernetes/kubelet/config.json") for name in sources)
    return generated or facts.paths("/usr/bin/nodeadm").exists()


def _remedy(facts: Facts) -> list[str]:
    config = facts.config if isinstance(facts.config, KubeletConfig) else None
    keys = [key for key in (TOTAL, CRITICAL, BY_PRIORITY) if config and key in config.values]
    files = dict.fromkeys(config.where(key) for key in keys) if config else {}
    remove = (
        f"Remove {' and '.join(keys or _OFF)} from "
        f"{' and '.join(files) or 'the configuration of the kubelet'}, all at once."
    )
    if is_eks(facts):
        node_config = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
        return [
            "nodeadm writes the kubelet's file anew at each boot, so add this NodeConfig to the "
            "instance's user data, or to its launch template:",
            json.dumps({**node_config, "spec": {"kubelet": {"config": _OFF}}}),
            f"Until the next boot: {remove}",
        ]
    if any(name.endswith("/etc/kubernetes/kubelet-config.yaml") for name in files):
        return [
            "Kubespray writes the kubelet's file anew at each run, so set these in its inventory:",
            "kubelet_shutdown_grace_period: 0s",
            "kubelet_shutdown_grace_period_critical_pods: 0s",
            f"Until its next run: {remove}",
        ]
    return [remove, "With kubeadm, remove them from the kubelet-config ConfigMap too."]
