import json
from unittest import mock

import pytest

from agent.core.errors import HostError, NeedsRootError
from agent.host.kubelet.command_line import KubeletUnit
from agent.host.kubelet.verdict import complaint_of
from tests.unit.checks.hosts import CONFIG, HEAD

YAML_HEAD = "".join(f"{key}: {value}\n" for key, value in HEAD.items())
STATIC_CPU = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
RESERVATION = {"numaNode": 0, "limits": {"memory": "100Mi"}}
STATIC_MEMORY = {"memoryManagerPolicy": "Static", "reservedMemory": [RESERVATION]}


@pytest.mark.parametrize(
    ("state", "stale", "status"),
    [
        ("enabled", False, "ok"),
        ("enabled", True, "warn"),
        ("disabled", False, "warn"),
        ("masked", False, "fail"),
    ],
)
def test_the_unit_must_be_one_that_a_boot_starts(host, state, stale, status):
    unit = KubeletUnit("kubelet.service", (), state, stale)
    assert host.verdict("kubelet-unit", unit=unit).status == status


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "is not a KubeletConfiguration"),
        ("[1]", "is not a KubeletConfiguration"),
        ("kind: KubeletConfiguration\n", "is not a KubeletConfiguration"),
        (YAML_HEAD + "a: [\n", "not valid YAML"),
    ],
)
def test_a_file_that_cannot_load_fails_even_if_the_kubelet_cannot_be_asked(host, text, says):
    host.write(CONFIG, text)
    verdict = host.verdict("kubelet-config")
    assert (verdict.status, says in verdict.message) == ("fail", True)


@pytest.mark.parametrize("name", ["kubelet-config", "cfs-period", "topology", "feature-gates"])
def test_nothing_is_called_ok_unless_the_kubelet_has_said_so(host, name):
    assert host.verdict(name, complaint=HostError("it is built into k3s")).status == "skip"
    assert host.verdict(name, complaint=None).status == "ok"


def test_drop_ins_override_the_file_in_order_and_flags_override_them(host):
    def origin():
        return host.verdict("topology", complaint="bad topologyManagerPolicy").fix[0]

    host.configure(topologyManagerPolicy="a", cpuManagerPolicy="static")
    host.flags += ["--config-dir", "/conf.d"]
    host.configure("/conf.d/99-ignored.yaml", topologyManagerPolicy="b")
    assert CONFIG in origin()
    host.configure("/conf.d/20-deep/a.conf", topologyManagerPolicy="c")
    host.configure("/conf.d/10-early.conf", topologyManagerPolicy="d")
    assert "20-deep" in origin()
    host.flags += ["--cpu_manager_policy", "none"]
    assert host.verdict("cpu-manager").status == "ok"


async def ask(host, says, uid=0):
    """The program stands for systemd-run, and writes down its arguments."""
    host.write("/said", says)
    script = f'#!/bin/sh\necho "$@" >{host.paths("/asked")}; cat {host.paths("/said")} >&2; exit 1'
    host.write("/usr/bin/systemd-run", script).chmod(0o755)
    with mock.patch("os.geteuid", return_value=uid):
        return await complaint_of(host.paths, ["kubelet", "--name=$A"], {"PROXY": "secret"})


FAILED = (
    'I0102 03:04:05.6 7 a.go:1] "Hello"\nE0102 03:04:05.6       7 run.go:72] "command failed" err='
)


@pytest.mark.parametrize(
    ("says", "complaint"),
    [
        (FAILED + '"cannot exit on lock file contention: no lock file"\n', None),
        (FAILED + '"unknown flag: --old"\n', "unknown flag: --old"),
        (FAILED + '<\n\tit is\n\t"wrong" here\n >\n', 'it is "wrong" here'),
        (FAILED + '"bad \\"x\\", path: &TypeMeta{Kind:,}"\n', 'bad "x"'),
        (
            "panic: unrecognized feature gate: A\n\ngoroutine 1:\nmain()",
            "unrecognized feature gate: A",
        ),
    ],
)
async def test_the_kubelets_last_error_is_its_complaint(host, says, complaint):
    assert await ask(host, says) == complaint
    asked = host.paths("/asked").read_text()
    assert "-- kubelet --name=$$A --exit-on-lock-contention" in asked
    assert ("--setenv=PROXY " in asked, "secret" in asked) == (True, False)


async def test_only_root_can_ask_the_kubelet(host):
    with pytest.raises(NeedsRootError):
        await ask(host, "", uid=1000)
    assert not host.paths("/asked").exists()


async def test_a_failure_of_the_sandbox_is_no_verdict(host):
    with pytest.raises(HostError, match="could not be asked: Failed to connect"):
        await ask(host, "Failed to connect to bus")


@pytest.mark.parametrize(
    ("name", "settings", "saved", "status"),
    [
        ("cpu", {}, "none", "ok"),
        ("cpu", {}, "static", "fail"),
        ("cpu", STATIC_CPU, "none", "fail"),
        ("cpu", STATIC_CPU, "static", "ok"),
        ("cpu", STATIC_CPU, None, "ok"),
        ("cpu", {"cpuManagerPolicy": "static"}, None, "fail"),
        ("cpu", {"cpuManagerPolicy": "static", "kubeReserved": {"cpu": "1"}}, None, "ok"),
        ("cpu", {"cpuManagerPolicy": "Static"}, None, "fail"),
        ("cpu", {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}, None, "fail"),
        ("memory", {}, "None", "ok"),
        ("memory", STATIC_MEMORY, "None", "fail"),
        ("memory", STATIC_MEMORY, "Static", "ok"),
        ("memory", {"memoryManagerPolicy": "Static"}, None, "fail"),
        ("memory", {"memoryManagerPolicy": "none"}, None, "fail"),
    ],
)
def test_a_policy_must_be_usable_and_match_its_checkpoint(host, name, settings, saved, status):
    host.configure(**settings)
    host.write("/sys/devices/system/node/node0/meminfo", "Node 0 MemTotal: 4194304 kB\n")
    if saved:
        host.write(f"/var/lib/kubelet/{name}_manager_state", json.dumps({"policyName": saved}))
    assert host.verdict(f"{name}-manager").status == status


def test_the_checkpoint_is_under_the_root_folder_that_the_flags_give(host):
    host.flags += ["--root-dir=/data", "--cpu-manager-policy=static", "--system-reserved=cpu=1"]
    file = host.write("/data/cpu_manager_state", '{"policyName": "none"}')
    assert host.verdict("cpu-manager").fix[0].endswith(f"rm {file}")


@pytest.mark.parametrize(("text", "status"), [("", "fail"), ("[]", "fail"), ("{}", "skip")])
def test_an_unreadable_checkpoint(host, text, status):
    host.write("/var/lib/kubelet/cpu_manager_state", text)
    assert host.verdict("cpu-manager").status == status
