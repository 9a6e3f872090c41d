"""Every check by its id, under the question that it helps to answer."""

from collections.abc import Callable

from agent.checks import cluster, holding, host, kubelet, next_boot, pods, reach, requests, taints
from agent.checks.facts import Facts
from agent.checks.verdict import Verdict

COMING_BACK: dict[str, Callable[[Facts], Verdict]] = {
    "cgroup": host.cgroup,
    "cgroup-v2-ready": host.ready_for_v2,
    "mount-table": host.mount_table,
    "swap": host.swap,
    "kubelet-unit": kubelet.unit,
    "kubelet-config": kubelet.configuration,
    "cpu-manager": kubelet.cpu_manager,
    "memory-manager": kubelet.memory_manager,
    "cfs-period": kubelet.complaint_about("CFS period", r"CFSQuotaPeriod.*must be"),
    "topology": kubelet.complaint_about("topology settings", "topologyManager"),
    "feature-gates": kubelet.complaint_about("feature gates", r"feature[ -]?gate|is locked"),
    "late-settings": kubelet.late_settings,
    "checkpoints": kubelet.checkpoints,
    "client-certificate": kubelet.certificate,
    "cgroup-controllers": next_boot.controllers,
    "kernel-defaults": next_boot.kernel_defaults,
    "pod-network": next_boot.forwarding,
}
QUESTIONS: dict[str, dict[str, Callable[[Facts], Verdict]]] = {
    "Is this node protected?": {
        "agent": holding.agent,
        "settings": holding.settings,
        "lock": holding.lock,
        "logind-limit": holding.time_limit,
        "kubelet-lock": holding.kubelet_lock,
        "api": reach.api,
        "permissions": reach.permissions,
        "route": reach.route,
        "runtime": reach.runtime,
        "network-manager": reach.network_manager,
        "pod-grace": pods.grace,
        "running-jobs": pods.jobs,
        "lost-pods": pods.lost,
        "stop-order": pods.order,
        "alpha-tolerations": taints.old_tolerations,
        "alpha-taints": taints.old_taints,
    },
    "Will the kubelet come back after a reboot?": COMING_BACK,
    "Would a planned reboot leave the cluster up?": {
        "setup": cluster.set_up,
        "etcd": cluster.etcd,
        "lone-replicas": requests.lone_replicas,
    },
}
