import re
from dataclasses import replace

import pytest

from agent.checks.taints import UNREACHABLE
from agent.core.pods import CRITICAL_PRIORITY, Pod, Trait
from agent.kube.inspection import PodDetails, Toleration

CRITICAL = {"priority": CRITICAL_PRIORITY}
CNI = {"labels": {"k8s-app": "cilium"}, "host_access": True, "host_network": True}
CSI = {"csi_plugin": True, "host_access": True}


def pod(name, controller="ReplicaSet", host_network=False, tolerations=(), **more):
    traits = (Trait.HOST_NETWORK,) if host_network else ()
    return PodDetails(
        Pod("shop", name, name, controller=controller, traits=traits, **more), tolerations
    )


def test_a_grace_that_fits_is_fine(host):
    assert host.verdict("pod-grace", pods=[pod("web", grace=90)]).status == "ok"


@pytest.mark.parametrize("settings", ["", "shutdownGracePeriod: 8s"])
def test_the_settings_that_the_fix_gives_leave_no_grace_cut(host, settings):
    pods = [
        pod("db", grace=300),
        pod("quick", grace=1),
        pod("bare", None, grace=20),
        pod("dns", "DaemonSet", grace=45, **CRITICAL),
    ]
    verdict = host.verdict("pod-grace", settings, pods=pods)
    assert verdict.status == "warn"
    assert re.search(r"shop/db \(\d+s of 300s\).*shop/dns \(\d+s of 45s\)", verdict.message)
    assert "quick" not in verdict.message
    advised = "\n".join(re.findall(r"'(.*?)'", verdict.fix[0]))
    assert host.verdict("pod-grace", advised, pods=pods).status == "ok"


def test_with_a_priority_list_the_fix_gives_each_band(host):
    bands = [{"priority": p, "shutdownGracePeriodSeconds": 9} for p in (0, 7)]
    settings, pods = f"shutdownGracePeriodByPodPriority: {bands}", [pod("a", grace=40, priority=8)]
    assert "priority 0 9s, priority 7 40s" in host.verdict("pod-grace", settings, pods=pods).fix[0]


def test_a_cut_that_logind_causes_is_not_blamed_on_the_settings(host):
    verdict = host.verdict("pod-grace", pods=[pod("web", grace=30)], limit=27.0)
    assert "18s of 30s" in verdict.message
    assert verdict.fix[:-1] == ("Raise logind's limit: see logind-limit.",)
    assert "nodegrace reboot" in verdict.fix[-1]


def test_no_setting_is_advised_that_the_agent_would_refuse(host):
    fix, _ = host.verdict("pod-grace", pods=[pod("web", grace=10**9)]).fix
    assert "terminationGracePeriodSeconds" in fix


@pytest.mark.parametrize(
    ("details", "says"),
    [
        (pod("a", None, restarts=False), "shop/a (its restartPolicy"),
        (pod("a", None, tolerations=(Toleration(UNREACHABLE, "NoExecute", 300),)), "over 300s"),
        (pod("a", None, tolerations=(Toleration(),)), "every pod runs again"),
        (pod("a", "Job", restarts=False), "every pod runs again"),
        (pod("a", None, static_uid="1"), "every pod runs again"),
    ],
)
def test_a_pod_can_be_lost_if_nothing_would_replace_or_restart_it(host, details, says):
    verdict = host.verdict("lost-pods", pods=[details])
    assert says in verdict.message
    assert verdict.status == ("ok" if says.startswith("every") else "warn")


@pytest.mark.parametrize(
    ("provider", "user", "status"),
    [
        (CSI, {"persistent": True}, "ok"),
        (CSI, {"persistent": True, **CRITICAL}, "warn"),
        (CSI, CRITICAL, "ok"),
        (CSI | CRITICAL, {"persistent": True, **CRITICAL}, "ok"),
        (CNI, {}, "ok"),
        (CNI, CRITICAL, "warn"),
        (CNI, CSI | CRITICAL, "warn"),
        (CNI, {"host_network": True, **CRITICAL}, "ok"),
    ],
)
def test_a_regular_provider_stops_before_its_critical_users(host, provider, user, status):
    verdict = host.verdict(
        "stop-order", pods=[pod("agent", "DaemonSet", **provider), pod("user", **user)]
    )
    assert verdict.status == status
    if status == "warn":
        assert "shop/agent does not outlive shop/user" in verdict.message
        assert verdict.fix == ("Give shop/agent 'priorityClassName: system-node-critical'.",)


def test_a_storage_pod_whose_claim_is_not_trusted_stops_with_its_users(host):
    engine = pod("engine", labels={"app": "rook-ceph-mds"})
    pods = [replace(engine, pod=replace(engine.pod, namespace="rook")), pod("db", persistent=True)]
    assert "add rook to trustedNamespaces" in host.verdict("stop-order", pods=pods).fix[0]
    assert host.verdict("stop-order", "trustedNamespaces: [rook]", pods=pods).status == "ok"


def test_a_long_list_is_cut_short(host):
    pods = [pod(f"p{number}", None, restarts=False) for number in range(110)]
    assert host.verdict("lost-pods", pods=pods).message.endswith(" and 100 more")


def test_a_running_job_points_to_a_planned_reboot(host):
    verdict = host.verdict("running-jobs", pods=[pod("web"), pod("backup", "Job")])
    assert verdict.message.endswith("the Jobs of shop/backup")
    assert "nodegrace reboot" in verdict.fix[0]


def test_a_provider_that_the_plan_cannot_put_after_its_users_is_named(host):
    server, client = pod("nfs", ports=(2049,)), pod("reader", "DaemonSet", persistent=True)
    assert host.verdict("stop-order", pods=[server, client]).status == "ok"
    critical = pod("reader", "DaemonSet", persistent=True, **CRITICAL)
    found = host.verdict("stop-order", pods=[server, critical])
    assert (found.status, found.message) == (
        "warn",
        "shop/nfs serves NFS, and does not outlive shop/reader",
    )
