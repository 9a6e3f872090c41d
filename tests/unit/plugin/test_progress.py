import pytest

from agent.core import flat
from agent.core.published import STATUS_MARK, Published
from agent.core.rolls import Roll, Terms
from agent.core.turns import Slot
from agent.plugin.fleet import Agent, Fleet, Node
from agent.plugin.progress import progress_of

ROLL = Roll.of(Terms("r1", started=1000, deadline=600), {"a": "old"})


def node(ready="True", node_boot=None, **said):
    said = Published(**{"boot_id": "old", "state": "protected", "phase": "idle", **said})
    status = {
        "conditions": [{"type": "Ready", "status": ready}],
        "nodeInfo": {"bootID": node_boot or said.boot_id},
    }
    metadata = {"name": "a", "annotations": {STATUS_MARK: flat.encode(said)}}
    return Node.parse({"metadata": metadata, "status": status})


@pytest.mark.parametrize(
    ("found", "has_slot", "at", "expected"),
    [
        (node(), False, 1010, ("asked", "running")),
        (node(), False, 1070, ("no-answer", "running")),
        (node(roll="r0", roll_outcome="gave-up"), False, 1010, ("asked", "running")),
        (node(roll="r1", phase="queued"), False, 10**6, ("queued", "running")),
        (node(roll="r1", state="stopped"), False, 1010, ("no-answer", "running")),
        (node(roll="r1", phase="evicting"), True, 1010, ("evicting", "running")),
        (node("Unknown", roll="r1", phase="drained"), True, 1010, ("rebooting", "running")),
        (node("Unknown", roll="r1", phase="drained"), True, 2300, ("not-back", "stopped")),
        (node(node_boot="new", roll="r1"), True, 2300, ("not-back", "stopped")),
        (node(node_boot="new", roll="r1"), False, 1010, ("rebooted", "finished")),
        (node(boot_id="new"), True, 1010, ("recovering", "running")),
        (node(boot_id="new"), True, 2300, ("recovering", "stopped")),
        (node(boot_id="new"), False, 1010, ("rebooted", "finished")),
        (node(roll="r1", roll_outcome="not-required"), False, 1010, ("not-required", "finished")),
        (node(roll="r1", roll_outcome="gave-up"), False, 1010, ("gave-up", "stopped")),
        (node(roll="r1", phase="rebooted"), False, 1010, ("queued", "running")),
        (None, False, 1010, ("deleted", "finished")),
    ],
)
def test_a_nodes_step_and_the_rolls_state(found, has_slot, at, expected):
    holders = {"a": Slot(1000, "old")} if has_slot else {}
    fleet = Fleet({"a": found} if found else {}, holders=holders, policy={"roll": ROLL.text})
    progress = progress_of(fleet, at)
    assert (progress.steps["a"], progress.state) == expected


def test_a_node_cannot_name_another_in_a_roll_through_its_boot_id():
    assert node(boot_id="x\nvictim its-boot").agent is Agent.UNREADABLE
