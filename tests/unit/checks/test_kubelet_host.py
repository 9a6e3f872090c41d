"""What the kubelet compares with the host after its own validation."""

import json
import time

import pytest

from agent.core.errors import HostError
from agent.host.kubelet.command_line import KubeletUnit, read_unit
from agent.host.kubelet.runtime_unit import read_runtime_unit
from agent.kube.credentials import Credentials
from tests.unit.checks import boots
from tests.unit.checks.hosts import PROGRAM

ROOT = "/var/lib/kubelet"
GIB, MIB = 2**30, 2**20
NODE = "/sys/devices/system/node/node"
STRICT = {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
ENFORCED = {"enforceNodeAllocatable": ["pods", "kube-reserved"], "cgroupDriver": "systemd"}


@pytest.fixture
def host(host):
    host.write("/sys/devices/system/cpu/online", "0-3\n")
    host.write("/sys/devices/system/cpu/present", "0-4\n")
    host.write("/proc/meminfo", "MemTotal: 4194304 kB\n")
    host.write(f"{NODE}0/meminfo", "Node 0 MemTotal: 4194304 kB\n")
    host.write("/sys/fs/cgroup/cgroup.controllers", "cpu\n")
    return host


def unit(run_before="", pulls_in=()):
    return KubeletUnit("kubelet.service", (), "enabled", False, run_before, pulls_in=pulls_in)


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"kubeReserved": {"cpu": "3500m", "memory": "3Gi", "pid": "1e3"}}, "ok"),
        ({"kubeReserved": {"memory": "3Gi"}, "systemReserved": {"memory": "1.1G"}}, "fail"),
        ({"systemReserved": {"cpu": "500"}}, "fail"),
        ({"systemReserved": {"cpu": "500"}, "reservedSystemCPUs": "0,2-3"}, "ok"),
        ({"systemReserved": {"ephemeral-storage": "1Ei"}}, "fail"),
        ({"kubeReserved": {"memory": "1GB"}}, "fail"),
        ({"kubeReserved": {"memory": "-1"}}, "fail"),
        ({"kubeReserved": {"storage": "1Gi"}}, "fail"),
        ({"reservedSystemCPUs": "3-4"}, "fail"),
        ({"reservedSystemCPUs": "0-99999999999"}, "fail"),
    ],
)
def test_the_host_must_have_what_is_reserved(host, settings, status):
    host.configure(**settings)
    assert host.verdict("reservations").status == status


def test_a_flag_replaces_the_files_reservation_and_its_repeat_adds_to_it(host):
    host.configure(kubeReserved={"memory": "1Ti"})
    host.flags += ["--kube-reserved=cpu=5", "--kube-reserved", "pid=1"]
    assert "more cpu than" in host.verdict("reservations").message


@pytest.mark.parametrize(
    ("cgroup", "its_unit", "status"),
    [
        ("/kube.slice", unit(), "fail"),
        ("/kube", unit(pulls_in=["kube.slice"]), "ok"),
        ("/kube.slice", unit(pulls_in=["kube-agents.slice"]), "ok"),
        ("/kube.slice", unit(pulls_in=["kubelet.slice"]), "fail"),
        ("/kube.slice", unit("/bin/mkdir -p /sys/fs/cgroup/kube.slice"), "ok"),
        ("/kube.slice", unit("/bin/mkdir -p /sys/fs/cgroup/kubepods.slice"), "fail"),
        ("/system.slice", unit(), "ok"),
        ("/system.slice/kubelet.service", unit(), "fail"),  # it means kubelet.service.slice
    ],
)
def test_something_must_make_a_reserved_cgroup(host, cgroup, its_unit, status):
    host.configure(**ENFORCED, kubeReservedCgroup=cgroup)
    assert host.verdict("reserved-cgroups", unit=its_unit).status == status


def test_a_cgroup_counts_only_if_it_is_enforced_and_by_the_drivers_name(host):
    host.configure(kubeReservedCgroup="/absent", cgroupRoot="/")
    assert host.verdict("reserved-cgroups").status == "ok"
    cgroupfs = ENFORCED | {"cgroupDriver": "cgroupfs"}
    host.configure(**cgroupfs, kubeReservedCgroup="/system.slice/kubelet.service")
    assert host.verdict("reserved-cgroups", unit=unit()).status == "ok"
    host.configure(cgroupDriver="systemd", cgroupRoot="/a/b-c")
    assert "/a.slice/a-b_c.slice," in host.verdict("reserved-cgroups").message


def test_a_cgroup_that_was_made_by_hand_may_be_gone_after_the_boot(host):
    host.configure(**ENFORCED, kubeReservedCgroup="/kube.slice")
    host.write("/sys/fs/cgroup/kube.slice/cgroup.events", "populated 0\n")
    assert host.verdict("reserved-cgroups").status == "warn"
    host.write("/etc/systemd/system/multi-user.target.wants/containerd.service", "")
    host.write("/etc/systemd/system/containerd.service.d/a.conf", "[Service]\nSlice=kube.slice\n")
    assert host.verdict("reserved-cgroups").status == "ok"


