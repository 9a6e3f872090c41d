"""A soft reboot stops every unit, but keeps the boot ID and /run. It needs systemd 254."""

import pytest

from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig.agent import Agent
from tests.rig.evidence import Records, when

pytestmark = pytest.mark.extended


@pytest.mark.parametrize(
    "command", ["systemctl soft-reboot", shutdown.BYPASS.replace("reboot", "soft-reboot")]
)
def test_the_pods_are_drained_and_the_node_comes_back_in_the_same_boot(guests, command):
    with guests.scenario("soft-reboot", TRIO, release=13) as node:
        agent, since = Agent(node), node.now()
        node.soft_reboot(command)
        agent.await_state("protected")
        after, locks = shutdown.aftermath(node, TRIO), node.locks()
        (started,) = node.journal(since=since).events("started")
        agent.restart()
        records = node.records().since(since)
    going_down = Records(record for record in records if record.at < when(started))
    going_down = Records(record for record in going_down if record.event != "start")
    promises.assert_stopped_gracefully(going_down, TRIO)
    promises.assert_order(going_down, *TRIO_ORDER)
    assert (after, locks) == (shutdown.RESTORED, ["nodegrace"])
    assert [record.event for record in records if record not in going_down] == ["start"] * 3
