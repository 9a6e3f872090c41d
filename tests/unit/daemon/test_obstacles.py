import pytest

from agent.core.settings import Settings
from agent.daemon.requests.obstacles import Obstacles, held_pods
from agent.kube.podjson import parse_pod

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
    ("pod", "expected"),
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
def test_what_counts_as_unfinished_work(pod, expected):
    assert waits_for(*pod) == expected
