"""The integration tests run the commands that these fixes give."""

import shlex

import pytest

from agent.checks.taints import UNREACHABLE
from agent.core.pods import Pod
from agent.kube.inspection import NodeDetails, PodDetails, Toleration

ALPHA = "node.alpha.kubernetes.io/unreachable"
OLD = Toleration(ALPHA, "NoExecute", 6000)
ADMITTED = Toleration(UNREACHABLE, "NoExecute", 300)


def pod(*tolerations, name="a", template=None, **more):
    return PodDetails(Pod("shop", name, name, **more), tolerations=tolerations, template=template)


@pytest.mark.parametrize(
    ("tolerations", "status"),
    [
        ([ADMITTED], "ok"),
        ([OLD], "warn"),
        ([OLD, ADMITTED], "warn"),
        ([OLD, Toleration(UNREACHABLE, "NoSchedule")], "warn"),
        ([OLD, Toleration(UNREACHABLE, "NoExecute", 6000)], "ok"),
        ([OLD, Toleration()], "ok"),
        ([Toleration(ALPHA, "NoExecute", 300), ADMITTED], "ok"),
        ([Toleration("node.alpha.kubernetes.io/notReady"), Toleration(UNREACHABLE)], "warn"),
    ],
)
def test_the_api_servers_own_toleration_does_not_stand_in_for_the_pods(host, tolerations, status):
    assert host.verdict("alpha-tolerations", pods=[pod(*tolerations)]).status == status


def test_replicas_share_one_command(host):
    pods = [pod(OLD, name=name, template="deployment/web") for name in "ab"]
    verdict = host.verdict("alpha-tolerations", pods=pods)
    assert verdict.message.endswith("shop/a, shop/b")
    assert len(verdict.fix) == 1


def test_an_owners_name_cannot_add_to_the_command(host):
    template = "statefulset/x'; echo $(id) '"
    [command] = host.verdict("alpha-tolerations", pods=[pod(OLD, template=template)]).fix
    assert shlex.split(command)[:7] == ["kubectl", "-n", "shop", "get", template, "-o", "json"]


def test_a_static_pod_is_mended_in_its_manifest(host):
    [fix] = host.verdict("alpha-tolerations", pods=[pod(OLD, static_uid="1")]).fix
    assert "manifest" in fix


def test_only_alpha_taints_are_to_be_lifted(host):
    current = (UNREACHABLE, "NoExecute")
    assert host.verdict("alpha-taints", node=NodeDetails("n1", (current,))).status == "ok"
    verdict = host.verdict("alpha-taints", node=NodeDetails("n1", (current, (ALPHA, "NoExecute"))))
    assert verdict.fix == (f"kubectl taint node n1 {ALPHA}:NoExecute-",)
