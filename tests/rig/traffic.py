"""Web servers behind Services and Traefik, and a client that counts failed requests."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
import socket
import sys
import threading
from dataclasses import dataclass

from tests.rig import binaries, cluster, deploy, host, ingress
from tests.rig.apps import App
from tests.rig.evidence import RECORDS_FOLDER
from tests.rig.peer import PORT, TAINT

RATE = 5  # new connections a second, to each Service by each route
ROUTES = KUBE_PROXY, TRAEFIK = "kube-proxy", "Traefik"
TIME_OUT = 5
SLOW, SLOW_PATH = 15, "/cgi-bin/slow"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
# A pod that writes to a host volume is never doubled, so its records leave through a pipe.
_PIPE = "/run/records"
_RELAY = f"""
mkdir -p {_PIPE} {RECORDS_FOLDER}; test -p {_PIPE}/log || mkfifo {_PIPE}/log
systemctl --quiet is-active records || systemd-run --quiet --unit=records \\
    --property=DefaultDependencies=no sh -c 'cat <>{_PIPE}/log >>{RECORDS_FOLDER}/log'
"""
# At SIGTERM it stops listening at once, answers the slow request if it has one, and exits.
_SERVER = f"""
busybox mkdir -p /www/cgi-bin; echo guest >/www/index.html
echo '#!/bin/sh
: >/busy; sleep {SLOW}; printf "\\r\\nguest"; exec >&-
sleep 0.5; busybox rm /busy' >/www{SLOW_PATH}
busybox chmod +x /www{SLOW_PATH}
httpd -f -p {PORT} -h /www & server=$!
recorder run 0 & recorder=$!
trap 'kill $server $recorder' TERM
wait; wait
while [ -e /busy ]; do sleep 0.2; done
"""


@dataclass(frozen=True)
class Server(App):
    """It has no preStop hook."""

    pod_network: bool = True

    def spec(self):
        spec = super().spec() | {"tolerations": [TAINT]}
        spec["containers"][0]["command"] = ["sh", "-c", _SERVER]
        spec["containers"][0]["volumeMounts"][0]["readOnly"] = True
        spec["volumes"][0]["hostPath"]["path"] = _PIPE
        return spec

    def service(self):
        spec = {"selector": {"app": self.name}, "ports": [{"port": PORT}]}
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name},
            "spec": spec,
        }


SERVERS = (Server("lone"), Server("pair", replicas=2))


def ready_on(node, name):
    """The nodes of the Service's ready pods."""
    found = node.plane.api.get(f"/api/v1/namespaces/default/endpoints/{name}")
    subsets = found.get("subsets", [])
    return sorted(each["nodeName"] for subset in subsets for each in subset.get("addresses", []))


@contextlib.contextmanager
def serving(node, peer, servers=SERVERS):
    """One pod of each server runs on the guest, and any other on the peer. Yields a client."""
    api, firsts = node.plane.api, [dataclasses.replace(each, replicas=1) for each in servers]
    fronts = [each.service() for each in servers]
    fronts += [ingress.ingress(each.name, PORT) for each in servers]
    where = node.plane.admin_kubeconfig, "default", servers[0].name, PORT
    with deploy.present(node, *fronts), ingress.traefik(node.plane, node.network, *where):
        node.run(_RELAY)
        peer.set_cordon(True)
        deploy.start(node, firsts)
        peer.set_cordon(False)
        node.cluster.set_cordon(True)
        for each in servers:
            api.patch(f"{DEPLOYMENTS}/{each.name}", {"spec": {"replicas": each.replicas}})
        for each in servers:
            host.until("the servers", lambda s=each: len(ready_on(node, s.name)) == s.replicas)
        node.cluster.set_cordon(False)
        client = Client(node, servers)
        for target in client.targets:
            host.until("the proxies", lambda target=target: client.get(*target) == "guest")
        yield client
        for each in servers:
            api.delete(f"{DEPLOYMENTS}/{each.name}", propagationPolicy="Foreground")
        for each in servers:
            host.until("the servers to go", lambda s=each: not api.find(f"{DEPLOYMENTS}/{s.name}"))


@contextlib.contextmanager
def moves_allowed(node):
    def set_up(*flags):
        plugin = "from agent.plugin.main import main; raise SystemExit(main())"
        environment = {"PATH": binaries.kubernetes("kubectl").parent, "HOME": node.plane.folder}
        environment["KUBECONFIG"] = node.plane.admin_kubeconfig
        with node.network.entered():
            host.run(sys.executable, "-c", plugin, "setup", *flags, env=environment, timeout=180)

    set_up("--allow-moves")
    yield
    set_up("--remove")


class Client:
    def __init__(self, node, servers):
        self._node, self._servers = node, servers
        self.targets = list(itertools.product(ROUTES, (each.name for each in servers)))
        services = "/api/v1/namespaces/default/services"
        self._addresses = {
            each.name: node.plane.api.get(f"{services}/{each.name}")["spec"]["clusterIP"]
            for each in servers
        }

    def get(self, route, name, path="/", timeout=TIME_OUT):
        """Who answered, or None."""
        with self._node.network.entered():
            link = socket.socket()
        with link, contextlib.suppress(OSError):
            link.settimeout(timeout)
            link.connect(ingress.ADDRESS if route == TRAEFIK else (self._addresses[name], PORT))
            link.sendall(f"GET {path} HTTP/1.0\r\nHost: {ingress.host_of(name)}\r\n\r\n".encode())
            head, _, body = link.makefile("rb").read().partition(b"\r\n\r\n")
            if head.split()[1:2] == [b"200"]:
                return body.decode().strip() or None
        return None

    @contextlib.contextmanager
    def counting(self):
        """Yields who answered each request, by route and Service. It is filled when the block ends.

        The requests go on until the peer has served every Service for three seconds.
        """
        finished, answers = threading.Event(), {}
        asked = {target: [] for target in self.targets}

        def ask(pool):
            while not finished.wait(1 / RATE):
                for target, requests in asked.items():
                    requests.append(pool.submit(self.get, *target))

        def moved():
            latest = itertools.chain(*(each[-3 * RATE - 1 : -1] for each in asked.values()))
            return all(each.done() and each.result() == cluster.PEER for each in latest)

        with concurrent.futures.ThreadPoolExecutor(2 * RATE * TIME_OUT * len(asked)) as pool:
            asking = pool.submit(ask, pool)
            try:
                host.until("the first requests", lambda: all(asked.values()))
                yield answers
                host.until("the peer to serve every request", moved)
            finally:
                finished.set()
                asking.result()
        answers |= {key: [each.result() for each in requests] for key, requests in asked.items()}
