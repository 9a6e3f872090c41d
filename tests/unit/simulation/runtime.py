"""The container runtime, the containers' processes, and the pods' volumes."""

import asyncio
import errno

from agent.core.errors import ContainerError, HostError
from agent.core.pods import CRITICAL_PRIORITY, CSI_VOLUME, Pod
from agent.runtime.cri import TIMEOUT
from agent.system.waiting import now, until_deadline
from tests.unit.simulation.scenario import NEVER, RUNTIME_FAULTS
from tests.unit.simulation.world import take


def _as_cri_shows(pod):
    return Pod(
        pod.namespace,
        pod.name,
        pod.local_uid,
        priority=CRITICAL_PRIORITY if pod.namespace == "kube-system" else 0,
        grace=pod.grace,
        static_uid=pod.static_uid,
        persistent=True,
        labels=pod.labels,
        in_api=False,
    )


class Runtime:
    def __init__(self, world):
        self._world = world
        self._visible = world.scenario.processes_visible
        self.prepared = True

    async def _call(self, box=None):
        fault = self._world.broken(*RUNTIME_FAULTS)
        hangs = fault == "runtime-hangs" or (box and box.tenant.calls_hang)
        if hangs or fault:
            if box:
                box.note("drop a call")
            await asyncio.sleep(TIMEOUT if hangs else 0)
            if box:
                box.note("fail a call")
            why = "the runtime did not answer in time" if hangs else "cannot reach the runtime"
            raise ContainerError(why)
        await asyncio.sleep(self._world.scenario.latency)

    async def pods(self, known):
        strangers = {box.pod.local_uid: box.pod for box in self._world.running()}
        strangers = [pod for uid, pod in strangers.items() if uid not in known]
        # The real adapter remembers the static pods' sandboxes from before the drain.
        if not self._visible or any(not (self.prepared and pod.static) for pod in strangers):
            await self._call()
        return [_as_cri_shows(pod) for pod in strangers]

    async def running(self, pod):
        if not self._visible:
            await self._call()
        return [box.handle for box in self._world.running(pod.local_uid)]

    async def exited(self, container):
        await self._world.boxes[container.id].gone.wait()
        if not self._visible:
            await take(NEVER if self._world.broken(*RUNTIME_FAULTS) else 0.1)

    async def run_hook(self, _pod, container, seconds, ran_for):
        if ran_for is None and not await until_deadline(now() + seconds, self.hook(container)):
            raise ContainerError("it used up the grace period")

    async def hook(self, container):
        box = self._world.boxes[container.id]
        await self._call(box)
        await box.hook()

    def signal(self, container, *, guess=False):
        if self._visible:
            self._world.boxes[container.id].terminate()
        return self._visible

    async def stop(self, container, grace):
        """Like containerd: one stop signal ever, and a cancelled call kills nothing."""
        box = self._world.boxes[container.id]
        await self._call(box)
        if not box.signalled_by_runtime:
            box.signalled_by_runtime = True
            box.terminate()
        if not await until_deadline(now() + grace, box.gone.wait()):
            await self._call(box)
            box.kill()
            await box.gone.wait()

    async def kill(self, container):
        box = self._world.boxes[container.id]
        box.doomed = True  # whether or not the runtime obeys, the agent can do no more
        box.note("try to kill")
        if not self._visible:
            await self._call(box)
        box.kill()

    async def was_killed(self, container_id):
        await self._call()
        if container_id not in self._world.boxes:
            raise ContainerError("no such container")
        return self._world.boxes[container_id].killed

    def kill_leftovers(self, uids):
        for uid in uids:
            for box in self._world.running(uid):
                box.note("sweep")

    def mount_names(self, uids):
        return set(uids)


class Volumes:
    def __init__(self, world):
        self._world = world

    async def mounted(self, pod):
        return [f"/volumes/{pod.name}"] if pod.name in self._world.mounted else []

    def attachments(self, pod):
        return [CSI_VOLUME + pod.name] if pod.name in self._world.mounted else []

    async def unmount(self, pod, seconds):
        if self._world.tenants[pod.name].unmount_raises:
            raise OSError(errno.EMFILE, "Too many open files")
        if not await until_deadline(now() + seconds, self.take_off(pod)):
            raise HostError("it did not end in time")

    async def detach_leftovers(self, uids, _names, _seconds):
        for uid in uids:
            self._world.note("detach", uid, str(len(self._world.running(uid))))
        return len(uids)

    async def take_off(self, pod):
        await take(self._world.tenants[pod.name].unmount_takes)
        self._world.mounted.discard(pod.name)
        self._world.note("unmount", pod.name)
