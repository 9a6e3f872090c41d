"""A kubelet: it ends deleted pods, slowly, and restarts any other container that exits."""

import asyncio
import contextlib
import contextvars

from agent.core.errors import ContainerError
from agent.system.waiting import now, until_deadline

HEARS_AFTER, REPORTS_AFTER, REMOVES_AFTER = 0.3, 3, 8


class Kubelet:
    def __init__(self, world, api, runtime, volumes):
        self._world, self._api, self._runtime, self._volumes = world, api, runtime, volumes
        self.was_running = self.running = "kubelet-down" not in world.scenario.faults
        self._work = []
        self._awake = asyncio.Event()
        self._awake.set()
        api.on_delete, world.on_exit = self._on_delete, self._on_exit

    async def state(self):
        return "active" if self.running else "inactive"

    @property
    def paused(self):
        return not self._awake.is_set()

    def pause(self):
        if self.running:
            self._world.note("pause the kubelet")
            self._awake.clear()
        return self.running

    def unpause(self):
        self._world.note("unpause the kubelet")
        self._awake.set()

    async def stop(self):
        await asyncio.sleep(0.2)
        if self.running:
            self._world.note("stop the kubelet")
        await self.halt()
        return "Stopped the kubelet"

    async def start(self, *, afresh):
        self._world.note("start the kubelet")
        self.running = True
        self._awake.set()

    async def halt(self):
        self.running = False
        for task in self._work:
            task.cancel()
        self._awake.set()
        await asyncio.gather(*self._work, return_exceptions=True)

    def _on_exit(self, box):
        pod = self._api.pods.get(box.pod.name)
        if self.running and pod and not pod.status.terminating:
            box.note("restart")

    def _on_delete(self, name, grace):
        if self.running and not self._world.broken("kubelet-deaf"):
            # Its own context, so that it is not taken for a task of the agent's.
            work = asyncio.create_task(self._end(name, grace), context=contextvars.Context())
            self._work.append(work)

    async def _end(self, name, grace):
        await asyncio.sleep(self._world.scenario.latency)
        await self._awake.wait()
        if self._api.outage():
            return
        await asyncio.sleep(HEARS_AFTER)
        ends_at, boxes = now() + grace, self._world.running(name)
        with contextlib.suppress(ContainerError):
            await asyncio.gather(*(self._stop(box, boxes, ends_at) for box in boxes))
        if self._world.running(name):
            return
        if name in self._world.mounted:
            await self._volumes.take_off(self._world.tenants[name].pod)
        await asyncio.sleep(REPORTS_AFTER)
        self._api.set_status(name, finished=True)
        with contextlib.suppress(ValueError):
            self._api.node["status"]["volumesInUse"].remove(name)
        await asyncio.sleep(REMOVES_AFTER)
        self._api.put(name, None)

    async def _stop(self, box, boxes, ends_at):
        with contextlib.suppress(ContainerError):
            if box.behaviour.hook:
                await until_deadline(ends_at, self._runtime.hook(box.handle))
        if box.name != "main":
            for elder in boxes:
                if elder.name == "main" or elder.name > box.name:
                    await until_deadline(ends_at, elder.gone.wait())
        with contextlib.suppress(ContainerError):
            await self._runtime.stop(box.handle, max(2, ends_at - now()))
