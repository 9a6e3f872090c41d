"""Random drains keep the promises. `play(make_scenario(SEED))` repeats any one of them."""

import pytest

from agent.daemon import conductor
from agent.drain import run
from tests.unit.simulation.promises import broken
from tests.unit.simulation.scenario import make_scenario
from tests.unit.simulation.story import play

QUICK, ALL, BATCH = 300, 10_000, 100


def batch(first):
    marks = [pytest.mark.extended] if first >= QUICK else []
    return pytest.param(range(first, first + BATCH), id=str(first), marks=marks)


@pytest.mark.parametrize("seeds", [batch(first) for first in range(0, ALL, BATCH)])
def test_the_promises_hold(seeds):
    for seed in seeds:
        evidence = play(make_scenario(seed))
        assert not broken(evidence), f"seed {seed}\n{evidence}"


async def _nothing(*_):
    return []


async def _stop_nothing(self):
    self.kubelet_stopped.set()


_pending = run.Agenda.pending


async def _backwards(self):
    return (await _pending(self))[::-1]


_start = conductor.Conductor.start


def _drain_at_start(self):
    _start(self)
    self.trigger(conductor.Trigger.MANUAL, None)


PLANTED = {
    "critical_pods_go_last": ("agent.drain.agenda.Agenda.pending", _backwards),
    "the_host_is_released_in_time": (
        "agent.core.record.Head.deadline_at",
        property(lambda head: head.started_at + head.available + 10),
    ),
    "nothing_is_drained_unasked": ("agent.daemon.conductor.Conductor.start", _drain_at_start),
    "no_running_pod_is_called_gone": ("agent.drain.evict._supervise", _nothing),
    "only_replaceable_pods_are_deleted": ("agent.core.pods.Pod.replaceable", True),
    "the_node_is_put_back": ("agent.daemon.conductor.restore_node", _nothing),
    "a_loss_only_degrades_the_drain": ("agent.drain.evict.stop_in_place", _nothing),
    "each_container_is_stopped_once": ("agent.drain.context.Context.stop_kubelet", _stop_nothing),
}


@pytest.mark.parametrize("promise", PLANTED)
def test_a_planted_fault_is_caught(monkeypatch, promise):
    monkeypatch.setattr(*PLANTED[promise])
    assert any(promise in broken(play(make_scenario(seed))) for seed in range(QUICK))
