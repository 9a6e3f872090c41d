"""Each check fails when the fault that it is there for is put back."""

import itertools

import pytest

from agent.core.modes import Mode, Request
from agent.core.record import Record
from agent.core.requests import Trigger
from agent.daemon.requests.coordinator import DrainCoordinator
from agent.drain.steps.pending import PendingSteps
from tests.unit.simulation.promises import PROMISES, broken
from tests.unit.simulation.scenario import make_scenario
from tests.unit.simulation.story import play
from tests.unit.simulation.test_simulation import QUICK

_steps, _start, _succeeded_by = PendingSteps.steps, DrainCoordinator.start, Record.succeeded_by


async def _nothing(*_, **__):
    return []


async def _no(*_):
    return False


def _drain_at_start(self):
    _start(self)
    self.submit(Request(Mode.FULL_DRAIN, Trigger.MANUAL))


def _forget_ended_pods(self, state):
    new = _succeeded_by(self, state)
    new.pods = {uid: pod for uid, pod in new.pods.items() if pod.ended_at is None}
    return new


ONE_SECOND = "agent.core.plan.Step.grace", lambda *_: 1

# The check, the fault in a few words, and what to replace to put it back.
PLANTED = [
    ("each_pod_gets_its_grace", "every grace is 1 s", ONE_SECOND),
    (
        "critical_pods_go_last",
        "the steps run backwards",
        ("agent.drain.steps.pending.PendingSteps.steps", lambda self: _steps(self)[::-1]),
    ),
    (
        "the_host_is_released_in_time",
        "the deadline is late",
        (
            "agent.core.record.DrainState.deadline_at",
            property(lambda state: state.started_at + state.available + 10),
        ),
    ),
    (
        "the_host_is_released_in_time",
        "a second request's earlier deadline is ignored",
        ("agent.core.record.Record.shorten", lambda *_: None),
    ),
    (
        "nothing_is_drained_unasked",
        "a start drains",
        ("agent.daemon.requests.coordinator.DrainCoordinator.start", _drain_at_start),
    ),
    (
        "no_running_pod_is_called_gone",
        "an evicted pod is not waited for",
        ("agent.drain.pods.evict.running", _nothing),
    ),
    (
        "only_replaceable_pods_are_deleted",
        "any controller's pod is evicted",
        (
            "agent.core.pods.Pod.replaceable",
            property(lambda pod: pod.controller == "Workflow" and not pod.pinned),
        ),
    ),
    (
        "the_node_is_put_back",
        "the marks stay",
        ("agent.daemon.returning.way_back.WayBack.restore_node", _nothing),
    ),
    (
        "the_node_is_put_back",
        "the cordon is lifted before the kubelet is up",
        ("agent.daemon.returning.way_back.WayBack._until_kubelet_reports", _nothing),
    ),
    (
        "a_loss_only_degrades_the_drain",
        "nothing is stopped in place",
        ("agent.drain.pods.evict.stop_in_place", _nothing),
    ),
    (
        "the_kubelet_finishes_its_work_first",
        "the kubelet is stopped before the evictions",
        ("agent.drain.run._Phases.evict", _nothing),
    ),
    (
        "the_kubelet_finishes_its_work_first",
        "its reports are not waited for",
        ("agent.drain.run.wait_for_kubelet_reports", _nothing),
    ),
    (
        "there_is_a_way_back",
        "a soft reboot is taken for a shutdown that goes on",
        ("agent.daemon.lock.watcher.ShutdownWatcher.is_cancelled", _no),
    ),
    (
        "there_is_a_way_back",
        "an unreadable log is taken for no drain",
        ("agent.daemon.returning.way_back.WayBack._unlogged_drain", lambda *_: None),
    ),
    (
        "a_pod_serves_until_it_is_replaced",
        "the kubelet hears of the evictions at once",
        ("agent.drain.kubelet.owner.KubeletOwner.can_pause", lambda _: False),
    ),
    (
        "a_pause_costs_no_grace",
        "a pod waits whatever its grace",
        ("agent.core.timetable.Window.latest_start", lambda window, *_: window.kill_at),
    ),
    (
        "the_kubelet_is_not_left_paused",
        "the pause ends on record only",
        ("agent.drain.kubelet.owner.KubeletOwner._unpause", lambda _: None),
    ),
    (
        "each_container_is_signalled_once",
        "the kubelet is left running",
        ("agent.drain.kubelet.owner.KubeletOwner.stop", _nothing),
    ),
    (
        "each_container_is_signalled_once",
        "a pod that the kubelet has signalled is signalled directly",
        ("agent.drain.context.PodTermination.route_through_runtime", lambda _: None),
    ),
    (
        "budgets_are_waited_for",
        "a refusal is overridden at once",
        ("agent.core.timetable.Window.patience_at", lambda *_: 0),
    ),
    (
        "the_api_is_used_while_it_answers",
        "a lost server is lost for good",
        ("agent.drain.api.ApiAccess._notice_return", _nothing),
    ),
    (
        "the_api_is_used_while_it_answers",
        "the updates are dropped in silence",
        ("agent.drain.pods.termination.remove_evicted_object", lambda *_: None),
    ),
    (
        "the_report_is_true",
        "the pods that no step came to are left out",
        ("agent.drain.run.account_for_every_pod", _nothing),
    ),
    (
        "the_report_is_true",
        "a shutdown hides the kills of the drain before it",
        ("agent.core.record.Record.succeeded_by", _forget_ended_pods),
    ),
    (
        "the_status_is_true",
        "a bad file is not mentioned",
        ("agent.daemon.settings_keeper.SettingsKeeper.reload", lambda _: False),
    ),
    (
        "a_drain_keeps_its_settings",
        "a reload applies at once",
        (
            "agent.daemon.requests.coordinator.DrainCoordinator.settings",
            property(lambda self: self._keeper.current),
        ),
    ),
]


# Few scenarios can show these faults, and playing the others would take long.
RARE = {
    "a shutdown hides the kills of the drain before it": lambda each: each.earlier,
    "the pause ends on record only": lambda each: each.trigger == "evict",
    "a second request's earlier deadline is ignored": lambda each: each.earlier and each.limit,
    "an unreadable log is taken for no drain": lambda each: each.log_after_crash,
}


@pytest.mark.parametrize(("promise", "name", "fault"), PLANTED, ids=[each[1] for each in PLANTED])
def test_a_planted_fault_is_caught(monkeypatch, promise, name, fault):
    monkeypatch.setattr(*fault)
    scenarios = filter(RARE.get(name), map(make_scenario, itertools.count()))
    assert any(promise in broken(play(each)) for each in itertools.islice(scenarios, QUICK))


def test_every_check_has_a_planted_fault():
    assert {check for check, *_ in PLANTED} == {promise.__name__ for promise in PROMISES}


def test_most_seeds_fail_if_every_grace_is_one_second(monkeypatch):
    monkeypatch.setattr(*ONE_SECOND)
    stories = (play(make_scenario(seed)) for seed in range(60))
    drains = (each for each in stories if each.happenings("term"))
    failed = ["each_pod_gets_its_grace" in broken(each) for each in drains]
    assert sum(failed) > len(failed) / 2
