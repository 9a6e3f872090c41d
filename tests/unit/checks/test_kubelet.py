import json

import pytest

from agent.host.kubelet.command_line import KubeletUnit
from tests.unit.checks.hosts import CONFIG, HEAD

YAML_HEAD = "".join(f"{key}: {value}\n" for key, value in HEAD.items())
STATIC_CPU = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
STATIC_MEMORY = {"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0}]}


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
    ("text", "status", "says"),
    [
        (YAML_HEAD + "noSuchKey: 1\n", "ok", "the kubelet 1.34 reads"),
        (YAML_HEAD + "featureGates:\nfailSwapOn:\n", "ok", CONFIG),
        (YAML_HEAD + "a: 1\na: 2\n", "skip", "a is given twice"),
        ("", "fail", "is not a KubeletConfiguration"),
        ("[1]", "fail", "is not a KubeletConfiguration"),
        ("kind: KubeletConfiguration\n", "fail", "is not a KubeletConfiguration"),
        (YAML_HEAD + "a: [\n", "fail", "not valid YAML"),
        (YAML_HEAD + "failSwapOn: 'false'\n", "fail", "failSwapOn is 'false'"),
        (YAML_HEAD + "cpuCFSQuotaPeriod: 100\n", "fail", "cpuCFSQuotaPeriod is 100"),
        (YAML_HEAD + "featureGates: [A]\n", "fail", "featureGates is ['A']"),
        (YAML_HEAD + "featureGates: {A: 1}\n", "fail", "featureGates.A is 1"),
    ],
)
def test_the_file_must_load(host, text, status, says):
    host.write(CONFIG, text)
    verdict = host.verdict("kubelet-config")
    assert verdict.status == status
    assert says in verdict.message


@pytest.mark.parametrize(
    "flag",
    ["--config=/absent", "--config-dir=/absent", "--fail-swap-on=no", "--feature-gates=NodeSwap"],
)
def test_a_flag_that_the_kubelet_refuses_fails_once_and_the_rest_is_skipped(host, flag):
    host.flags += [flag]
    assert host.verdict("kubelet-config").status == "fail"
    assert host.verdict("topology").status == "skip"


def test_drop_ins_override_the_file_in_order_and_flags_override_them(host):
    def policy():
        return host.verdict("topology").message.split(",")[0].split()[-1]

    host.configure(topologyManagerPolicy="best-effort")
    host.flags += ["--config-dir", "/conf.d"]
    host.configure("/conf.d/99-ignored.yaml", topologyManagerPolicy="bad")
    assert policy() == "best-effort"
    host.configure("/conf.d/20-deep/a.conf", topologyManagerPolicy="restricted")
    host.configure("/conf.d/10-early.conf", topologyManagerPolicy="bad")
    assert policy() == "restricted"
    host.configure("/conf.d/30-reset.conf", topologyManagerPolicy=None)
    assert policy() == "none"
    host.flags += ["--topology_manager_policy", "single-numa-node"]
    assert policy() == "single-numa-node"


@pytest.mark.parametrize(
    "settings", [{"topologyManagerPolicy": "None"}, {"topologyManagerScope": "node"}]
)
def test_an_unknown_topology_setting_is_traced_to_its_file(host, settings):
    host.flags += ["--config-dir=/conf.d"]
    file = host.configure("/conf.d/numa.conf", **settings)
    verdict = host.verdict("topology")
    assert verdict.status == "fail"
    assert str(file) in verdict.fix[0]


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
        ("memory", {}, "None", "ok"),
        ("memory", STATIC_MEMORY, "None", "fail"),
        ("memory", STATIC_MEMORY, "Static", "ok"),
        ("memory", {"memoryManagerPolicy": "Static"}, None, "fail"),
        ("memory", {"memoryManagerPolicy": "none"}, None, "fail"),
    ],
)
def test_a_policy_must_be_usable_and_match_its_checkpoint(host, name, settings, saved, status):
    host.configure(**settings)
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


@pytest.mark.parametrize(
    ("period", "status"),
    [
        *((period, "ok") for period in (None, "1ms", "1000us", "1s")),
        *((period, "fail") for period in ("999us", "1001ms", "0s", "-5ms", "100", "48h")),
    ],
)
def test_the_cfs_period_is_from_1ms_to_1s(host, period, status):
    host.configure(cpuCFSQuotaPeriod=period)
    assert host.verdict("cfs-period").status == status
