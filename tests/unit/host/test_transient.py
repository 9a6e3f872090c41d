"""A program that runs as a unit of its own."""

import pytest

from agent.core.errors import HostError
from agent.host.systemd.transient import run_as_unit
from tests.unit.checks.hosts import Host


async def test_its_output_comes_back_and_no_file_stays(tmp_path):
    (host := Host(tmp_path)).stand_in_for_systemd_run()
    done = await run_as_unit(host.paths, ["sh", "-c", "echo out; echo err >&2; exit 3"], 5, {})
    assert (done.status, done.stdout, done.stderr) == (3, b"out\n", b"err\n")
    assert list(host.paths.run.iterdir()) == []


async def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (host := Host(tmp_path)).write("/run", "")
    with pytest.raises(HostError, match=r"cannot keep its output in .*/run/nodegrace"):
        await run_as_unit(host.paths, ["true"], 5, {})
