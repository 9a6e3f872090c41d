"""What stops a node from returning, and what the kubelet's own validation does not see."""

import time

import pytest

from agent.host.kubelet.command_line import KubeletUnit
from agent.kube.credentials import Credentials

WANTED = "vm.overcommit_memory = 1\nkernel/panic=10\n-kernel.panic_on_oops = 1\n"


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({}, "fail"),
        ({"/run/sysctl.d/a.conf": WANTED}, "fail"),
        ({"/etc/sysctl.d/a.conf": WANTED}, "ok"),
        ({"/usr/lib/sysctl.d/a.conf": WANTED, "/etc/sysctl.d/a.conf": ""}, "fail"),
        ({"/etc/sysctl.d/a.conf": WANTED, "/usr/lib/sysctl.d/b.conf": "kernel.panic=5"}, "fail"),
        ({"/proc/cmdline": "panic=10 oops=panic sysctl.vm.overcommit_memory=1"}, "ok"),
    ],
)
def test_protected_kernel_defaults_must_be_set_at_each_boot(host, files, status):
    host.configure(protectKernelDefaults=True)
    for path, text in {"/proc/sys/kernel/panic": "10\n", **files}.items():
        host.write(path, text)
    assert host.verdict("kernel-defaults").status == status


@pytest.mark.parametrize(
    ("files", "status"),
    [
        ({"/proc/sys/net/ipv4/ip_forward": "1"}, "warn"),
        ({"/proc/sys/net/ipv4/ip_forward": "1", "/etc/cni/net.d/a.conflist": "calico"}, "ok"),
        (
            {"/proc/sys/net/ipv4/ip_forward": "1", "/etc/sysctl.d/a.conf": "net.ipv4.ip_forward=1"},
            "ok",
        ),
        ({"/proc/modules": "br_netfilter 1"}, "warn"),
        ({"/proc/modules": "br_netfilter 1", "/etc/cni/net.d/a.conflist": "flannel"}, "fail"),
        ({"/proc/modules": "br_netfilter 1", "/etc/modules-load.d/a.conf": "br_netfilter\n"}, "ok"),
    ],
)
def test_what_the_pods_network_needs_must_not_be_set_by_hand(host, files, status):
    for path, text in files.items():
        host.write(path, text)
    assert host.verdict("pod-network").status == status


def test_a_kernel_without_the_memory_controller(host):
    host.write("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io pids\n")
    assert "cgroup_enable=memory" in host.verdict("cgroup-controllers").fix[0]
    host.write("/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io memory pids\n")
    assert host.verdict("cgroup-controllers").status == "ok"


def test_an_enabled_swap_unit_counts_until_it_is_masked(host):
    host.write("/etc/systemd/system/multi-user.target.wants/var-swap.swap", "")
    assert "var-swap.swap" in host.verdict("swap").message
    host.paths("/etc/systemd/system/var-swap.swap").symlink_to("/dev/null")
    assert host.verdict("swap").status == "ok"


@pytest.mark.parametrize(
    ("text", "status"), [("", "fail"), ("\0\0", "fail"), ('{"data":""}', "ok")]
)
def test_a_corrupt_checkpoint(host, text, status):
    host.write("/var/lib/kubelet/allocated_pods_state", text)
    assert host.verdict("checkpoints").status == status


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"resolvConf": "/run/systemd/resolve/resolv.conf"}, "fail"),
        ({"resolvConf": "/proc/mounts"}, "ok"),
        ({"resolvConf": ""}, "ok"),
        ({"evictionHard": {"memory.free": "1Gi"}}, "fail"),
        ({"evictionHard": {"memory.available": "1Gi"}}, "ok"),
        ({"evictionSoft": {"memory.available": "1Gi"}}, "fail"),
    ],
)
def test_the_settings_that_the_kubelet_reads_late(host, settings, status):
    host.configure(**settings)
    assert host.verdict("late-settings").status == status


@pytest.mark.parametrize(("lasts", "status"), [(-60, "fail"), (3600, "ok")])
def test_an_expired_certificate_gets_the_steps_to_replace_it(host, lasts, status):
    credentials = Credentials(certificate_ends=time.time() + lasts)
    verdict = host.verdict("client-certificate", credentials=credentials)
    assert (verdict.status, "kubeadm kubeconfig" in str(verdict.fix)) == (status, lasts < 0)


@pytest.mark.parametrize(
    ("file", "says"),
    [
        ("/etc/kubernetes/kubelet/config.json", '"shutdownGracePeriod": "0s"'),
        ("/etc/kubernetes/kubelet-config.yaml", "kubelet_shutdown_grace_period_critical_pods: 0s"),
        ("/var/lib/kubelet/config.yaml", "kubelet-config ConfigMap"),
    ],
    ids=["EKS", "Kubespray", "kubeadm"],
)
def test_the_hand_over_names_the_change_that_the_distribution_will_not_undo(host, file, says):
    host.flags = [f"--config={file}"]
    host.configure(file, shutdownGracePeriod="60s", shutdownGracePeriodCriticalPods="20s")
    fix = "\n".join(host.verdict("kubelet-lock", holders=["kubelet"]).fix)
    assert says in fix
    assert f"shutdownGracePeriodCriticalPods from {host.paths(file)}" in fix


def test_on_eks_the_kubelets_unit_is_disabled_on_purpose(host):
    host.write("/usr/bin/nodeadm", "")
    unit = KubeletUnit("kubelet.service", (), "disabled", stale=False)
    assert host.verdict("kubelet-unit", unit=unit).status == "ok"
