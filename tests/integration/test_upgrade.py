"""The files that an earlier release left in mid-use. Never edit them: every release must go on."""

import json
import shutil
from pathlib import Path

import pytest

from tests.integration.harness import pods
from tests.integration.harness.unit import PROGRAM
from tests.integration.harness.waiting import until
from tests.rig.agent import RELEASES, released_source

# Release 0.1.0 wrote them in a `drain --all` of three pods, one of which ignored SIGTERM.
LEFT = Path(__file__).with_name("left-by-0.1.0")


async def test_a_node_that_the_first_release_drained_is_reported_on_and_put_back(node):
    await node.protect()
    await node.agent.stop()
    await node.kubelet.process.kill()
    shutil.copytree(LEFT, node.scratch.root, dirs_exist_ok=True)
    report = json.loads((LEFT / "var/lib/nodegrace/reports/000001.json").read_text())
    node.scratch.write("/proc/sys/kernel/random/boot_id", report["drain"]["head"]["boot_id"])

    await node.agent.start()
    assert (await node.agent.command("resume")).status == 0
    await node.returned()
    outcomes = {name: pod["outcome"] for name, pod in (await node.report()).items()}
    assert outcomes == {"web": "exited", "bare": "killed", "dns": "exited"}
    assert node.journal.said("degraded") == []


def as_released(node, commit):
    """Have the node's agent and commands run from that commit's source."""
    python, option, code = PROGRAM
    first = f"import sys; sys.path.insert(0, {str(released_source(commit))!r})"
    node.agent.program = python, option, f"{first}; {code}"


async def upgrade(node):
    await node.agent.process.kill()
    node.agent.program = PROGRAM
    await node.agent.start()


@pytest.mark.extended
@pytest.mark.parametrize("commit", RELEASES)
async def test_a_shutdown_that_a_release_began_is_finished(node, commit):
    server, logs = await node.run_all([pods.replica("web"), pods.daemon("logs")])
    pet = await node.run(pods.bare("pet"), stubborn=True)
    as_released(node, commit)
    await node.protect()
    await node.logind.announce()
    await until("the second step", lambda: pet.signals)
    await upgrade(node)
    await node.journal.awaits("drain-resumed")
    pet.finish()
    await node.released()
    assert [each.stopped_gracefully for each in (server, pet, logs)] == [True] * 3
    assert (await node.agent.command("report")).status == 0
    assert (await node.report()).keys() == {"web", "pet", "logs"}
    await node.power_cycle()
    await node.agent.start()
    await node.returned()


@pytest.mark.extended
async def test_a_planned_reboot_that_the_last_release_began_is_carried_out(node):
    job, server = await node.run_all([pods.job("job"), pods.replica("web")])
    as_released(node, RELEASES[-1])
    await node.protect()
    rebooting = node.agent.begin("reboot", "--skip-check", "--reason", "kernel")
    await node.agent.shows("waiting for the Job's pod")
    await upgrade(node)
    await node.agent.shows("Preparing a reboot: waiting for the Job's pod")
    await job.process.kill()
    await node.cluster.set_phase("job", "Succeeded")
    assert await rebooting.wait() == 0
    await node.released()
    assert (node.logind.asked_for, server.stopped_gracefully) == (["Reboot"], True)
    assert (await node.agent.command("report", "-o", "json")).json()["reason"] == "kernel"
