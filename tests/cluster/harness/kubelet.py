"""A stand-in kubelet that a real scheduler and real controllers can work with."""

import asyncio
import contextlib
import time

import aiohttp

from tests.integration.harness.container import Container
from tests.integration.harness.kubelet import Kubelet
from tests.integration.harness.waiting import cancel
from tests.rig.api import ApiError

READY_AFTER = "test.invalid/ready-after"  # a pod's annotation, in seconds
_ROOM = {"cpu": "8", "memory": "8Gi", "pods": "110"}
RECONCILES_EVERY = 10
# The unit, the name of the kubelet's process, and those of the unit's other processes.
_LAYOUTS = {
    "k3s": ("k3s.service", "k3s-server", "containerd"),
    "rke2": ("rke2-agent.service", "kubelet", "rke2", "containerd"),
}
# The first few networks are those of the guests, which a namespace of the rig routes to them.
_addresses = (f"198.18.{number // 250}.{number % 250 + 1}" for number in range(4000, 60_000))


class StandInKubelet(Kubelet):
    """It runs each pod that is bound to its node as one process, and reports as a real one does."""

    def __init__(self, *arguments):
        self._pods, self._starting, self._beating = {}, {}, None
        self.ready = set()  # the names of the pods that are really ready
        self.is_well, self._layout = True, None
        self._by_address, self._reports = {}, {}
        self.beside = {}  # the unit's other processes, by name
        self.reconcile_in(RECONCILES_EVERY)
        super().__init__(*arguments)

    def start(self):
        super().start()
        self._lay_out()
        self._beating = self._beating or asyncio.create_task(self._beat())

    def laid_out_as(self, name):
        self._layout = _LAYOUTS.get(name)
        self._lay_out()
        return self

    def _lay_out(self):
        if not self._layout:
            return
        unit, own, *others = self._layout
        scratch, cgroup = self._scratch, f"system.slice/{unit}"
        flags = scratch(f"/proc/{self.process.pid}/cmdline").read_text()
        self.process.on_end()
        self.beside = {n: scratch.spawn(["sleep", "infinity"], "/test/beside.log") for n in others}
        for name, process in {**self.beside, own: self.process}.items():
            scratch.show(process, cgroup, comm=f"{name}\n", cmdline=flags * (name == own))
        scratch(f"/proc/{self.process.pid}/fd").symlink_to(self.process.proc / "fd")
        pids = (str(each.pid) for each in (self.process, *self.beside.values()))
        scratch.write(f"/sys/fs/cgroup/{cgroup}/cgroup.procs", "\n".join(pids))

    def reconcile_in(self, seconds):
        self._reconciles_at = time.monotonic() + seconds

    def serves(self, address):
        container = self._by_address.get(address)
        return bool(container) and self.is_ready(container)

    async def close(self):
        await cancel(self._beating, *self._starting.values())
        await super().close()

    async def lose_power(self):
        await self.process.kill()
        await cancel(*self._starting.values())
        for container in self._runtime.containers.values():
            await container.process.kill()
        self._starting, self._runtime.containers = {}, {}

    def is_ready(self, container):
        return container.running and not container.signals and container.id in self.ready

    async def report_node(self, ready):
        boot_id = self._scratch("/proc/sys/kernel/random/boot_id").read_text().strip()
        condition = {"type": "Ready", "status": ready, "lastHeartbeatTime": _time()}
        path = f"{self._cluster.node_path}/status"
        status = {"capacity": _ROOM, "allocatable": _ROOM, "nodeInfo": {"bootID": boot_id}}
        await self._patch(path, {**status, "conditions": [condition]})

    async def _beat(self):
        last, last_at = None, 0
        while True:
            if self.running:
                state = self.process, self.is_well
                if state != last or time.monotonic() > last_at + 10:
                    await self.report_node(str(self.is_well))
                    last, last_at = state, time.monotonic()
                for uid, pod in list(self._pods.items()):
                    self._sync(uid, pod)
                if time.monotonic() > self._reconciles_at:
                    self.reconcile_in(RECONCILES_EVERY)
                    await self._reconcile()
            await asyncio.sleep(0.05)

    async def _reconcile(self):
        """A real kubelet puts right a condition that somebody else has changed."""
        for container in list(self._runtime.containers.values()):
            if self.is_ready(container) and container.uid not in self._ending:
                conditions = self._pods[container.uid]["status"].get("conditions", [])
                if any(each.get("reason") == "NodeShutdown" for each in conditions):
                    await self._reports[container.uid](True)

    async def _follow(self):
        while True:
            with contextlib.suppress(aiohttp.ClientError, ValueError):
                async for pod in self._cluster.watch_pods(self._node_name, "/api/v1/pods"):
                    self._pods[pod["metadata"]["uid"]] = pod
            await asyncio.sleep(0.2)

    def _sync(self, uid, pod):
        if uid in self._ending or pod["status"].get("phase") in ("Succeeded", "Failed"):
            return
        if (grace := pod["metadata"].get("deletionGracePeriodSeconds")) is not None:
            self._ending[uid] = asyncio.create_task(self._end(pod, grace))
        elif uid not in self._starting:
            self._starting[uid] = asyncio.create_task(self._run(pod))

    async def _run(self, pod):
        container, address = Container(self._scratch, pod), next(_addresses)
        self._runtime.containers[container.id] = self._by_address[address] = container
        status = {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}
        own = {"name": "main", "containerID": f"containerd://{container.id}", "image": "none"}

        async def report(ready):
            conditions = [{"type": "Ready", "status": str(ready), "lastTransitionTime": _time()}]
            statuses = [{**own, "imageID": "", "ready": ready, "restartCount": 0}]
            now = {**status, "conditions": conditions, "containerStatuses": statuses}
            await self._patch(f"{_path(pod)}/status", now)

        self._reports[container.uid] = report
        await report(False)
        await asyncio.sleep(float(pod["metadata"].get("annotations", {}).get(READY_AFTER, 0.2)))
        self.ready.add(container.id)
        await report(True)

    async def _end(self, pod, grace):
        uid = pod["metadata"]["uid"]
        if starting := self._starting.pop(uid, None):
            await cancel(starting)
        for container in list(self._runtime.containers.values()):
            if container.uid == uid:
                await self._runtime.stop_container(container, grace)
        await self._send(
            "DELETE", _path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
        )

    async def _patch(self, path, status):
        await self._send("PATCH", path, {"status": status})

    async def _send(self, *request):
        while True:
            try:
                await self._cluster.request(*request)
            except ApiError as error:
                if error.status in (404, 409):  # the object has gone
                    return
                if error.status < 429:
                    raise
            except aiohttp.ClientError:
                pass
            else:
                return
            await asyncio.sleep(0.2)


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _time():
    return time.strftime("%FT%TZ", time.gmtime())
