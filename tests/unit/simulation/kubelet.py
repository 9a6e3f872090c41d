"""A kubelet: it ends deleted pods, slowly, and restarts any other container that exits."""

import asyncio
import contextlib
import signal

from agent.core.errors import ContainerError
from agent.core.pods import CSI_VOLUME
from agent.host.kubelet import process
from agent.system.waiting import now, sleep_until, until_deadline
from tests.unit.simulation.loop import Process

STARTS_IN, HEARS_AFTER, REPORTS_AFTER, REMOVES_AFTER, RESTARTED_AFTER = 2, 0.3, 3, 8, 1
OWN_SHUTDOWN = 4  # the time that its own graceful shutdown gives to all the pods together


class Kubelet:
    """Its process and its unit."""

    def __init__(self, world, api, runtime, volumes):
        self._world, self._api, self._runtime, self._volumes = world, api, runtime, volumes
        self.process, self.wanted, self.boot_id = None, False, "first"
        self._ending, self._up_at = set(), 0
        self.going = False  # the last process has been told to exit
        self.names = (
            {100: "k3s", 101: "containerd"} if world.scenario.one_unit else {100: "kubelet"}
        )
        self.watchdog = world.scenario.watchdog
        api.kubelet = self
        api.on_delete, world.on_exit = self.look, lambda _: self.look()

    @property
    def running(self):
        return bool(self.process and not self.process.frozen)

    @property
    def holds_a_lock(self):
        return self._world.scenario.standby and bool(self.process)

    def shut_down_pods(self):
        """Its own graceful shutdown, when logind announces one."""
        if self.holds_a_lock:
            self.process.call(self._shut_down_pods)

    def _shut_down_pods(self):
        if self.going or not self.process:
            return
        for pod in {box.pod.name: box.pod for box in self._world.running()}.values():
            self._world.note("shut down", pod.name)
            self._ending.add(pod.name)
            boxes = self._world.running(pod.local_uid)
            for box in boxes:
                self.process.spawn(self._stop(box, boxes, now() + OWN_SHUTDOWN))

    def start_unit(self, *, at_once=False):
        self.wanted = True
        if not self.process:
            self._world.note("start the kubelet")
            self.going = False
            self.process = Process(asyncio.get_running_loop(), "kubelet")
            self._ending, self._up_at = set(), now() + (0 if at_once else STARTS_IN)
            self.process.spawn(self._start())

    def stop_unit(self):
        self.wanted = False
        self.signal(signal.SIGTERM)
        self.signal(signal.SIGCONT)

    def signal(self, number):
        if not (target := self.process):
            return
        if number == signal.SIGSTOP and not target.frozen:
            self._world.note("freeze the kubelet")
            target.frozen = True
        elif number == signal.SIGCONT and target.frozen:
            self._world.note("thaw the kubelet")
            target.thaw()
        elif number == signal.SIGTERM:
            self._world.note("stop the kubelet")
            self.going = True
            self._world.later(0.2, self._exit, target)
        elif number == signal.SIGKILL:
            self._world.note("stop the kubelet")
            self.going = True
            self._exit(target)

    def power_off(self):
        self.wanted = False
        self._exit(self.process)

    def look(self):
        if self.process:
            self.process.call(self._sync)

    def _exit(self, target):
        if target and target is self.process:
            target.kill()
            self.process = None
            self._world.later(RESTARTED_AFTER, lambda: self.wanted and self.start_unit())

    async def _start(self):
        await sleep_until(self._up_at)
        self._sync()
        while self._api.outage():
            await asyncio.sleep(1)
        self._api.node["status"]["nodeInfo"]["bootID"] = self.boot_id

    def _sync(self):
        if now() < self._up_at:
            return
        for name, pod in self._api.pods.items():
            tenant = self._world.tenants.get(name)
            if not tenant or name in self._ending or pod.status.finished:
                continue
            boxes = [self._world.boxes.get(each) for each in tenant.pod.status.container_ids]
            exited = [box for box in boxes if box and box.gone.is_set()]
            if pod.status.terminating:
                if not self._world.broken("kubelet-deaf") and not self._api.outage():
                    self._ending.add(name)
                    self.process.spawn(self._end(tenant.pod, self._api.graces[name]))
            elif exited and pod.controller == "VirtualMachineInstance":
                self._ending.add(name)
                self.process.spawn(self._tidy_up(tenant.pod, self._world.running(pod.local_uid)))
            elif exited:
                self._ending.add(name)
                exited[0].note("restart")

    async def _end(self, pod, grace):
        await asyncio.sleep(self._world.scenario.latency + HEARS_AFTER)
        ends_at, boxes = now() + grace, self._world.running(pod.local_uid)
        await asyncio.gather(*(self._stop(box, boxes, ends_at) for box in boxes))
        await self._tidy_up(pod, boxes)
        await asyncio.sleep(REMOVES_AFTER)
        self._api.put(pod.name, None)

    async def _tidy_up(self, pod, boxes):
        for box in boxes:
            await box.gone.wait()
        if pod.name in self._world.mounted:
            await self._volumes.take_off(pod)
        await asyncio.sleep(REPORTS_AFTER)
        while self._api.outage():
            await asyncio.sleep(1)
        self._api.set_status(pod.name, finished=True)
        with contextlib.suppress(ValueError):
            self._api.node["status"]["volumesInUse"].remove(CSI_VOLUME + pod.name)
        self._world.note("release", pod.name)

    async def _stop(self, box, boxes, ends_at):
        with contextlib.suppress(ContainerError):
            if box.behaviour.hook:
                await until_deadline(ends_at, self._runtime.hook(box.handle))
        if box.name != "main":
            for other in boxes:
                if other.name == "main" or other.name > box.name:
                    await until_deadline(ends_at, other.gone.wait())
        with contextlib.suppress(ContainerError):
            await self._runtime.stop(box.handle, max(2, ends_at - now()))


class KubeletAdapter(process.Kubelet):
    """The agent's real adapter, over the simulated process."""

    def __init__(self, systemd, kubelet):
        super().__init__(None, systemd, "kubelet.service")
        self._kubelet = kubelet

    def _processes(self):
        return self._kubelet.names if self._kubelet.process else {}

    def longest_freeze(self):
        return self._kubelet.watchdog / 2 - 2

    def _process_state(self, _pid):
        return "S" if self._kubelet.running else "T"

    def _signal(self, number):
        self._kubelet.signal(number)
