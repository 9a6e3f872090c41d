import pytest

from agent.host.paths import Paths
from agent.host.systemd.cgroups import cgroup_version, unit_processes

V2 = {"sys/fs/cgroup/cgroup.controllers": "cpu memory"}
HYBRID = {"sys/fs/cgroup/unified/cgroup.controllers": "", "sys/fs/cgroup/memory/tasks": ""}


def host(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return Paths(root)


@pytest.mark.parametrize(
    ("files", "version"),
    [
        (V2, 2),
        (V2 | {"proc/mounts": "an odd line\n"}, 2),
        ({"sys/fs/cgroup/memory/tasks": ""}, 1),
        (HYBRID, 1),
    ],
)
def test_only_cgroup2_at_the_root_is_v2(tmp_path, files, version):
    assert cgroup_version(host(tmp_path, files)) == version


@pytest.mark.parametrize(
    ("files", "parent"),
    [(V2, "system.slice"), (V2, "pod.slice/pod-runtime.slice"), (HYBRID, "systemd/system.slice")],
)
def test_a_units_living_processes_are_named(tmp_path, files, parent):
    files = files | {
        f"sys/fs/cgroup/{parent}/k3s.service/cgroup.procs": "10\n11\n",
        f"sys/fs/cgroup/{parent}/ssh.service/cgroup.procs": "12\n",
        "proc/10/comm": "k3s-server\n",
        "proc/12/comm": "sshd\n",
    }
    assert unit_processes(host(tmp_path, files), "k3s.service") == {10: "k3s-server"}


def test_the_search_passes_an_empty_cgroup_and_ends_before_the_pods_slices(tmp_path):
    files = V2 | {
        "sys/fs/cgroup/a.slice/kubelet.service/cgroup.procs": "",
        "sys/fs/cgroup/system.slice/kubelet.service/cgroup.procs": "10\n",
        "sys/fs/cgroup/z.slice/kubelet.service/cgroup.procs": "",
        "sys/fs/cgroup/kubepods.slice/kubepods-pod1.slice/kubelet.service/cgroup.procs": "11\n",
        "proc/10/comm": "kubelet\n",
        "proc/11/comm": "kubelet\n",
    }
    assert unit_processes(host(tmp_path, files), "kubelet.service") == {10: "kubelet"}
