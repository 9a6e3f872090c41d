"""Rearranges the guest as k3s does: one unit, whose runtime dies with its main process."""

import contextlib

from tests.rig import host

SOCKET = "/run/k3s/containerd/containerd.sock"
UNITS = "/etc/systemd/system"
LAUNCHER = f"""#!/bin/sh
setpriv --pdeathsig KILL containerd --address {SOCKET} &
until [ -S {SOCKET} ]; do sleep 0.2; done
exec kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig=/etc/kubernetes/kubelet.conf \\
    --container-runtime-endpoint=unix://{SOCKET}
"""
UNIT = """\
[Unit]
After=network.target

[Service]
ExecStart=/opt/rig/k3s
KillMode=process
Delegate=yes
Restart=always

[Install]
WantedBy=multi-user.target
"""


@contextlib.contextmanager
def layout(node):
    """Enter and leave with no pods on the node."""
    node.shell.write("/opt/rig/k3s", LAUNCHER, mode=0o755)
    node.shell.write(f"{UNITS}/k3s.service", UNIT)
    node.run(f"""
        systemctl --no-reload disable --now kubelet containerd
        mv {UNITS}/kubelet.service /opt/rig/
        systemctl enable --now k3s
    """)
    host.until("the runtime", lambda: node.shell.attempt(f"test -S {SOCKET}").returncode == 0)
    yield
    node.run(f"""
        systemctl --no-reload disable --now k3s
        rm -rf {UNITS}/k3s.service /run/k3s
        mv /opt/rig/kubelet.service {UNITS}/
        systemctl enable --now containerd kubelet
    """)
