import json
import os
import re
import sys

import pytest

from agent.checks.questions import COMING_BACK
from agent.cli.main import main
from tests.rig.host import PROJECT
from tests.unit.checks import boots
from tests.unit.checks.hosts import HYBRID, ROOT, SPACE_IN_OPTIONS, V1, V2, Host


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command on a host that has nothing, with a mount table if one is given."""
    monkeypatch.setenv("NODEGRACE_ROOT", str(tmp_path))

    def run(*arguments, mounts=None):
        if mounts is not None:
            (tmp_path / "table").write_bytes(mounts.encode(errors="surrogateescape"))
            arguments += ("--mounts", str(tmp_path / "table"))
        status = main(["check", *arguments])
        return status, *capsys.readouterr()

    return run


def findings(check, *flags, **options):
    status, output, _ = check("-o", "json", *flags, **options)
    return status, {finding["id"]: finding for finding in json.loads(output)["checks"]}


def test_on_a_host_with_nothing_every_check_is_skipped_with_a_reason(check):
    status, found = findings(check)
    assert status == 0
    for finding in found.values():
        assert list(finding) == ["id", "status", "message", "fix"]
        assert finding["status"] == "skip"
        assert finding["message"]


def test_a_space_in_a_mounts_options_leaves_v2_and_will_stop_the_kubelet(check):
    status, found = findings(check, mounts=ROOT + SPACE_IN_OPTIONS + V2)
    assert (found["cgroup"]["status"], found["cgroup"]["message"]) == ("ok", "cgroup v2")
    assert (status, found["mount-table"]["status"]) == (1, "fail")
    assert re.match(r"line 2 .* will stop the kubelet", found["mount-table"]["message"])


def test_a_hybrid_table_is_v1_and_is_explained(check):
    status, found = findings(check, mounts=ROOT + HYBRID)
    assert (status, found["cgroup"]["status"], found["mount-table"]["status"]) == (0, "warn", "ok")
    assert found["cgroup"]["message"].startswith("cgroup v1 (hybrid")
    assert "systemd.unified_cgroup_hierarchy=1" in found["cgroup"]["fix"]


def test_an_upgraded_kubelet_turns_the_warning_into_a_failure(check, tmp_path):
    host = Host(tmp_path)
    host.write("/proc/mounts", V1)
    assert check()[0] == 0
    host.install(35)
    status, found = findings(check)
    assert status == 1
    assert [name for name, each in found.items() if each["status"] == "fail"] == ["cgroup"]


def test_the_table_has_both_questions_each_finding_on_a_line_and_the_fixes(check):
    _, output, _ = check(mounts=ROOT + SPACE_IN_OPTIONS + V2)
    assert re.search(r"(?s)^Is this node protected\?\n.*\nWill the kubelet come back", output)
    assert re.search(r"(?m)^fail +mount-table +line 2 .* from starting$", output)
    assert "To fix mount-table:\n  umount '/mnt/my data'\n" in output
    assert re.search(r"\n1 fail, 0 warn, 1 ok, \d+ skip\n$", output)


def test_colour_is_for_a_terminal_only(check, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b" not in check(mounts=V2)[1]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "\x1b[32mok" in check(mounts=V2)[1]


def test_a_mount_point_stays_text(check):
    _, output, _ = check(mounts="a /[red]\x1b[2J\\012ok\udcff tmpfs a b 0 0\n")
    assert output.count("/[red]\\x1b[2J\\nok\ufffd") == 2
    assert "\x1b" not in output


@pytest.mark.parametrize("text", ["", "hello\n", "\0\udcff", "proc on /proc type proc (rw)\n"])
def test_a_file_that_is_no_mount_table_is_bad_input(check, text):
    status, output, errors = check(mounts=text)
    assert (status, output) == (65, "")
    assert "is not a mount table" in errors


@pytest.mark.parametrize(("name", "says"), [("absent", "No such file"), ("", "Is a directory")])
def test_a_table_that_cannot_be_read_is_bad_input(check, tmp_path, name, says):
    status, _, errors = check("--mounts", str(tmp_path / name))
    assert status == 65
    assert says in errors


def test_a_planned_reboot_is_refused_if_the_host_would_not_boot(
    check, tmp_path, monkeypatch, capsys
):
    host = boots.patched(Host(tmp_path))
    assert check()[0] == 0
    boots.put(host, f"/boot/initrd.img-{boots.NEW}", boots.INITRAMFS[:1000])
    assert findings(check)[1]["initramfs"]["status"] == "fail"
    status, output, _ = check("--before-reboot")  # the agent asks this for a reboot by kubectl
    assert (status, "the host will not boot" in output) == (1, True)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert main(["reboot", "--dry-run"]) == 1
    assert "the node would not come back: the host will not boot" in capsys.readouterr().err


def test_the_manual_has_a_row_for_each_check(check):
    rows = re.findall(r"(?m)^\| `([\w-]+)` \|", (PROJECT / "docs/check.md").read_text())
    assert rows == list(findings(check)[1])


def test_before_a_reboot_it_asks_just_what_can_refuse_one(check):
    status, found = findings(check, "--before-reboot", mounts=ROOT + SPACE_IN_OPTIONS + V2)
    assert (status, found.keys()) == (1, COMING_BACK.keys())
