from dataclasses import replace

import pytest

from agent.core.budgets import Budget
from agent.core.errors import EvictionRefusedError
from agent.core.pods import PodStatus
from agent.core.settings import Settings
from agent.daemon.requests.obstacles import Obstacles, ask_for_real, held_pods
from agent.kube.podjson import parse_pod
from tests.unit.samples import pod

UNSAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
LET_GO = {"nodegrace.io/hold": "false"}
LONGHORN = {"longhorn.io/component": "instance-manager"}


def waits_for(owner, policy="Always", annotations=None, labels=None, phase="Running"):
    owners = [{"kind": owner, "name": "o", "controller": True}] if owner else []
    metadata = {
        "name": "p",
        "ownerReferences": owners,
        "annotations": annotations,
        "labels": labels,
    }
    spec = {"restartPolicy": policy, "hostPID": bool(labels)}
    pods = [parse_pod({"metadata": metadata, "spec": spec, "status": {"phase": phase}})]
    found = held_pods(pods) + Obstacles(Settings(), None, in_place=False).work(pods)
    return [each.what.removesuffix(" default/p") for each in found]


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        (("Job", "OnFailure"), ["the Job's pod"]),
        (("EphemeralRunner", "Never"), ["the run-once pod"]),
        ((None, "Never"), ["the run-once pod"]),
        (("Workflow", "Never", None, None, "Succeeded"), []),
        (("Job", "Never", LET_GO), []),
        (("VirtualMachineInstance", "Never"), []),
        (("InstanceManager", "Never", None, LONGHORN), []),
        (("ReplicaSet",), []),
        (("ReplicaSet", "Always", UNSAFE), ["the held pod"]),
        (("Job", "Never", UNSAFE), ["the held pod"]),
        (("DaemonSet", "Always", UNSAFE), []),
        (("ReplicaSet", "Always", UNSAFE | LET_GO), []),
        (("ReplicaSet", "Always", {"karpenter.sh/do-not-disrupt": "true"} | LET_GO), []),
    ],
)
def test_what_counts_as_unfinished_work(facts, expected):
    assert waits_for(*facts) == expected


class Cluster:
    """A webhook denies each eviction of the pods that are named."""

    def __init__(self, denied=(), budgets=()):
        self.denied, self._budgets, self.asked = set(denied), list(budgets), []

    async def budgets(self, _namespace):
        return self._budgets

    async def try_eviction(self, pod):
        if pod.name in self.denied:
            raise EvictionRefusedError("migrating", by_budget=False, source="a webhook")

    async def ask_webhooks(self, pod):
        self.asked.append(pod.name)
        await self.try_eviction(pod)


class Logind:
    async def blockers(self):
        return []


def test_only_a_hold_that_nothing_will_end_is_lasting():
    held = [
        pod("a", "ReplicaSet", held=True),
        pod("b", "Job", held=True, restarts=False),
        pod("c", "GameServer", held=True),
        pod("d", "ReplicaSet", held=True, status=PodStatus(terminating=True)),
    ]
    assert [each.is_lasting for each in held_pods(held)] == [True, False, False, False]


async def test_pods_that_stop_with_the_node_must_fit_their_budget_together():
    pinned = [pod(name, "ReplicaSet", pinned=True, status=PodStatus(ready=True)) for name in "abc"]
    budget = Budget("shop", "web", (), 1, healthy=3, desired=2, expected=3, max_unavailable="1")
    obstacles = Obstacles(Settings(), Logind(), in_place=False)
    (found,) = await obstacles.on_node(Cluster(budgets=[budget]), pinned)
    assert (found.subject, found.is_lasting) == ("shop/web", True)
    assert not await obstacles.on_node(Cluster(budgets=[budget]), pinned[:1])
    assert not await obstacles.on_node(Cluster(budgets=[replace(budget, allowed=3)]), pinned)


async def test_a_real_eviction_is_sent_only_while_a_webhook_denies_the_dry_run():
    pods = [pod("guest", "Guest", restarts=False), pod("job", "Job", restarts=False), pod("pet")]
    cluster = Cluster(denied=["guest", "pet"])
    await ask_for_real(cluster, pods)
    cluster.denied.clear()
    await ask_for_real(cluster, pods)
    assert cluster.asked == ["guest"]


async def test_a_pod_that_is_let_go_is_asked_for_real_at_the_last_look_but_not_in_a_preview():
    pods, cluster = [pod("guest", "Guest", restarts=False, let_go=True)], Cluster(denied=["guest"])
    obstacles = Obstacles(Settings(), Logind(), in_place=False)
    assert await obstacles.on_node(cluster, pods)
    assert not cluster.asked
    assert await obstacles.on_node(cluster, pods, for_real=True)
    assert cluster.asked == ["guest"]
