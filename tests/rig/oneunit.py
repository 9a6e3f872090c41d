"""Rearranges the guest as k3s does.

One unit runs the kubelet, the runtime, and a process named k3s that is the only way to the API
server. The runtime dies with the unit's main process.
"""

import contextlib
import json

from tests.rig import host

SOCKET = "/run/k3s/containerd/containerd.sock"
UNITS = "/etc/systemd/system"
KUBECONFIG, RELAY = "/opt/rig/k3s.kubeconfig", "127.0.0.1:6444"
LAUNCHER = f"""#!/bin/sh
setpriv --pdeathsig KILL containerd --address {SOCKET} &
setpriv --pdeathsig KILL systemd-socket-activate -l {RELAY} /opt/rig/bin/k3s "$(cat /opt/rig/api)" &
until [ -S {SOCKET} ]; do sleep 0.2; done
exec kubelet --config=/var/lib/kubelet/config.yaml --kubeconfig={KUBECONFIG} \\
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
    kubeconfig = json.loads(node.plane.node_kubeconfig.read_text())
    relayed = {"server": f"https://{RELAY}", "tls-server-name": node.plane.address}
    kubeconfig["clusters"][0]["cluster"] |= relayed
    node.shell.write(KUBECONFIG, json.dumps(kubeconfig))
    node.run(f"""
        install -D /lib/systemd/systemd-socket-proxyd /opt/rig/bin/k3s
        echo {node.plane.address}:{node.plane.port} >/opt/rig/api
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
