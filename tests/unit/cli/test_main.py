import os
import subprocess
import sys

import pytest

from agent import __version__
from tests.unit.cli.command import EXAMPLE

COMMANDS = ["run", "plan", "check", "status", "report", "drain", "resume"]
PROGRAM = [sys.executable, "-c", "import sys, agent.cli.main as m; sys.exit(m.main())"]


def test_the_version(nodegrace):
    assert nodegrace("--version").out == f"nodegrace {__version__}\n"


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_help_fits_80_columns_and_gives_the_exit_codes(nodegrace, command):
    done = nodegrace(command, "--help")
    assert done.status == 0
    assert "--config FILE" in done.out
    assert "Exit status" in done.out
    assert max(map(len, done.out.splitlines())) <= 80


@pytest.mark.parametrize(
    "arguments", [[], ["plam"], ["plan", "-o", "xml"], ["report", "--list", "--back", "1"]]
)
def test_bad_usage_exits_2(nodegrace, arguments):
    done = nodegrace(*arguments)
    assert (done.status, done.out, done.err[:6]) == (2, "", "usage:")


def test_a_command_that_needs_the_agent_exits_69_without_it(nodegrace):
    done = nodegrace("status")
    assert (done.status, done.out) == (69, "")
    assert "systemctl start nodegrace" in done.err


def test_an_error_is_one_line_whatever_it_quotes(nodegrace):
    done = nodegrace("plan", "--pods", "no\nsuch\x1b[2J")
    assert done.err == "nodegrace: no\\nsuch\\x1b[2J: No such file or directory\n"


@pytest.mark.parametrize("form", ["table", "json"])
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_reader_that_has_gone_causes_no_complaint(nodegrace, monkeypatch, form, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        command = [*PROGRAM, "plan", "--pods", EXAMPLE, "-o", form]
        done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_name_that_the_locale_lacks_is_escaped(nodegrace, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    dump = "metadata: {name: café}".encode()
    assert b"default/caf\\xe9" in subprocess.check_output(
        [*PROGRAM, "plan", "--pods=-"], input=dump
    )
