import os
import shutil

import pytest

from agent.core.layout import Layout
from agent.core.settings import Settings
from agent.host.files import Writer
from agent.host.kubelet.discovery import discover, find_kubelet
from agent.host.kubelet.process import Kubelet
from agent.host.paths import Paths
from agent.host.store.saved import Store
from tests.unit.host.samples import FORMAT_1, LAYOUT

CONTAINERD = "/run/containerd/containerd.sock"
RANCHER = "/run/k3s/containerd/containerd.sock"
HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
ENABLED = "/etc/systemd/system/multi-user.target.wants"


class Host:
    def __init__(self, root):
        self.paths = Paths(root)

    def write(self, name, text=""):
        self.paths(name).parent.mkdir(parents=True, exist_ok=True)
        self.paths(name).write_text(text)
        return str(self.paths(name))

    def run(self, name, flags="", cgroup="0::/system.slice/kubelet.service", pid=500):
        self.write(f"/proc/{pid}/comm", f"{name}\n")
        self.write(f"/proc/{pid}/cgroup", f"{cgroup}\n")
        self.write(f"/proc/{pid}/cmdline", "\0".join([name, *flags.split(), ""]))

    def discover(self, **settings):
        return discover(self.paths, Settings(**settings), Store(self.paths.state, Writer()))


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_kubeadm(host):
    host.write("/var/lib/kubelet/config.yaml", HEAD + "containerRuntimeEndpoint: unix:///run/a")
    kubeconfig = host.write("/etc/kubernetes/kubelet.conf")
    host.run(
        "kubelet",
        "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf "
        "--kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml",
    )
    socket = str(host.paths("/run/a"))
    assert host.discover() == Layout(None, kubeconfig, socket, "kubelet.service")


def test_a_drop_in_overrides_the_kubelets_file(host):
    host.write("/k/config.yaml", HEAD + "containerRuntimeEndpoint: unix:///run/a")
    host.write("/k/d/10-runtime.conf", HEAD + "containerRuntimeEndpoint: unix:///run/b")
    host.write("/k/d/20-pods.conf", HEAD + "maxPods: 20")
    host.run("kubelet", "--kubeconfig=/k/kubeconfig --config=/k/config.yaml --config-dir=/k/d")
    assert host.discover().runtime_socket == str(host.paths("/run/b"))


def test_eks(host):
    host.write("/etc/kubernetes/kubelet/config.json", '{"maxPods": 29}')
    kubeconfig, socket = host.write("/var/lib/kubelet/kubeconfig"), host.write(CONTAINERD)
    host.run(
        "kubelet",
        "--config /etc/kubernetes/kubelet/config.json --kubeconfig /var/lib/kubelet/kubeconfig "
        "--register-node --hostname-override ip-10-0-0-1 --root-dir=/data/kubelet",
        "0::/runtime.slice/kubelet.service",
    )
    assert host.discover() == Layout(
        "ip-10-0-0-1", kubeconfig, socket, "kubelet.service", "/data/kubelet"
    )


@pytest.mark.parametrize(("name", "unit"), [("k3s-server", "k3s"), ("k3s-agent", "k3s-agent")])
def test_k3s(host, name, unit):
    kubeconfig = host.write("/var/lib/rancher/k3s/agent/kubelet.kubeconfig")
    socket = host.write(RANCHER)
    host.write(CONTAINERD)  # Docker's
    host.run(name, "--config /etc/k3s.yaml --node-name n1", f"0::/system.slice/{unit}.service")
    assert host.discover() == Layout("n1", kubeconfig, socket, f"{unit}.service")


def test_rke2_on_cgroup_v1(host):
    path = "/var/lib/rancher/rke2/agent/kubelet.kubeconfig"
    kubeconfig, socket = host.write(path), host.write(RANCHER)
    host.run(
        "kubelet",
        f"--kubeconfig={path} --container-runtime-endpoint=unix://{RANCHER}",
        "4:memory:/system.slice/other.service\n1:name=systemd:/system.slice/rke2-agent.service",
    )
    assert host.discover() == Layout(None, kubeconfig, socket, "rke2-agent.service")


def test_a_host_that_has_not_joined_has_nothing(host):
    assert host.discover() == Layout()


def test_with_the_kubelet_down_the_usual_places_are_tried(host):
    kubeconfig, socket = host.write("/etc/kubernetes/kubelet.conf"), host.write(CONTAINERD)
    host.write(f"{ENABLED}/kubelet.service")
    assert host.discover() == Layout(None, kubeconfig, socket, "kubelet.service")


def test_with_the_kubelet_down_what_it_last_showed_comes_first(host):
    host.write("/var/lib/kubelet/kubeconfig")
    shutil.copytree(FORMAT_1, host.paths.state)
    assert host.discover() == LAYOUT