def test_on_v1_systemd_does_not_make_a_slice_for_every_controller(host):
    host.paths("/sys/fs/cgroup/cgroup.controllers").unlink()
    host.write("/sys/fs/cgroup/memory/system.slice/tasks", "")
    host.write("/sys/fs/cgroup/cpuset/tasks", "")
    host.configure(**ENFORCED, kubeReservedCgroup="/system.slice")
    assert host.verdict("reserved-cgroups", unit=unit()).status == "fail"
    mends = unit("mkdir -p /sys/fs/cgroup/cpuset/system.slice")
    assert host.verdict("reserved-cgroups", unit=mends).status == "ok"


@pytest.mark.parametrize(
    ("shared", "pinned", "settings", "status"),
    [
        ("0-3", "", {}, "ok"),
        ("0-1", "2,3", {}, "ok"),
        ("0-1", "", {}, "fail"),
        ("0-7", "", {}, "fail"),
        ("0-4", "", {}, "warn"),  # one was taken off line, which may not outlast the boot
        ("1-3", "0", {}, "warn"),
        ("0-3", "", STRICT, "fail"),
        ("1-3", "", STRICT, "ok"),
        ("1-3", "", {}, "fail"),
        ("1-3", "", STRICT | {"reservedSystemCPUs": "", "kubeReserved": {"cpu": "100m"}}, "ok"),
        ("one", "", {}, "skip"),
    ],
)
def test_the_cpu_checkpoint_must_have_the_hosts_cpus(host, shared, pinned, settings, status):
    host.configure(**{"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"} | settings)
    state = {"policyName": "static", "defaultCpuSet": shared, "entries": {"pod": {"c": pinned}}}
    host.write(f"{ROOT}/cpu_manager_state", json.dumps(state))
    assert host.verdict("cpu-manager").status == status


def static_memory(host, node=0, size="100Mi", **settings):
    reservation = [{"numaNode": node, "limits": {"memory": size}}]
    host.configure(memoryManagerPolicy="Static", reservedMemory=reservation, **settings)


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({}, "ok"),
        ({"node": 1}, "fail"),
        ({"size": "1Gi", "kubeReserved": {"memory": "1Gi"}}, "fail"),
        ({"size": "1124Mi", "kubeReserved": {"memory": "1Gi"}}, "ok"),
        ({"size": "1Gi", "evictionHard": {"memory.available": "1024Mi"}}, "ok"),
        ({"evictionHard": {"memory.available": "5%"}}, "skip"),
    ],
)
def test_reserved_memory_must_be_on_real_nodes_and_add_up(host, settings, status):
    static_memory(host, **settings)
    assert host.verdict("memory-manager").status == status


def test_reserved_memory_may_come_in_several_flags(host):
    host.write(f"{NODE}1/meminfo", "Node 1 MemTotal: 4194304 kB\n")
    host.flags += ["--memory-manager-policy=Static", "--reserved-memory=0:memory=60Mi"]
    assert host.verdict("memory-manager").status == "fail"
    host.flags += ["--reserved-memory=1:memory=40Mi"]
    assert host.verdict("memory-manager").status == "ok"


def save_memory(host, total=4 * GIB, reserved=100 * MIB, huge=0):
    table = {"memory": {"total": total, "systemReserved": reserved}}
    table["hugepages-2Mi"] = {"total": huge, "systemReserved": 0}
    state = {"policyName": "Static", "machineState": {"0": {"memoryMap": table}}}
    host.write(f"{ROOT}/memory_manager_state", json.dumps(state))


@pytest.mark.parametrize(
    ("saved", "status"),
    [({}, "ok"), ({"total": GIB}, "fail"), ({"reserved": GIB}, "fail"), ({"huge": GIB}, "warn")],
)
def test_the_memory_checkpoint_must_have_the_hosts_memory(host, saved, status):
    static_memory(host)
    save_memory(host, **saved)
    assert host.verdict("memory-manager").status == status


def test_another_kernel_leaves_another_amount_of_memory(host):
    static_memory(boots.patched(host))
    save_memory(host)
    assert host.verdict("memory-manager").status == "warn"


@pytest.mark.parametrize(
    ("commands", "status"),
    [
        (f"/bin/rm -f {ROOT}/memory_manager_state", "ok"),
        (f"/bin/sh -c rm -f {ROOT}/*_state; true", "ok"),
        (f"bash -c rm {ROOT}/{{cpu,memory}}_manager_state", "ok"),
        (f"find {ROOT} -name '*_manager_state' -delete", "ok"),
        ('STATE="$ROOT"/memory_manager_state\nrm -f "$STATE"', "ok"),
        (f"/bin/rm -f {ROOT}/cpu_manager_state", "fail"),
        ("rm -f /var/lib/other/memory_manager_state /tmp/* $WORK/*", "fail"),
        (f"cp {ROOT}/memory_manager_state /root\nrm /tmp/lock", "fail"),
    ],
)
def test_a_checkpoint_that_the_unit_removes_does_not_count(host, commands, status):
    save_memory(host)
    assert host.verdict("memory-manager", unit=unit(commands)).status == status


