"""Turns a Debian tree into a node's disk, kernel and ssh key."""

import json
import re
import shutil
import uuid

from tests.rig import binaries, container, debian, host, initramfs
from tests.rig.network import FIRST

CONTAINER_ARCHIVE = "/opt/rig/recorder.tar"
ADDRESS_STORE = "/var/lib/cni/networks/pods"  # on disk, so that a leaked address outlives a boot
# Debian's policy boots a node, but lets its runtime start no pod. Every other domain is enforced.
PERMISSIVE = "(typepermissive dockerd_t) (typepermissive kubelet_t)"
# A guest would take many minutes to label its own disk.
FOR_SELINUX = f"""
echo '{PERMISSIVE}' >/opt/rig/rig.cil; semodule --noreload --install /opt/rig/rig.cil
setfiles -F /etc/selinux/default/contexts/files/file_contexts /
"""

CNI = "etc/cni/net.d/pods.conflist"


def pod_network(seat):
    addresses = {"type": "host-local", "subnet": seat.pods}
    bridge = {"type": "bridge", "isGateway": True, "ipam": addresses}
    return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}


FILES = {
    "etc/hostname": "@NAME@\n",
    "etc/hosts": "127.0.0.1 localhost\n@ADDRESS@ @NAME@\n",
    "etc/resolv.conf": "",
    CNI: "@PODS@",
    "etc/ssh/sshd_config": "UsePAM no\nPrintLastLog no\nMaxSessions 50\n",
    "etc/systemd/journald.conf.d/rig.conf": "[Journal]\nStorage=persistent\nRateLimitBurst=0\n",
    # Naming rules would run helpers for each pod's veth.
    "etc/udev/rules.d/80-net-setup-link.rules": "",
    "etc/udev/rules.d/75-net-description.rules": "",
    "etc/containerd/config.toml": f"""\
version = 2

[plugins."io.containerd.grpc.v1.cri"]
  disable_apparmor = true
  sandbox_image = "{container.NAME}"

[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"

[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc.options]
  SystemdCgroup = true
""",
    "etc/systemd/system/uplink.service": """\
[Unit]
Before=network.target
Wants=network.target

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=ip address replace @ADDRESS@/24 dev eth0
ExecStart=ip link set eth0 up
ExecStop=ip link set eth0 down

[Install]
WantedBy=multi-user.target
""",
    # The paths are kubeadm's, which the agent must find with no settings.
    "etc/systemd/system/kubelet.service": """\
[Unit]
Wants=containerd.service
After=containerd.service network.target
ConditionPathExists=/etc/kubernetes/kubelet.conf
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml \
--kubeconfig=/etc/kubernetes/kubelet.conf
Restart=always
RestartSec=1

[Install]
WantedBy=multi-user.target
""",
}
FOLDERS = ("etc/kubernetes/manifests", "var/lib/kubelet", "var/log/journal", "var/lib/records")
MASKED = """
    apt-daily.timer apt-daily-upgrade.timer dpkg-db-backup.timer e2scrub_all.timer
    e2scrub_reap.service fstrim.timer getty.target ldconfig.service man-db.timer
    systemd-pstore.service systemd-random-seed.service systemd-tmpfiles-clean.timer
""".split()  # noqa: SIM905


def _write(root, name, content):
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # it may be a hard link into the cached tree
    path.write_bytes(content if isinstance(content, bytes) else content.encode())


def _files(seat):
    values = {"NAME": seat.name, "ADDRESS": seat.address, "PODS": json.dumps(pod_network(seat))}
    return {
        name: re.sub("@([A-Z]+)@", lambda found: values[found[1]], content)
        for name, content in FILES.items()
    }


def _furnish(root, seat, public_key, kubernetes):
    generated = {
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "root/.ssh/authorized_keys": public_key,
        CONTAINER_ARCHIVE.lstrip("/"): container.archive(),
    }
    for name, content in (_files(seat) | generated).items():
        _write(root, name, content)
    for name in FOLDERS:
        (root / name).mkdir(parents=True, exist_ok=True)
    # Without this, each install of the package would rebuild the index of manual pages.
    (root / "var/lib/man-db/auto-update").unlink(missing_ok=True)
    shutil.copy(binaries.kubernetes("kubelet", kubernetes), root / "usr/bin")
    units = root / "etc/systemd/system"
    for unit in MASKED:
        (units / unit).symlink_to("/dev/null")
    for unit in ("uplink.service", "kubelet.service"):
        (units / "multi-user.target.wants" / unit).symlink_to(f"../{unit}")


def build(release, seat=FIRST, kubernetes=binaries.KUBERNETES):
    """A folder that holds `disk`, `kernel`, `initramfs` and `key`."""
    tree = debian.tree(release)
    labelling = [FOR_SELINUX] * (release == debian.CONFINED)

    def make(folder):
        host.need("e2fsprogs", "openssh-client")
        root = folder / "root"
        host.run("cp", "--archive", "--link", tree, root, timeout=300)
        host.run("ssh-keygen", "-t", "ed25519", "-N", "", "-f", folder / "key")
        _furnish(root, seat, (folder / "key.pub").read_text(), kubernetes)
        shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
        initramfs.write(root, folder / "initramfs")
        for script in labelling:
            host.run("chroot", root, "/bin/sh", "-ec", script, timeout=600)
        host.run("mkfs.ext4", "-d", root, folder / "disk", "8G", timeout=600)
        shutil.rmtree(root)

    scripts = (initramfs.INIT, initramfs.DRIVERS, container.RECORDER.read_text())
    recipe = (str(tree), kubernetes, _files(seat), FOLDERS, MASKED, scripts, *labelling)
    return host.cached(f"image{release}", recipe, make)
