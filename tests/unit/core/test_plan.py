import pytest

from agent.core.plan import Method, band_of, make_plan
from agent.core.pods import CRITICAL_PRIORITY as CRITICAL
from agent.core.pods import PodStatus
from tests.unit.samples import pod, settings, static

LISTED = settings("""
shutdownGracePeriodByPodPriority:
  - {priority: 5000, shutdownGracePeriodSeconds: 20}
  - {priority: 100, shutdownGracePeriodSeconds: 40}
  - {priority: 2000000000, shutdownGracePeriodSeconds: 24}
""")


def two_bands(total, critical):
    return settings(f"shutdownGracePeriod: {total}s\nshutdownGracePeriodCriticalPods: {critical}s")


def agent_for(role, name=None, **more):
    return pod(name or role, "DaemonSet", host_access=True, role_claim=role, **more)


def order(plan):
    return [" ".join(each.name for each in step.pods) for step in plan.steps]


def graces(plan):
    return {p.name: step.grace(p, plan.left_for(step)) for step in plan.steps for p in step.pods}


def guarantees(plan):
    return [step.guarantee for step in plan.steps]


@pytest.mark.parametrize("controller", ["ReplicaSet", None])
@pytest.mark.parametrize(
    ("total", "critical", "own", "regular_gets", "critical_gets"),
    [
        (64, 16, None, 48, 16),
        (64, 16, 7, 7, 7),
        (64, 16, 25, 25, 16),
        (64, 16, 3600, 48, 16),
        (64, 16, 0, 1, 1),
        (44, 0, None, 44, 1),
        (9, 9, None, 1, 9),
    ],
)
def test_a_pod_gets_the_least_of_its_own_grace_and_its_bands_and_at_least_1s(
    controller, total, critical, own, regular_gets, critical_gets
):
    priorities = {"low": -10, "plain": 0, "high": CRITICAL - 1, "dns": CRITICAL}
    pods = [pod(name, controller, priority=p, grace=own) for name, p in priorities.items()]
    wanted = dict.fromkeys(priorities, regular_gets) | {"dns": critical_gets}
    assert graces(make_plan(pods, two_bands(total, critical))) == wanted


@pytest.mark.parametrize(
    ("priority", "band"),
    [(-1, 100), (99, 100), (100, 100), (4999, 100), (5000, 5000), (CRITICAL + 1, CRITICAL)],
)
def test_a_pod_belongs_to_the_band_at_or_below_it_or_else_the_lowest(priority, band):
    assert band_of(pod("a", priority=priority), LISTED.bands).priority == band


def test_a_static_pod_takes_the_top_band_whatever_its_number():
    assert band_of(static("etcd-n1", priority=0), LISTED.bands).priority == CRITICAL


def test_a_whole_node_stops_in_order():
    pods = [
        pod("web", "ReplicaSet"),
        pod("bare"),
        pod("logs", "DaemonSet"),
        agent_for("storage"),
        agent_for("network"),
        pod("dns", "ReplicaSet", priority=CRITICAL),
        pod("exporter", "DaemonSet", priority=CRITICAL),
        agent_for("storage", "csi", priority=CRITICAL + 1000),
        agent_for("network", "cni", priority=CRITICAL),
        static("kube-scheduler-n1"),
        static("kube-apiserver-n1"),
        static("etcd-n1"),
    ]
    plan = make_plan(reversed(pods), settings())
    assert order(plan) == [each.name for each in pods]
    assert len({step.title for step in plan.steps}) == len(pods)


def test_evictions_go_band_by_band_and_the_rest_role_by_role():
    pods = [
        pod("web-low", "ReplicaSet", priority=100),
        pod("web-high", "ReplicaSet", priority=5000),
        pod("bare-low", priority=100),
        pod("bare-high", priority=5000),
        pod("logs-low", "DaemonSet", priority=100),
        pod("logs-high", "DaemonSet", priority=5000),
    ]
    assert order(make_plan(pods, LISTED)) == [each.name for each in pods]


def test_a_storage_engine_outlives_a_writer_of_higher_priority():
    pods = [agent_for("storage", priority=100), pod("writer", priority=5000)]
    assert order(make_plan(pods, LISTED)) == ["writer", "storage"]


def test_a_role_does_not_make_a_regular_pod_critical():
    pods = [agent_for("control-plane"), pod("dns", "ReplicaSet", priority=CRITICAL)]
    assert order(make_plan(pods, settings())) == ["control-plane", "dns"]


