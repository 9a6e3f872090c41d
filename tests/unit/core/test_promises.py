"""What holds for every plan, over random pods, settings and limits."""

import math
from itertools import pairwise
from random import Random

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent.core.plan import Method, band_of, make_plan
from agent.core.pods import CRITICAL_PRIORITY, Pod, PodStatus
from agent.core.roles import Role
from agent.core.settings import BY_PRIORITY, Band, Settings, two_bands
from agent.core.timetable import Timetable
from tests.unit.samples import BEGAN_AT, state

ROUNDING = 1e-6
PRIORITIES = [-5, 0, 1000, 10**9, CRITICAL_PRIORITY, CRITICAL_PRIORITY + 1000]

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=150,
    suppress_health_check=[HealthCheck.too_slow],
)


def random_pods(number, seed):
    """From one seed: drawing each field from hypothesis would take ten times as long."""
    pick = Random(seed).choice
    return [
        Pod(
            namespace=pick(["shop", "kube-system"]),
            name=f"{pick(['web', 'web', 'etcd', 'kube-apiserver', 'kube-proxy'])}-{index}",
            uid=str(index),
            priority=pick(PRIORITIES),
            grace=pick([None, 0, 1, 5, 30, 30, 600]),
            controller=pick([None, "ReplicaSet", "StatefulSet", "Job", "DaemonSet", "Node"]),
            static_uid=pick([None] * 5 + [f"static-{index}"]),
            pinned=pick([False] * 5 + [True]),
            host_access=pick([False, True]),
            role_claim=pick([None] * 5 + [*Role, "nonsense"]),
            in_api=pick([True] * 9 + [False]),
            status=PodStatus(finished=pick([False] * 9 + [True])),
        )
        for index in range(number)
    ]


split = st.builds(lambda t, c: two_bands(t, min(t, c)), st.integers(1, 600), st.integers(0, 200))
listed = st.dictionaries(st.sampled_from(PRIORITIES), st.integers(0, 200), min_size=1).map(
    lambda times: tuple(Band(p, time, BY_PRIORITY) for p, time in sorted(times.items()))
)
configs = st.builds(Settings, bands=split | listed, evict=st.booleans()).filter(lambda s: s.enabled)
nodes = st.builds(random_pods, st.integers(0, 30), st.integers(0, 2**32))
limits = st.none() | st.floats(0, 700)
plans = st.builds(make_plan, nodes, configs, limits)


@seeded
@given(plans)
def test_no_critical_pod_comes_before_a_regular_one_or_beside_it(plan):
    sides = [
        {pod.priority >= CRITICAL_PRIORITY or pod.static_uid is not None for pod in step.pods}
        for step in plan.steps
    ]
    assert all(len(side) == 1 for side in sides)
    assert not any(True in early and False in late for early, late in pairwise(sides))


@seeded
@given(nodes, configs, limits, st.lists(st.floats(0, 900), min_size=30, max_size=30))
def test_no_step_is_waited_for_beyond_the_total_plus_15s(pods, config, limit, latencies):
    plan = make_plan(pods, config, limit)
    timetable = Timetable(state(available=plan.available), plan)
    latest_at = BEGAN_AT + min(config.total + 15, math.inf if limit is None else limit)
    now = BEGAN_AT
    for index, step in enumerate(plan.steps):  # every pod hangs
        window = timetable.window(step, plan.steps[index + 1 :], now + latencies[index])
        assert window.kill_at <= window.closes_at <= timetable.release_at <= latest_at + ROUNDING
        timetable.state.spent += window.left
        now = window.closes_at


@seeded
@given(nodes, configs)
def test_no_pod_is_evicted_unless_a_controller_replaces_it(pods, config):
    for step in make_plan(pods, config).steps:
        for pod in step.pods:
            if step.method(pod) is Method.EVICT:
                assert config.evict
                assert pod.controller in ("ReplicaSet", "StatefulSet", "Job")
                assert (pod.static_uid, pod.pinned, pod.in_api) == (None, False, True)


@seeded
@given(nodes, configs)
def test_every_unfinished_pod_is_in_exactly_one_step(pods, config):
    planned = [pod.uid for step in make_plan(pods, config).steps for pod in step.pods]
    assert sorted(planned) == sorted(pod.uid for pod in pods if not pod.status.finished)


@seeded
@given(nodes, configs)
def test_the_order_of_the_list_does_not_matter(pods, config):
    assert make_plan(pods, config) == make_plan(pods[::-1], config)


@seeded
@given(plans)
def test_each_step_keeps_its_guarantee_when_the_earlier_ones_take_all_they_may(plan):
    spent = 0
    for step in plan.steps:
        left = plan.left_for(step, spent)
        assert left >= step.guarantee - ROUNDING
        spent += left
    assert spent <= plan.total + ROUNDING


@seeded
@given(nodes, configs, limits, st.floats(0, 700))
def test_a_grace_is_within_the_pods_own_its_band_and_its_step(pods, config, limit, left):
    for step in make_plan(pods, config, limit).steps:
        for pod in step.pods:
            own = math.inf if pod.grace is None else pod.grace
            most = min(own, band_of(pod, config.bands).seconds, left)
            assert 1 <= step.grace(pod, left) <= max(1, most + ROUNDING)


@seeded
@given(nodes, configs)
def test_a_step_that_stops_pods_in_place_is_guaranteed_some_of_what_they_ask(pods, config):
    for step in make_plan(pods, config).steps:
        asking = any(pod.grace != 0 and step.method(pod) is Method.STOP for pod in step.pods)
        assert step.guarantee > 0 or not (asking and step.band.seconds)


@seeded
@given(nodes, configs, st.floats(0, 1))
def test_a_limit_shrinks_every_guarantee_alike(pods, config, share):
    whole, shrunk = make_plan(pods, config), make_plan(pods, config, (config.total + 15) * share)
    for before, after in zip(whole.steps, shrunk.steps, strict=True):
        assert math.isclose(after.guarantee, before.guarantee * share, abs_tol=ROUNDING)
