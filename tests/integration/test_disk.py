"""What the agent writes, and drains when it cannot."""

import pytest

from tests.integration.harness import pods
from tests.integration.harness.promises import assert_drained_in_order
from tests.integration.harness.waiting import until

STATE = "/var/lib/nodegrace"
SECRET = "swordfish-4471"
MOUNTS = {
    "full": 'mount -t tmpfs -o size=4k none "$0" && head -c 4096 /dev/zero > "$0/filler"',
    "read-only": 'mount -t tmpfs -o ro none "$0"',
}


def files(node):
    """Those that the agent has written."""
    folders = (STATE, "/run/nodegrace", "/run/systemd/logind.conf.d")
    return [file for f in folders for file in node.scratch(f).rglob("*") if file.is_file()]


async def saved(node, text):
    file = node.scratch(f"{STATE}/pods.json")
    await until(f"{text} in the saved list", lambda: file.exists() and text in file.read_text())


def mounting(node, fault, path):
    """A wrapper that gives the agent a mount namespace of its own, with a bad folder in it."""
    node.scratch(path).mkdir(parents=True, exist_ok=True)
    return ("unshare", "--mount", "sh", "-c", f'{MOUNTS[fault]} && exec "$@"', node.scratch(path))


@pytest.mark.parametrize(("fault", "reason"), [("full", "No space"), ("read-only", "Read-only")])
async def test_a_state_folder_that_cannot_be_written_costs_one_warning(node, fault, reason):
    containers = await node.run_all(pods.mixed())
    await node.protect(mounting(node, fault, STATE))
    await node.shut_down()
    assert_drained_in_order(node, containers)
    [warning] = node.journal.warnings()
    assert reason in warning
    await node.power_cycle()
    await node.agent.start()
    await node.returned()


@pytest.mark.extended
async def test_a_run_folder_that_cannot_be_written_costs_only_the_resuming(node):
    containers = await node.run_all(pods.mixed())
    await node.protect(mounting(node, "full", "/run/nodegrace"))
    await node.shut_down()
    assert_drained_in_order(node, containers)
    await node.journal.awaits("degraded", "A crash would repeat this drain")


@pytest.mark.parametrize(
    "content",
    [
        pytest.param('{"version": 1, "pods": [{"na', id="cut short"),
        pytest.param('{"version": 1, "pods": [7], "layout": 7, "drain": 7, "head": 7}', id="shape"),
        pytest.param('{"version": 2}', id="later format"),
    ],
)
async def test_corrupt_state_files_are_named_and_replaced(node, content):
    for name in ("pods.json", "kubelet.json", "reports/000001.json"):
        node.scratch.write(f"{STATE}/{name}", content)
    node.scratch.write("/run/nodegrace/drain.jsonl", content)
    containers = await node.run_all(pods.mixed())
    await node.protect()
    await node.journal.awaits("degraded", "pods.json")
    await saved(node, containers[0].uid)
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert len(await node.report()) == len(containers)


async def test_a_stuck_journal_holds_nothing_up_and_gets_the_story_later(node):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    node.journal.stick()
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert node.journal.said("drain-started") == []
    node.journal.unstick()
    await node.journal.awaits("lock-released")
    assert len(node.journal.said("pod-exited")) == len(containers)


async def test_an_idle_agent_writes_only_when_the_plan_would_change(node):
    def stamps():
        return {file: file.stat().st_mtime_ns for file in files(node)}

    async def change(**metadata):
        await node.cluster.request("PATCH", f"{node.cluster.pods_path}/web", {"metadata": metadata})

    await node.run(pods.replica("web"))
    await node.protect()
    await saved(node, "web")
    metrics = node.scratch("/run/nodegrace/nodegrace.prom")
    settled = "\nnodegrace_available_seconds 135", "\nnodegrace_protected 1"
    await until("the metrics", lambda: all(each in metrics.read_text() for each in settled))
    await node.publishes(state="protected")
    await until("the audit log", lambda: node.cluster.requests("publish"))
    before, asked = stamps(), len(node.cluster.requests())

    listings = node.runtime.listings
    await change(labels={"release": "blue"}, annotations={"note": "changed"})
    await node.cluster.set_phase("web", "Pending")
    # The agent lists the containers when it decides whether to save.
    await until("the agent to take that in", lambda: node.runtime.listings > listings)
    assert (await node.agent.command("status")).status == 0
    assert stamps() == before
    assert node.cluster.requests()[asked:] in ([], node.cluster.requests("watch"))

    await change(annotations={"nodegrace.io/role": "storage"})
    await saved(node, "storage")


async def test_no_secret_reaches_the_disk_or_the_journal(node):
    node.configure(logging={"verbosity": 4})
    container = {"env": [{"name": "PASSWORD", "value": SECRET}], "args": [SECRET]}
    container |= pods.pre_stop(exec={"command": ["login", SECRET]})
    metadata = {"annotations": {"last-applied": SECRET}, "labels": {"token": SECRET}}
    bare = await node.run(pods.bare("bare", container=container, metadata=metadata))
    await node.protect()
    await saved(node, bare.uid)
    await node.shut_down()
    assert bare.executed == [["login", SECRET]]
    written = "".join(file.read_text() for file in files(node)) + str(node.journal.entries)
    assert SECRET not in written
    assert "PRIVATE KEY" not in written
    assert node.scratch(f"{STATE}/pods.json").stat().st_mode & 0o077 == 0
