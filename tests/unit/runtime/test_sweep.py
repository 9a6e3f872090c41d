import signal
import subprocess

import pytest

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
    await containers.prepare()
    containers.kill_leftovers(["1"])
    for process in processes:
        process.terminate()
    endings = [-process.wait(60) for process in processes]
    assert endings == [signal.SIGKILL, signal.SIGTERM, signal.SIGTERM]
