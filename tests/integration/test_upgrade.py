"""The files that an earlier release left in mid-use. Never edit them: every release must go on."""

import json
import shutil
from pathlib import Path

# Release 0.1.0 wrote them in a `drain --all` of three pods, one of which ignored SIGTERM.
LEFT = Path(__file__).with_name("left-by-0.1.0")


async def test_a_node_that_the_last_release_drained_is_reported_on_and_put_back(node):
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
