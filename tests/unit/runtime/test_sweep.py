import contextlib
import signal
import subprocess
from pathlib import Path

import pytest

from agent.core.pods import Pod
from agent.runtime.containers import Containers
from agent.runtime.cri import Listing

SANDBOX, CONTAINER = "a" * 64, "b" * 64


@pytest.fixture
def spawn(tmp_path):
    """Starts a process, and lists it in a cgroup of a pod."""
    children = []

    def spawn(uid, name):
        children.append(child := subprocess.Popen(["sleep", "600"]))
        folder = tmp_path / f"kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{name}.scope"
        folder.mkdir(parents=True)
        (folder / "cgroup.procs").write_text(f"{child.pid}\n")
        return child

    (tmp_path / "cgroup.controllers").touch()
    yield spawn
    for child in children:
        child.kill()
        child.wait()


async def test_a_containers_leftover_is_killed_and_sandboxes_and_other_pods_are_not(
    tmp_path, spawn, monkeypatch
):
    async def listing():
        return Listing([], {SANDBOX}, {})

    processes = [spawn("1", CONTAINER), spawn("1", SANDBOX), spawn("2", CONTAINER)]
    containers = Containers(None, tmp_path, tmp_path / "proc")
    monkeypatch.setattr(containers.cri, "list_running", listing)
    await containers.refresh()
    containers.kill_leftovers(["1"])
    for process in processes:
        process.terminate()
    endings = [-process.wait(60) for process in processes]
    assert endings == [signal.SIGKILL, signal.SIGTERM, signal.SIGTERM]


async def test_a_sandbox_that_is_listed_late_is_no_container(tmp_path, spawn, monkeypatch):
    sandboxes, pod = set(), Pod("shop", "web", "1")

    async def listing():
        return Listing([], set(sandboxes), {})

    spawn("1", SANDBOX)
    with contextlib.closing(Containers(None, tmp_path, Path("/proc"))) as containers:
        monkeypatch.setattr(containers.cri, "list_running", listing)
        assert [each.id for each in await containers.running(pod)] == [SANDBOX]
        sandboxes.add(SANDBOX)
        await containers.refresh()
        assert await containers.running(pod) == []
