"""A shutdown that logind never hears of (kubernetes#124039)."""

from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig.evidence import SHUTDOWN_PROCEEDS

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def run(guests):
    with guests.scenario("bypass", TRIO) as node:
        down = shutdown.reboot(node, shutdown.BYPASS)
        after = shutdown.aftermath(node, TRIO)
    assert not down.journal.where(MESSAGE_ID=SHUTDOWN_PROCEEDS), "logind was not bypassed"
    return SimpleNamespace(down=down, after=after)


def test_the_pods_get_the_same_ordered_drain(run):
    promises.assert_stopped_gracefully(run.down.records, TRIO)
    promises.assert_order(run.down.records, *TRIO_ORDER)


def test_systemd_does_not_hang_after_it(run):
    promises.assert_nothing_held_systemd(run.down)


def test_the_node_comes_back(run):
    assert run.after == shutdown.RESTORED
