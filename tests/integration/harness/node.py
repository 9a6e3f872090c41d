"""A whole node: the agent, and everything that it talks to.

The agent has a scratch root, an empty environment and a network namespace with no way out.
"""

import asyncio
import contextlib
import itertools
import json
import uuid

from tests.integration.harness.bus import BusDaemon
from tests.integration.harness.cluster import Cluster
from tests.integration.harness.container import Container
from tests.integration.harness.journal import Journal
from tests.integration.harness.kubelet import KUBECONFIG, Kubelet
from tests.integration.harness.logind import Logind
from tests.integration.harness.runtime import Runtime
from tests.integration.harness.scratch import Scratch
from tests.integration.harness.systemd import Systemd
from tests.integration.harness.unit import Unit
from tests.integration.harness.waiting import until
from tests.integration.harness.wire import PORT, Wire
from tests.rig.network import Network

_numbers = itertools.count(1)


class Node:
    def __init__(self, plane, name=None):
        self.plane = plane
        self.name = name or f"node-{next(_numbers)}"
        self.left_running = None  # the pods that still ran when the lock last went

    async def __aenter__(self):
        async with contextlib.AsyncExitStack() as stack:
            self.network = stack.enter_context(Network())
            self.scratch = scratch = stack.enter_context(contextlib.closing(Scratch()))
            self.journal = stack.enter_context(contextlib.closing(Journal(scratch)))
            self.agent = stack.enter_context(contextlib.closing(Unit(scratch, self.network)))
            await self._join_cluster(stack)
            self.runtime = Runtime(scratch)
            await self.runtime.start()
            stack.push_async_callback(self.runtime.stop)
            self.kubelet = self._make_kubelet()
            stack.push_async_callback(self.kubelet.close)
            self.bus = BusDaemon(scratch)
            self.logind = Logind(self.bus, scratch)
            self.logind.on_release = self._note_release
            self.systemd = Systemd(self.bus, self.logind, self.kubelet)
            stack.push_async_callback(self.logind.close)
            stack.push_async_callback(self.systemd.disconnect)
            await self.start_bus()
            stack.push_async_callback(self._kill_agent)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def configure(self, **settings):
        self.scratch.write("/etc/nodegrace/config.yaml", json.dumps(settings))

    def write_kubeconfig(self, user, server=f"https://127.0.0.1:{PORT}"):
        authority = str(self.plane.pki.ca.certificate)
        cluster = {"server": server, "certificate-authority": authority}
        document = {
            "clusters": [{"name": "c", "cluster": {**cluster, "tls-server-name": "127.0.0.1"}}],
            "users": [{"name": "u", "user": user}],
            "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
            "current-context": "x",
        }
        self.scratch.write(KUBECONFIG, json.dumps(document))

    def issue_certificate(self, days=30):
        """Into one file behind a link, as the kubelet does. Returns a kubeconfig's user."""
        name, subject = uuid.uuid4().hex, f"/O=system:nodes/CN=system:node:{self.name}"
        issued = self.plane.pki.issue(name, subject, days=days)
        text = issued.certificate.read_text() + issued.key.read_text()
        file = self.scratch.write(f"/var/lib/kubelet/pki/{name}.pem", text)
        file.with_name("next").symlink_to(file)
        current = file.with_name("next").replace(file.with_name("kubelet-client-current.pem"))
        return {"client-certificate": str(current), "client-key": str(current)}

    async def run(self, manifest, **options):
        """Start a pod, and return its container."""
        container = Container(self.scratch, await self.cluster.run_pod(manifest), **options)
        self.runtime.containers[container.id] = container
        if "argv" not in options:
            await until(f"{container.name} to start", lambda: container.up)
        return container

    async def restart(self, name):
        """Do the kubelet's part for a pod that was stopped in place."""
        container = Container(self.scratch, await self.cluster.set_phase(name, "Running"))
        self.runtime.containers[container.id] = container
        await until(f"{name} to start", lambda: container.up)

    async def run_all(self, manifests, **options):
        slots = asyncio.Semaphore(8)

        async def run(manifest):
            async with slots:
                return await self.run(manifest, **options)

        return await asyncio.gather(*map(run, manifests))

    def running(self):
        return [each.name for each in self.runtime.containers.values() if each.running]

    async def protect(self, wrapper=()):
        """Start the agent, and wait until it knows every pod."""
        await self.agent.start(wrapper)
        await self.protected()

    async def protected(self):
        def settled():
            line = self.agent.notified.get("STATUS", "")
            return line.startswith(f"Protecting {len(self.running())} pod") and "API" not in line

        await until("the agent to protect every pod", settled)
        await until("the lock", lambda: self.logind.locks)

    @property
    def boot_id(self):
        return self.scratch("/proc/sys/kernel/random/boot_id").read_text().strip()

    async def publishes(self, **fields):
        """Wait until the agent has said this on its Node, and return all that it has said."""

        async def find():
            said = await self.cluster.published()
            return all(said.get(key) == value for key, value in fields.items()) and said

        return await until(f"{self.name} to publish {fields}", find, every=0.1)

    async def released(self):
        await until("the lock's release", lambda: not self.logind.locks)

    async def shut_down(self):
        """Announce a shutdown, and wait for as long as the agent holds it up."""
        assert self.logind.locks
        await self.logind.announce()
        await self.released()

    async def returned(self):
        """Wait until nothing of a drain is left."""

        async def clean():
            return not await self.cluster.marks() and self.kubelet.running

        await until("the node to be put back", clean, every=0.1)

    async def power_cycle(self):
        """Up to the point at which the agent would start."""
        await self._kill_agent()
        self.agent.empty_store()
        await self.released()
        await self.kubelet.process.kill()
        self.scratch.new_boot()
        self.logind.preparing, self.systemd.state = False, "running"
        self.kubelet.start()

    async def start_bus(self):
        await self.bus.start()
        await self.systemd.connect()
        await self.logind.connect()

    async def stop_bus(self):
        await self.bus.stop()
        await self.systemd.disconnect()
        await self.logind.disconnect()

    async def report(self):
        """The pods of the last drain, by name."""
        done = await self.agent.command("report", "-o", "json")
        return {pod["name"]: pod for pod in done.json()["pods"]}

    def _make_kubelet(self):
        return Kubelet(self.scratch, self.cluster, self.runtime, self.name)

    async def _join_cluster(self, stack):
        self.cluster = Cluster(self.plane, self.name)
        stack.push_async_callback(self.cluster.close)
        # The server tracks who owns each field only of an object that began with some.
        fresh = {"metadata": {"name": self.name}, "spec": {"providerID": "test"}}
        await self.cluster.request("POST", "/api/v1/nodes", fresh)
        await self.cluster.request("POST", "/api/v1/namespaces", {"metadata": fresh["metadata"]})
        self.wire = Wire(self.plane.port)
        await self.wire.listen(self.network)
        stack.push_async_callback(self.wire.refuse)
        self.user = self.issue_certificate()
        self.write_kubeconfig(self.user)

    async def _kill_agent(self):
        if self.agent.process:
            await self.agent.process.kill()

    def _note_release(self):
        self.left_running = self.running()