@pytest.mark.parametrize(
    ("given", "method"),
    [
        (pod("a", "ReplicaSet"), Method.EVICT),
        (pod("a", "StatefulSet"), Method.EVICT),
        (pod("a", "Job"), Method.EVICT),
        (pod("a", "ReplicaSet", priority=CRITICAL), Method.EVICT),
        (pod("bare"), Method.STOP),
        (pod("a", "DaemonSet"), Method.STOP),
        (static("a"), Method.STOP),
        (pod("a", "ReplicaSet", pinned=True), Method.STOP),
        (pod("a", "ReplicaSet", in_api=False), Method.STOP),
        (pod("a", "ReplicaSet", host_access=True, role_claim="storage"), Method.STOP),
        (agent_for("workload"), Method.STOP),
    ],
)
def test_only_a_workload_that_will_be_replaced_elsewhere_is_evicted(given, method):
    [step] = make_plan([given], settings()).steps
    assert step.method(given) is method


def test_with_evict_off_all_stop_in_place_in_the_same_order():
    plan = make_plan([pod("bare"), pod("web", "ReplicaSet")], settings("evict: false"))
    assert order(plan) == ["web", "bare"]
    assert not any(step.to_evict for step in plan.steps)


def test_the_caller_can_keep_one_pod_in_place():
    pods = [pod("late", "ReplicaSet"), pod("web", "ReplicaSet")]
    [step] = make_plan(pods, settings(), in_place={"uid-late"}).steps
    assert step.to_evict == {"uid-web"}


def test_finished_pods_and_their_empty_steps_are_left_out():
    pods = [pod("done", "Job", status=PodStatus(finished=True)), pod("bare")]
    assert order(make_plan(pods, settings())) == ["bare"]


def test_a_total_of_zero_plans_nothing():
    assert make_plan([pod("bare")], settings("shutdownGracePeriod: 0s")).steps == ()


def test_later_steps_are_guaranteed_their_floors_and_the_first_the_rest():
    pods = [pod("web", "ReplicaSet"), pod("bare"), *map(agent_for, ["service", "storage"])]
    pods += [static("kube-scheduler-n1"), static("kube-apiserver-n1"), static("etcd-n1")]
    assert guarantees(make_plan(pods, two_bands(160, 60))) == [77, 10, 3, 10, 47, 3, 10]


def test_a_floor_is_no_more_than_its_pods_ask_for():
    pods = [pod("web", "ReplicaSet"), pod("a", grace=2), pod("b", grace=4)]
    assert guarantees(make_plan(pods, settings())) == [86, 4]


def test_floors_take_half_the_time_at_most():
    pods = [pod("web", "ReplicaSet"), pod("bare"), agent_for("storage")]
    assert guarantees(make_plan(pods, two_bands(16, 0))) == [8, 4, 4]


def test_each_bands_leading_step_is_guaranteed_what_remains_of_the_band():
    pods = [pod("low", "Job"), pod("high", "Job", priority=5000), pod("logs", "DaemonSet")]
    assert guarantees(make_plan(pods, LISTED)) == [37, 20, 3]


def test_regular_and_critical_pods_in_one_band_get_half_each():
    one = settings("shutdownGracePeriodByPodPriority: [{shutdownGracePeriodSeconds: 50}]")
    plan = make_plan([static("etcd-n1"), pod("web", "Job")], one)
    assert (order(plan), guarantees(plan)) == (["web", "etcd-n1"], [25, 25])


@pytest.mark.parametrize(("spent", "grace"), [(0, 90), (60, 60), (87, 33), (500, 1)])
def test_time_that_a_step_does_not_use_passes_on(spent, grace):
    logs = pod("logs", "DaemonSet")
    plan = make_plan([pod("web", "ReplicaSet"), logs], settings())
    assert plan.steps[1].grace(logs, plan.left_for(plan.steps[1], spent)) == grace


def test_a_low_limit_shrinks_everything_in_proportion():
    pods = [pod("web", "Job"), pod("dns", "Job", priority=CRITICAL)]
    plan = make_plan(pods, settings(), limit=45)
    assert (plan.available, plan.total) == (45, 40)
    assert graces(plan) == {"web": 30, "dns": 10}


def test_a_high_limit_adds_nothing():
    plan = make_plan([pod("web", "Job")], settings(), limit=float("inf"))
    assert (plan.available, graces(plan)) == (135, {"web": 90})
