"""Will the next boot give the kubelet the sysctls, modules and controllers that it needs?"""

from agent.checks.facts import Facts
from agent.checks.kubelet import NO_START, run_before_kubelet
from agent.checks.verdict import Verdict, fail, known, listed, ok, skip, warn
from agent.host.files import read_text
from agent.host.kubelet.command_line import KubeletUnit
from agent.host.next_boot import is_loaded, loads_at_boot, sysctl_now, sysctls_at_boot
from agent.host.systemd.cgroups import cgroup_version

# Each sysctl has the value that the kubelet requires, and then the kernel's default.
_KERNEL = {
    "vm.overcommit_memory": ("1", "0"),
    "vm.panic_on_oom": ("0", "0"),
    "kernel.panic": ("10", "0"),
    "kernel.panic_on_oops": ("1", "0"),
    "kernel.keys.root_maxkeys": ("1000000", "1000000"),
    "kernel.keys.root_maxbytes": ("25000000", "25000000"),
}
_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
_FORWARDING = "net.ipv4.ip_forward"
# A CNI configuration with one of these words is of a plugin that turns forwarding on itself.
_FORWARDERS = ("isGateway", "isDefaultGateway", '"ptp"', "calico", "cilium", "flannel")
_SYSCTL_FILE = "/etc/sysctl.d/90-kubelet.conf"


def kernel_defaults(facts: Facts) -> Verdict:
    if not known(facts.config).values.get("protectKernelDefaults"):
        return ok("protectKernelDefaults is off, so the kubelet sets its own sysctls")
    if "sysctl" in run_before_kubelet(facts):
        return skip("the kubelet's unit sets sysctls itself")
    at_boot = sysctls_at_boot(facts.paths)
    if wrong := [
        name for name, (want, usual) in _KERNEL.items() if at_boot.get(name, usual) != want
    ]:
        return fail(
            f"{NO_START}: protectKernelDefaults is on, and no boot sets {listed(wrong)}",
            *(f"echo '{name} = {_KERNEL[name][0]}' >>{_SYSCTL_FILE}" for name in wrong),
            "sysctl --system",
        )
    if wrong := [
        n for n, (want, _) in _KERNEL.items() if sysctl_now(facts.paths, n) not in (want, None)
    ]:
        return fail(f"{NO_START} before a boot: it objects to {listed(wrong)}", "sysctl --system")
    return ok("protectKernelDefaults is on, and each boot sets the sysctls that it wants")


def forwarding(facts: Facts) -> Verdict:
    known(facts.program)
    paths, plugins, before = facts.paths, _cni_configuration(facts), run_before_kubelet(facts)
    lost_at_boot = {}
    bridges_by_hand = is_loaded(paths, "br_netfilter") and not loads_at_boot(paths, "br_netfilter")
    if bridges_by_hand and "br_netfilter" not in before:
        lost_at_boot["br_netfilter"] = "echo br_netfilter >/etc/modules-load.d/kubelet.conf"
    by_hand = sysctl_now(paths, _FORWARDING) == "1" != sysctls_at_boot(paths).get(_FORWARDING)
    if by_hand and "ip_forward" not in before and not any(word in plugins for word in _FORWARDERS):
        lost_at_boot[_FORWARDING] = f"echo '{_FORWARDING} = 1' >>{_SYSCTL_FILE}"
    if not lost_at_boot:
        return ok("the boot or the CNI plugin turns on what the pods' network uses now")
    message = f"no boot turns on {listed(lost_at_boot)}, so the pods' network may not come back"
    # Flannel refuses to start without the module. Other CNI plugins may load it themselves.
    certain = "br_netfilter" in lost_at_boot and "flannel" in plugins
    return (fail if certain else warn)(message, *lost_at_boot.values())


def controllers(facts: Facts) -> Verdict:
    if not (isinstance(facts.unit, KubeletUnit) and facts.unit.name.startswith("k3s")):
        known(facts.program)
    if cgroup_version(facts.paths) == 2:
        present = (read_text(facts.paths.cgroups / "cgroup.controllers") or "").split()
    elif table := read_text(facts.paths.proc / "cgroups"):
        present = [line.split()[0] for line in table.splitlines() if line.endswith("1")]
    else:
        return skip("the kernel does not list its cgroup controllers")
    if missing := [name for name in _CONTROLLERS if name not in present]:
        return fail(
            f"{NO_START}: the kernel has no cgroup controller for {listed(missing)}",
            "On the kernel command line, remove any cgroup_disable= and add "
            + " ".join(f"cgroup_enable={name}" for name in missing),
        )
    return ok(f"the kernel has the controllers {listed(_CONTROLLERS)}")


def _cni_configuration(facts: Facts) -> str:
    return "".join(read_text(file) or "" for file in facts.paths("/etc/cni/net.d").glob("*.conf*"))
