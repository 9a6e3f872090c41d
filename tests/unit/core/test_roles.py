import pytest

from agent.core.roles import Role, Rule, control_plane_rank, labels_used, role_of
from tests.unit.samples import pod, static


def role(given, *rules):
    return role_of(given, rules, {"kube-system"})


def privileged(name="a", controller="DaemonSet", **more):
    return pod(name, controller, host_access=True, **more)


@pytest.mark.parametrize(
    ("given", "wanted"),
    [
        (pod("web", "ReplicaSet"), Role.WORKLOAD),
        (pod("bare"), Role.WORKLOAD),
        (pod("logs", "DaemonSet"), Role.SERVICE),
        (static("haproxy-n1"), Role.SERVICE),
        (privileged(csi_plugin=True), Role.STORAGE),
        (privileged(labels={"longhorn.io/component": "instance-manager"}), Role.STORAGE),
        (privileged(labels={"longhorn.io/component": "share-manager"}), Role.STORAGE),
        (privileged(controller="ReplicaSet", labels={"app": "rook-ceph-osd"}), Role.STORAGE),
        (privileged(labels={"app": "rook-ceph-rbd-mirror"}), Role.STORAGE),
        (privileged(controller="ReplicaSet", labels={"app": "rook-ceph-operator"}), Role.WORKLOAD),
        (privileged(labels={"k8s-app": "cilium"}), Role.NETWORK),
        (privileged(labels={"k8s-app": "calico-node"}), Role.NETWORK),
        (privileged(labels={"app": "flannel"}), Role.NETWORK),
        (static("kube-proxy-n1"), Role.NETWORK),
        (static("etcd-n1"), Role.CONTROL_PLANE),
        (static("store-n1", labels={"component": "etcd"}), Role.CONTROL_PLANE),
        (static("etcdkeeper-n1"), Role.SERVICE),
        (privileged("etcd-0", "StatefulSet", labels={"component": "etcd"}), Role.WORKLOAD),
    ],
)
def test_the_default_roles(given, wanted):
    assert role(given) is wanted


def test_the_api_server_stops_after_the_other_components_and_etcd_last():
    names = ["kube-controller-manager", "kube-scheduler", "kube-apiserver", "etcd"]
    assert [control_plane_rank(static(f"{name}-n1")) for name in names] == [0, 0, 1, 2]


@pytest.mark.parametrize(
    "claim",
    [
        {"role_claim": "network"},
        {"labels": {"k8s-app": "cilium"}},
        {"name": "kube-proxy-abc"},
        {"csi_plugin": True},
    ],
)
def test_a_claim_counts_only_with_host_access_or_from_a_trusted_namespace(claim):
    claim = {"name": "a"} | claim
    assert role(pod(**claim)) is Role.WORKLOAD
    assert role(pod(**claim, host_access=True)) is not Role.WORKLOAD
    assert role(pod(**claim, namespace="kube-system")) is not Role.WORKLOAD


def test_the_annotation_beats_every_rule():
    given = privileged(role_claim="service", labels={"k8s-app": "cilium"})
    assert role(given, Rule(Role.STORAGE, "shop")) is Role.SERVICE


def test_an_annotation_that_names_no_role_is_ignored():
    assert role(privileged(role_claim="last")) is Role.SERVICE


def test_a_rule_of_the_operators_beats_the_defaults():
    given = privileged(labels={"k8s-app": "cilium"})
    assert role(given, Rule(Role.STORAGE, labels={"k8s-app": "cil*"})) is Role.STORAGE


def test_the_first_rule_that_matches_wins():
    assert role(pod("a"), Rule(Role.NETWORK, "shop"), Rule(Role.STORAGE, "shop")) is Role.NETWORK


def test_a_rule_reaches_an_untrusted_pod_only_by_naming_its_namespace():
    assert role(pod("db-0"), Rule(Role.STORAGE, name="db-*")) is Role.WORKLOAD
    assert role(pod("db-0"), Rule(Role.STORAGE, "shop", "db-*")) is Role.STORAGE


@pytest.mark.parametrize(
    "other", [{"namespace": "bank"}, {"name": "web"}, {"labels": {}}, {"labels": {"tier": "2"}}]
)
def test_a_rule_must_match_in_every_part(other):
    rule = Rule(Role.STORAGE, "shop", "db-*", {"tier": "1"})
    fitting = {"name": "db-0", "labels": {"tier": "1"}}
    assert rule.matches(pod(**fitting))
    assert not rule.matches(pod(**fitting | other))


def test_the_labels_to_save_include_the_control_planes_and_the_operators():
    used = labels_used([Rule(Role.STORAGE, labels={"tier": "*"})])
    assert used >= {"tier", "component", "k8s-app", "longhorn.io/component"}
