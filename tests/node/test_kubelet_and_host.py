"""The real kubelet objects to the host exactly when `nodegrace check` says that it will."""

import pytest

from tests.node.test_kubelet_verdicts import STATIC_CPU, STATIC_MEMORY
from tests.node.verdicts import ROOT, START, STARTED, WORK, set_up, trial, trials
from tests.rig.network import FIRST

pytestmark = pytest.mark.extended

STATIC = STATIC_CPU | STATIC_MEMORY
ENFORCED = {"enforceNodeAllocatable": ["pods", "kube-reserved"], "kubeReserved": {"cpu": "100m"}}
SECOND_CPU = "echo {} >/sys/devices/system/cpu/cpu1/online\n"
PROVIDER = "--image-credential-provider"
NO_CHECKPOINTS = f"rm {ROOT}/*_manager_state\n"


def checkpoints(machine, manager="*"):
    """Put in place what the static policies wrote on this machine, or on a smaller one."""
    return f"cp {WORK}/{machine}/{manager}_manager_state {ROOT}/"


def reserving(size, node=0):
    return STATIC_MEMORY | {"reservedMemory": [{"numaNode": node, "limits": {"memory": size}}]}


# The check that must fail, the kubelet's words for the same cause, and the set-up.
CAUSES = {
    "a reserved cgroup that nothing makes": (
        "reserved-cgroups",
        "Failed to enforce Kube Reserved Cgroup Limits",
        ENFORCED | {"kubeReservedCgroup": "/absent.slice"},
    ),
    "a cgroup root that nothing makes": ("reserved-cgroups", "absent", {"cgroupRoot": "/absent"}),
    "more memory reserved than there is": (
        "reservations",
        "invalid Node Allocatable configuration",
        {"kubeReserved": {"memory": "3Gi"}, "systemReserved": {"memory": "3Gi"}},
    ),
    "a reservation in GB": ("reservations", "failed to parse", {"kubeReserved": {"memory": "1GB"}}),
    "a reserved CPU that is not there": (
        "reservations",
        "is not a subset of online-cpus",
        {"reservedSystemCPUs": "7"},
    ),
    "a CPU was added": (
        "cpu-manager",
        "doesn't match with CPUs in state",
        STATIC_CPU | {"prepare": checkpoints("smaller", "cpu")},
    ),
    "the reservation of CPUs became strict": (
        "cpu-manager",
        "strictly reserved cpus",
        STATIC_CPU
        | {"cpuManagerPolicyOptions": {"strict-cpu-reservation": "true"}}
        | {"prepare": checkpoints("same", "cpu")},
    ),
    "memory was added": (
        "memory-manager",
        "the expected machine state is different",
        STATIC_MEMORY | {"prepare": checkpoints("smaller", "memory")},
    ),
    "the reserved memory has changed": (
        "memory-manager",
        "the expected machine state is different",
        reserving("200Mi")
        | {"kubeReserved": {"memory": "100Mi"}, "prepare": checkpoints("same", "memory")},
    ),
    "reserved memory that does not add up": (
        "memory-manager",
        "is not equal to the value",
        reserving("200Mi") | {"prepare": NO_CHECKPOINTS},
    ),
    "a NUMA node that is not there": (
        "memory-manager",
        "does not exist on this machine",
        reserving("100Mi", node=1) | {"prepare": NO_CHECKPOINTS},
    ),
    "an address that is not the host's": (
        "node-address",
        "cannot assign requested address",
        {"address": "192.0.2.77"},
    ),
    "a kubeconfig that is gone": ("kubelet-files", "/absent", {"flags": "--kubeconfig=/absent"}),
    "a credential provider that is gone": (
        "kubelet-files",
        "/absent",
        {"flags": f"{PROVIDER}-config=/absent {PROVIDER}-bin-dir=/opt"},
    ),
    "a resource that cannot be reserved": (
        "reservations",
        "cannot reserve",
        {"systemReserved": {"storage": "1Gi"}},
    ),
    "options for no CPU policy": (
        "cpu-manager",
        "unsupported options",
        {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}},
    ),
}

TWINS = {
    "a new policy, and a unit that removes the old checkpoint": STATIC_MEMORY
    | {"unit": f"ExecStartPre=/bin/rm -f {ROOT}/memory_manager_state"},
    "new hardware, and a script that removes the checkpoints": STATIC
    | {
        "unit": f"ExecStartPre=/bin/sh {WORK}/mend.sh",
        "prepare": f"echo '{NO_CHECKPOINTS}' >{WORK}/mend.sh; {checkpoints('smaller')}",
    },
    "checkpoints of the same hardware, with another CPU reserved": STATIC
    | {"reservedSystemCPUs": "1", "prepare": checkpoints("same")},
    "reserved cgroups that systemd makes, and the host's own name and address": {
        "enforceNodeAllocatable": ["pods", "kube-reserved", "system-reserved"],
        "kubeReserved": {"cpu": "500m", "memory": "2Gi"},
        "kubeReservedCgroup": "/kube",
        "systemReserved": {"cpu": "500m"},
        "systemReservedCgroup": "/system.slice",
        "cgroupRoot": "/",
        "address": FIRST.address,
        "unit": "Slice=kube.slice",
        "flags": f"--hostname-override={FIRST.name.upper()} --node-ip={FIRST.address}",
    },
}


def save_checkpoints(node, machine, prepare=""):
    set_up(node, prepare=NO_CHECKPOINTS + prepare, **STATIC)
    assert STARTED in node.run(START, timeout=240)
    node.run(f"mkdir {WORK}/{machine}; cp {ROOT}/*_manager_state {WORK}/{machine}/")


@pytest.fixture(scope="module")
def node(guests):
    with guests.scenario("kubelet-and-host") as node, trials(node):
        # chmem fails if a block that it tried first was busy, though it then took another.
        save_checkpoints(node, "smaller", SECOND_CPU.format(0) + "chmem --disable 128M || true")
        node.run(SECOND_CPU.format(1) + "chmem --enable 128M || true")
        save_checkpoints(node, "same")
        yield node
        node.run("systemctl revert system.slice")  # the kubelet has set its limits


@pytest.mark.parametrize("case", TWINS)
def test_a_harmless_twin_passes_and_the_kubelet_starts(node, case):
    result = trial(node, **TWINS[case])
    assert result.started
    assert {each for each, status in result.statuses.items() if status != "ok"} <= {"pod-network"}


@pytest.mark.parametrize("case", CAUSES)
def test_a_cause_fails_its_check_and_stops_the_kubelet(node, case):
    name, words, options = CAUSES[case]
    result = trial(node, **options)
    assert not result.started
    assert words in result.log
    assert {each for each, status in result.statuses.items() if status == "fail"} == {name}