def test_tmpfiles_may_remove_a_corrupt_checkpoint(host):
    host.write(f"{ROOT}/dra_manager_state", "{")
    assert host.verdict("checkpoints").status == "fail"
    host.write("/etc/tmpfiles.d/kubelet.conf", f"r! {ROOT}/dra_manager_state\n")
    assert host.verdict("checkpoints").status == "ok"


class Systemd:
    def __init__(self, **units):
        self._units = units

    async def call(self, target, member, _signature, name):
        return [name.partition(".")[0]] if member == "LoadUnit" else [self._units[target.path]]


async def test_scripts_and_the_services_that_start_first_are_read_too(host):
    def runs(*argv):
        return [[argv[0], list(argv), False]]

    host.write("/opt/mend", "#!/bin/sh\n# commented\nscripted\n")
    kubelet = {"LoadState": "loaded", "UnitFileState": "enabled", "NeedDaemonReload": False}
    kubelet |= {"ExecStart": runs(PROGRAM), "ExecStartPre": runs("/opt/mend")}
    systemd = Systemd(
        kubelet=kubelet | {"After": ["basic.target", "on.service", "off.service"]},
        on={"ExecStart": runs("enabled"), "WantedBy": ["multi-user.target"]},
        off={"ExecStart": runs("disabled"), "WantedBy": []},
    )
    found = await read_unit(systemd, host.paths, "kubelet.service")
    assert found.run_before.split() == ["/opt/mend", "scripted", "enabled"]


@pytest.mark.parametrize(
    ("state", "wanted_by", "status"),
    [("disabled", ["kubelet.service"], "ok"), ("disabled", [], "warn"), ("masked", [], "fail")],
)
async def test_a_boot_must_start_the_runtime(host, state, wanted_by, status):
    systemd = Systemd(crio={"ActiveState": "active", "UnitFileState": state, "WantedBy": wanted_by})
    found = await read_runtime_unit(systemd, "/var/run/crio/crio.sock")
    assert host.verdict("runtime-unit", runtime_unit=found).status == status
    with pytest.raises(HostError, match="not known"):
        await read_runtime_unit(systemd, "/run/k3s/containerd/containerd.sock")


def test_the_topology_manager_takes_eight_numa_nodes_unless_it_is_told_more(host):
    for node in range(9):
        host.write(f"{NODE}{node}/meminfo", "MemTotal: 1 kB\n")
    assert host.verdict("numa-nodes").status == "ok"
    host.configure(topologyManagerPolicy="best-effort")
    assert host.verdict("numa-nodes").status == "fail"
    host.flags += ["--topology-manager-policy-options=max-allowable-numa-nodes=9"]
    assert host.verdict("numa-nodes").status == "ok"


def test_a_kubeconfig_must_be_there_unless_the_kubelet_can_bootstrap(host):
    host.flags += ["--kubeconfig=/etc/kubelet.conf", "--bootstrap-kubeconfig=/etc/bootstrap.conf"]
    assert host.verdict("kubelet-files").status == "fail"
    host.write("/etc/bootstrap.conf", "")
    assert host.verdict("kubelet-files").status == "ok"
    host.flags += ["--image-credential-provider-bin-dir=/opt/providers"]
    assert host.verdict("kubelet-files").status == "fail"


def name_status(host, stored, running, *, booted_at=0):
    host.write("/proc/stat", f"btime {booted_at}\n")
    host.write("/proc/sys/kernel/hostname", f"{running}\n")
    host.write("/etc/hostname", stored)
    return host.verdict("node-name", credentials=Credentials(node_name="a")).status


@pytest.mark.parametrize(
    ("stored", "running", "status"),
    [
        ("# The name\nA\r\n", "a", "ok"),
        ("a", "b", "ok"),
        ("b", "a", "fail"),
        ("a.example.com", "a.example.com", "fail"),
        ("localhost.localdomain", "a", "ok"),
        ("", "b", "warn"),
    ],
)
def test_the_next_boots_name_must_be_the_certificates(host, stored, running, status):
    assert name_status(host, stored, running) == status


def test_a_flag_or_something_at_boot_may_overrule_the_stored_name(host):
    assert name_status(host, "b", "a", booted_at=int(time.time()) + 60) == "warn"
    host.write("/etc/cloud/cloud.cfg", "preserve_hostname: false\n")
    assert name_status(host, "b", "b") == "warn"
    host.write("/etc/cloud/cloud.cfg.d/99.cfg", "preserve_hostname: true\n")
    assert name_status(host, "b", "b") == "fail"
    host.flags += ["--hostname-override=a"]
    assert name_status(host, "b", "b") == "ok"


@pytest.mark.parametrize(
    ("flag", "status"),
    [
        ("--address=127.0.0.1", "ok"),
        ("--address=192.0.2.77", "fail"),
        ("--node-ip=192.0.2.77", "warn"),
    ],
)
def test_an_address_must_be_the_hosts(host, flag, status):
    host.flags += [flag]
    assert host.verdict("node-address").status == status