def test_a_corrupt_saved_layout_is_passed_over(host):
    host.write("/var/lib/nodegrace/kubelet.json", "{")
    assert host.discover() == Layout()


def test_the_settings_win(host):
    host.run("kubelet", "--kubeconfig=/a --container-runtime-endpoint=/b")
    given = {"kubeconfig": "/c", "runtime_socket": "/d", "kubelet_unit": "e.service"}
    assert host.discover(**given) == Layout(**given)


@pytest.mark.parametrize("text", ["", "- a list", "a: [", HEAD + "containerRuntimeEndpoint: ''"])
def test_a_kubelet_configuration_of_no_use_is_passed_over(host, text):
    host.write("/k.yaml", text)
    socket = host.write(CONTAINERD)
    host.run("kubelet", "--kubeconfig=/a --config=/k.yaml")
    assert host.discover().runtime_socket == socket


@pytest.mark.parametrize(
    "cgroup",
    [
        "0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-1.scope",
        "0::/system.slice/docker-1.scope/kubelet.slice/kubelet.service",
    ],
)
def test_a_kubelet_in_a_container_is_not_the_hosts(host, cgroup):
    host.run("kubelet", "--kubeconfig=/a", cgroup)
    assert find_kubelet(host.paths) is None


def test_another_users_kubelet_is_not_the_hosts(host, monkeypatch):
    host.run("kubelet", "--kubeconfig=/a")
    assert find_kubelet(host.paths)
    monkeypatch.setattr("agent.host.kubelet.discovery.ROOT_UID", os.geteuid() + 1)
    assert find_kubelet(host.paths) is None


@pytest.mark.parametrize(("job", "real"), [(400, 500), (500, 400)])
def test_a_k3s_command_in_a_cron_job_is_not_the_kubelet(host, job, real):
    host.run("k3s", "kubectl --kubeconfig=/a get pods", "0::/system.slice/cron.service", job)
    host.run("k3s-server", "server", "0::/system.slice/k3s.service", real)
    assert find_kubelet(host.paths).pid == real


def test_a_process_that_ends_during_the_search_is_passed_over(host):
    host.write("/proc/7/comm", "kubelet\n")
    host.run("kubelet")
    assert find_kubelet(host.paths).pid == 500


def started_by(host, unit, pid=500, **variables):
    link = host.paths(f"/run/systemd/units/invocation:{unit}")
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to("abc123")
    entries = (
        f"{name}={value}" for name, value in {"INVOCATION_ID": "abc123", **variables}.items()
    )
    host.write(f"/proc/{pid}/environ", "\0".join(entries))


@pytest.mark.parametrize(
    ("unit", "cgroup"),
    [("k0sworker.service", "/system.slice/containerd.service"), ("kubelet.service", "/kube/own")],
)
def test_a_kubelet_that_has_left_its_cgroup_is_still_its_units(host, unit, cgroup):
    host.run("kubelet", cgroup=f"0::{cgroup}")
    started_by(host, unit)
    host.write("/sys/fs/cgroup/cgroup.controllers")
    host.write(f"/sys/fs/cgroup{cgroup}/cgroup.procs", "500\n")
    host.write("/proc/500/stat", "500 (kubelet) S 1")
    layout = host.discover()
    assert layout.kubelet_unit == unit
    assert Kubelet(host.paths, None, unit, layout.kubelet_cgroup).observe() == "running"


def test_microk8s_keeps_its_kubelets_flags_in_a_file(host):
    host.write(
        "/args", "--kubeconfig=${SNAP_DATA}/k\n# --root-dir=/no\n--root-dir=${SNAP_DATA}/r\n"
    )
    host.run("kubelite", "--kubelet-args-file=/args", "0::/elsewhere")
    started_by(host, "snap.microk8s.daemon-kubelite.service", SNAP_DATA="/snap")
    layout = host.discover()
    assert (layout.kubeconfig, layout.kubelet_root) == (str(host.paths("/snap/k")), "/snap/r")


@pytest.mark.parametrize(
    "files",
    [
        {"/etc/systemd/system/k3s.service": "ExecStart=k3s \\\n '-d' '/data' \\\n --docker\n"},
        {
            "/etc/rancher/k3s/config.yaml": "data-dir: /old\ndocker: true",
            "/etc/rancher/k3s/config.yaml.d/a.yaml": "data-dir: /data",
        },
    ],
)
def test_k3s_has_erased_its_arguments(host, files):
    host.run("k3s-server", cgroup="0::/system.slice/k3s.service")
    for name, text in files.items():
        host.write(name, text)
    layout = host.discover()
    assert layout.kubeconfig == str(host.paths("/data/agent/kubelet.kubeconfig"))
    assert layout.runtime_socket.endswith("cri-dockerd.sock")
