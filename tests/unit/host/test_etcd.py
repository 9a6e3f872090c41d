"""Finding the member. The tests of the cluster ask a real etcd, in each layout."""

import pytest

from agent.core.errors import EtcdError
from agent.core.layout import Layout
from agent.core.pods import Pod
from agent.host.etcd import find_etcd
from agent.host.paths import Paths

SERVICE = "0::/system.slice/etcd.service\n"
FLAGS = "etcd\0--name\0a\0--advertise-client-urls=https://[fd00::1]:2379,https://b:1"


def write(root, files):
    for name, text in files.items():
        (file := Paths(root)(name)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    return Paths(root)


def process(cgroup=SERVICE, cmdline=FLAGS, environ=""):
    own = {"comm": "etcd\n", "cgroup": cgroup, "cmdline": cmdline, "environ": environ}
    return {f"/proc/7/{name}": text for name, text in own.items()}


def test_a_units_flags_and_environment_give_the_member_and_its_peers(tmp_path):
    peers = "ETCD_INITIAL_CLUSTER=a=https://[fd00::1]:2380,b=https://[fd00::2]:2380"
    found = find_etcd(write(tmp_path, process(environ=peers)), Layout(), [])
    assert (found.name, found.url) == ("a", "https://[fd00::1]:2379")
    assert found.peer_urls == ("https://[fd00::2]:2379",)


def test_a_config_file_takes_the_place_of_the_flags(tmp_path):
    files = process(cmdline=f"{FLAGS}\0--config-file=/etc/e.yml")
    files["/etc/e.yml"] = "name: c\nclient-transport-security: {cert-file: /c.pem}"
    found = find_etcd(write(tmp_path, files), Layout(), [])
    assert (found.name, found.certificate) == ("c", f"{tmp_path}/c.pem")


def test_k3s_is_found_in_a_data_folder_that_has_been_moved(tmp_path):
    paths = write(tmp_path, {"/data/server/db/etcd/config": "name: k"})
    layout = Layout(kubeconfig=f"{tmp_path}/data/agent/kubelet.kubeconfig")
    assert find_etcd(paths, layout, []).name == "k"


@pytest.mark.parametrize(
    "files",
    [
        {},
        process(cgroup="0::/kubepods.slice/kubepods-pod1.slice/cri-containerd-1.scope\n"),
        process(cgroup="0::/kubepods.slice/cri-containerd-1.scope/system.slice/etcd.service\n"),
        process(cgroup="0::/user.slice/user-1.slice/user@1.service\n"),
        process(cmdline="etcd\0gateway\0start"),
        {"/etc/etcd.env": "ETCD_NAME=a\nETCD_PROXY=on\n"},
    ],
)
def test_a_tenants_etcd_or_a_proxy_is_no_member(tmp_path, files):
    assert find_etcd(write(tmp_path, files), Layout(), [Pod("shop", "etcd-0", "1")]) is None


def test_a_static_pod_of_an_unknown_layout_is_not_passed_over(tmp_path):
    with pytest.raises(EtcdError, match="kube-system/etcd-n1 runs here"):
        find_etcd(Paths(tmp_path), Layout(), [Pod("kube-system", "etcd-n1", "1", static_uid="2")])
