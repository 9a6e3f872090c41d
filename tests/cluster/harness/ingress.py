"""Deployments behind a real Traefik, and a client that counts their failed requests."""

import asyncio
import collections
import contextlib
import socket

from tests.cluster.harness.kubelet import READY_AFTER
from tests.cluster.harness.machine import Machine
from tests.integration.harness.waiting import cancel, until
from tests.integration.harness.wire import PORT as API_PORT
from tests.integration.harness.wire import Wire
from tests.rig import host, ingress
from tests.rig.network import Network

PORT, RATE = 8080, 10
MARK = "nodegrace.io/moving"


def has_controller(pod):
    return any(each.get("controller") for each in pod["metadata"].get("ownerReferences", []))


class Shop:
    """Two nodes. Each Deployment starts on `home`, whose agent runs, and can move to `away`."""

    def __init__(self, site, home, away):
        self.site, self.api, self.home, self.away = site, site.api, home, away
        self.space = f"namespaces/{site.namespace}"
        self.replicas = {}

    @classmethod
    async def open(cls, site, layout="kubelet"):
        class Home(Machine):
            def _make_kubelet(self):
                return super()._make_kubelet().laid_out_as(layout)

        home = await site.enter_async_context(Home(site.plane, f"home-{site.namespace}"))
        site.machines.append(home)
        shop = cls(site, home, await site.add("away"))
        shop.set_room(False)
        await home.agent.start()
        return shop

    def set_room(self, has_room):
        """With no room, the other node still takes pods, but none of these."""
        taints = [] if has_room else [{"key": "test.invalid/full", "effect": "NoSchedule"}]
        self.api.patch(self.away.cluster.node_path, {"spec": {"taints": taints}})

    def deploy(self, name, replicas=1, *, ready_after=2, annotations=None, service=None, **spec):
        labels = {"app": name}
        notes = {READY_AFTER: str(ready_after), **(annotations or {})}
        spec.setdefault("containers", [{"name": "main", "image": "none"}])
        template = {"metadata": {"labels": labels, "annotations": notes}, "spec": spec}
        own = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        about = {"metadata": {"name": name}}
        self.api.create(f"/apis/apps/v1/{self.space}/deployments", about | {"spec": own})
        front = {"selector": labels, "ports": [{"port": PORT}], **(service or {})}
        self.api.create(f"/api/v1/{self.space}/services", about | {"spec": front})
        routes = f"/apis/networking.k8s.io/v1/{self.space}/ingresses"
        self.api.create(routes, ingress.ingress(name, PORT))
        self.replicas[name] = replicas

    def deployment(self, name):
        return f"/apis/apps/v1/{self.space}/deployments/{name}"

    async def ready(self, *, room=True):
        """Wait until every pod is ready at home, and the agent knows it."""
        number = sum(self.replicas.values())
        await self.site.has_ready(number)
        await self.home.agent.shows(f"Protecting {number} pod")
        self.set_room(room)

    def pods(self):
        """Those that are not being deleted."""
        found = self.api.items(f"/api/v1/{self.space}/pods")
        return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]

    def serving_away(self):
        """How many pods of the other node the EndpointSlices show as ready."""
        slices = self.api.items(f"/apis/discovery.k8s.io/v1/{self.space}/endpointslices")
        found = (each for item in slices for each in item.get("endpoints") or ())
        return sum(e["nodeName"] == self.away.name and e["conditions"]["ready"] for e in found)

    async def taken_out(self, number=1):
        """Wait until that many pods have been let go by their ReplicaSets, and return them."""

        def are_out():
            out = [pod for pod in self.pods() if not has_controller(pod)]
            return len(out) >= number and out

        return await until("the move", are_out, every=0.1)

    async def left_nothing(self):
        """Each Deployment has its own number of pods, all owned and unmarked. Returns them."""

        def settled():
            pods = self.pods()
            about = [pod["metadata"] for pod in pods]
            numbers = collections.Counter(each["labels"]["app"] for each in about)
            tidy = all(map(has_controller, pods)) and all(
                MARK not in e["annotations"] for e in about
            )
            return tidy and numbers == +collections.Counter(self.replicas) and [pods]

        return (await until("the Deployments to settle", settled, every=0.2))[0]

    async def covers(self, *command):
        """Each Deployment's cover and its reason, as a command gives them."""
        found = (await self.home.agent.command(*(command or ["report"]), "-ojson")).json()
        pods = found.get("serving") or found.get("pods") or found["steps"][0]["pods"]
        names = ((pod.get("name") or pod["pod"].partition("/")[2], pod) for pod in pods)
        return {n.rsplit("-", 2)[0]: (pod["cover"], pod["coverReason"]) for n, pod in names}

    @contextlib.asynccontextmanager
    async def under_requests(self):
        """Yields who answered each request, by Deployment. A failure is None."""
        plane, answers = self.site.plane, {name: [] for name in self.replicas}
        async with contextlib.AsyncExitStack() as stack:
            self._network = network = stack.enter_context(Network())
            with network.entered():
                host.run("ip", "route", "add", "local", "198.18.0.0/16", "dev", "lo")
                listener = socket.create_server(("", PORT))
            await stack.enter_async_context(await asyncio.start_server(self._answer, sock=listener))
            await (wire := Wire(plane.port)).listen(network)
            stack.push_async_callback(wire.refuse)
            file = plane.pki.kubeconfig("traefik", plane.admin, f"https://127.0.0.1:{API_PORT}")
            where = self.site.namespace, next(iter(answers)), PORT
            stack.enter_context(ingress.traefik(plane, network, file, *where))
            for name in answers:
                await until("Traefik's route", lambda name=name: self._get(name), every=0.2)
            stack.push_async_callback(cancel, asking := asyncio.create_task(self._ask(answers)))
            yield answers
            # Traefik may still send to a pod that has just stopped.
            wanted = {name: len(each) + 3 * RATE for name, each in answers.items()}
            await until("3 s more", lambda: all(len(answers[n]) >= wanted[n] for n in wanted))
            assert not asking.done()

    async def _ask(self, answers):
        while True:
            for name, each in answers.items():
                each.append(await self._get(name))
            await asyncio.sleep(1 / RATE)

    async def _get(self, name):
        with self._network.entered():
            link = socket.socket()
        with link, contextlib.suppress(OSError):
            loop, said = asyncio.get_running_loop(), b""
            link.setblocking(False)
            async with asyncio.timeout(10):
                await loop.sock_connect(link, ingress.ADDRESS)
                link.send(f"GET / HTTP/1.0\r\nHost: {ingress.host_of(name)}\r\n\r\n".encode())
                while more := await loop.sock_recv(link, 4096):
                    said += more
            if said.split()[1:2] == [b"200"]:
                return said.partition(b"\r\n\r\n")[2].decode()
        return None

    async def _answer(self, reader, writer):
        """A pod answers from when it is ready until its first signal."""
        address = writer.get_extra_info("sockname")[0]
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.IncompleteReadError):
            await reader.readuntil(b"\r\n\r\n")
            for who, machine in (("home", self.home), ("away", self.away)):
                if machine.kubelet.serves(address):
                    writer.write(f"HTTP/1.0 200 OK\r\n\r\n{who}".encode())
