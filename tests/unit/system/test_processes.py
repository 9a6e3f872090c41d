import signal
import subprocess

import pytest

from agent.core.errors import HostError
from agent.system.processes import run_command, signal_members


def test_a_process_whose_id_has_left_the_list_is_not_signalled():
    member, stranger = (subprocess.Popen(["sleep", "600"]) for _ in range(2))
    # The second ID was a member's when the list was first read, and has since passed on.
    readings = iter([[member.pid, stranger.pid], [member.pid]])
    signal_members(lambda: next(readings), signal.SIGKILL)
    stranger.terminate()
    assert [-member.wait(60), -stranger.wait(60)] == [signal.SIGKILL, signal.SIGTERM]


async def test_a_childs_status_and_output_come_back():
    done = await run_command(["sh", "-c", "echo out; echo err >&2; exit 3"], 60)
    assert (done.status, done.stdout, done.stderr) == (3, b"out\n", b"err\n")


@pytest.mark.parametrize(
    ("argv", "reason"), [(["sleep", "600"], "did not end within"), (["no-such"], "cannot run")]
)
async def test_a_child_that_hangs_or_cannot_start_is_an_error(argv, reason):
    with pytest.raises(HostError, match=reason):
        await run_command(argv, 0.05)
