"""A real etcd and API server that hold a node's credentials to a real node's limits.

with ControlPlane() as plane:
    plane.api.create("/api/v1/nodes", {"metadata": {"name": plane.node_name}})
    run_the_agent(kubeconfig=plane.node_kubeconfig)
"""

import contextlib
import functools
import shutil
import signal
import socket
import tempfile
from pathlib import Path

from tests.rig import binaries, host
from tests.rig.api import Api, ApiError
from tests.rig.pki import Pki
from tests.rig.process import Process

NODE = "node1"
SERVICE_SUBNET = "198.19.0.0/24"


def free_ports(count):
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


class ControlPlane:
    """Once entered: `api`, `url`, `port`, `pki`, `admin_kubeconfig` and `node_kubeconfig`."""

    def __init__(
        self,
        *,
        controllers=False,
        scheduler=False,
        network=None,
        flags=(),
        controller_flags=(),
        etcd=None,
        saved=None,
        version=binaries.KUBERNETES,
    ):
        self._program = functools.partial(binaries.kubernetes, version=version)
        self.address = network.address if network else "127.0.0.1"
        self._inside = network.entered if network else contextlib.nullcontext
        self.node_name = NODE
        self._flags, self._controller_flags = flags, controller_flags
        self._outside_etcd = etcd  # the URLs of an etcd to use, in the place of one of its own
        self._saved = saved
        self._controllers = controllers
        self._scheduler = scheduler

    def __enter__(self):
        with contextlib.ExitStack() as cleanup:
            self._cleanup = cleanup
            folder = tempfile.TemporaryDirectory(prefix="nodegrace-plane-")
            self.folder = Path(self._cleanup.enter_context(folder))
            self.port, client_port, peer_port = free_ports(3)
            if self._saved:
                shutil.copytree(self._saved / "plane", self.folder, dirs_exist_ok=True)
                self.port = int((self._saved / "port").read_text())
            self.url = f"https://{self.address}:{self.port}"
            self._make_credentials()
            etcd_url = self._outside_etcd or self._start_etcd(client_port, peer_port)
            self._start_api_server(etcd_url)
            self._start_controllers()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def save(self, saved):
        """Stop, and write the cluster's state and its authority to a folder."""
        self.server.kill()
        self._etcd.kill()
        shutil.copytree(self.folder, saved / "plane", ignore=shutil.ignore_patterns("*.log"))
        (saved / "port").write_text(str(self.port))

    @contextlib.contextmanager
    def silent(self):
        """The API server accepts connections and answers nothing."""
        self.server.signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.server.signal(signal.SIGCONT)
            self.await_ready()

    @contextlib.contextmanager
    def stopped(self):
        """The API server refuses connections."""
        self.server.kill()
        try:
            yield
        finally:
            self.server.start()
            self.await_ready()

    def kubeconfig_for(self, node):
        identity = self.pki.issue(node, f"/O=system:nodes/CN=system:node:{node}")
        return self.pki.kubeconfig(node, identity, self.url)

    def _make_credentials(self):
        self.pki = pki = Pki(self.folder / "pki")
        self.admin = pki.issue("admin", "/O=system:masters/CN=admin")
        self.node = pki.issue("node", f"/O=system:nodes/CN=system:node:{NODE}")
        self.admin_kubeconfig = pki.kubeconfig("admin", self.admin, self.url)
        self.node_kubeconfig = pki.kubeconfig("node", self.node, self.url)
        self.api = Api(self.address, self.port, pki.ca.certificate, self.admin, self._inside)

    def _spawn(self, program, *flags):
        process = Process([program, *flags], self.folder / f"{program.name}.log", self._inside)
        self._cleanup.callback(process.kill)
        return process

    def _start_etcd(self, client_port, peer_port):
        url = f"http://127.0.0.1:{client_port}"
        self._etcd = self._spawn(
            binaries.etcd(),
            f"--data-dir={self.folder}/etcd",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
            f"--listen-peer-urls=http://127.0.0.1:{peer_port}",
            "--unsafe-no-fsync",
        )
        return url

    def _start_api_server(self, etcd_url):
        serving = self.pki.issue("server", "/CN=kube-apiserver", address=self.address)
        self.server = self._spawn(
            self._program("kube-apiserver"),
            f"--etcd-servers={etcd_url}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",  # it would refuse a loopback address
            f"--tls-cert-file={serving.certificate}",
            f"--tls-private-key-file={serving.key}",
            f"--client-ca-file={self.pki.ca.certificate}",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            # Pods then need no account, and a node mounts no token for each.
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged",
            f"--service-cluster-ip-range={SERVICE_SUBNET}",
            "--service-account-issuer=rig",
            f"--service-account-key-file={self.pki.token_key}",
            f"--service-account-signing-key-file={self.pki.token_key}",
            *self._flags,
        )
        self.await_ready()

    def await_ready(self):
        def ready():
            self.server.require_running()
            with contextlib.suppress(OSError, ApiError):
                return self.api.get("/readyz") and self.api.get("/api/v1/namespaces/default")

        host.until("the API server", ready)

    def _start_controllers(self):
        common = (f"--kubeconfig={self.admin_kubeconfig}", "--leader-elect=0", "--secure-port=0")
        if self._controllers:
            self._spawn(self._program("kube-controller-manager"), *common, *self._controller_flags)
        if self._scheduler:
            self._spawn(self._program("kube-scheduler"), *common)
