from dataclasses import replace

import pytest

from agent.core.plan import make_plan
from agent.core.pods import join_pod_lists
from tests.unit.samples import pod, settings, static

ETCD = static("etcd-n1")
FORGED = pod("forged", "Node", static_uid=ETCD.static_uid)


@pytest.mark.parametrize(
    ("controller", "restarts", "replaceable"),
    [
        *((kind, False, True) for kind in ("ReplicaSet", "ReplicationController", "Job")),
        ("StatefulSet", True, True),
        ("StrimziPodSet", True, True),
        ("Workflow", False, False),
        *((kind, True, False) for kind in (None, "Pod", "DaemonSet", "VirtualMachineInstance")),
    ],
)
def test_a_pod_is_replaceable_only_if_something_makes_another(controller, restarts, replaceable):
    assert pod("a", controller, restarts=restarts).replaceable is replaceable


@pytest.mark.parametrize("mirrors", [[ETCD, FORGED], [FORGED, ETCD], [FORGED]])
def test_the_sandbox_decides_which_pod_is_a_mirror(mirrors):
    sandbox = replace(ETCD, uid=ETCD.static_uid, in_api=False)
    joined = {each.local_uid: each.name for each in join_pod_lists(mirrors, [sandbox])}
    assert joined == {ETCD.static_uid: "etcd-n1", FORGED.uid: "forged"}


def test_the_steps_of_a_plan_have_titles_that_tell_them_apart():
    bands = "shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 9}, "
    bands += "{priority: 100, shutdownGracePeriodSeconds: 9}]"
    pods = [pod("low"), pod("high", priority=100), pod("web", "ReplicaSet", priority=100)]
    for chosen in (settings(), settings(bands), settings("evict: false")):
        titles = [step.title for step in make_plan(pods, chosen).steps]
        assert len(set(titles)) == len(titles) > 1
