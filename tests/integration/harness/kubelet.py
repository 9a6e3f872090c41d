"""A kubelet: a process for the agent to find and stop, which ends deleted pods while it runs."""

import asyncio
import signal

from tests.integration.harness.waiting import cancel

KUBECONFIG = "/etc/kubernetes/kubelet.conf"


class Kubelet:
    """It leaves the objects of ended pods alone, as the real one does for many seconds."""

    def __init__(self, scratch, cluster, runtime, node_name):
        self._scratch, self._cluster, self._runtime = scratch, cluster, runtime
        self._node_name = node_name
        self._ending = {}
        self._watch = asyncio.create_task(self._follow())
        self.start()

    @property
    def running(self):
        """Neither dead nor frozen."""
        return self._state() not in "TZ"

    @property
    def frozen(self):
        return self._state() == "T"

    def _state(self):
        lines = (self.process.proc / "status").read_text().splitlines()
        status = dict(line.split(":", 1) for line in lines)
        # SIGKILL wakes a frozen process, which then seems to run until it gets the CPU to die.
        killed = int(status["ShdPnd"], 16) >> (signal.SIGKILL - 1) & 1
        return "Z" if killed else status["State"].split()[0]

    def start(self):
        flags = ["kubelet", f"--kubeconfig={KUBECONFIG}", f"--hostname-override={self._node_name}"]
        self.process = self._scratch.spawn(["sleep", "infinity"], "/test/kubelet.log")
        cgroup = "system.slice/kubelet.service"
        self._scratch.show(self.process, cgroup, comm="kubelet\n", cmdline="\0".join(flags))

    async def close(self):
        await cancel(self._watch, *self._ending.values())

    async def _follow(self):
        async for pod in self._cluster.watch_pods(self._node_name):
            uid, grace = pod["metadata"]["uid"], pod["metadata"].get("deletionGracePeriodSeconds")
            while self.frozen:  # it catches up when it is thawed
                await asyncio.sleep(0.02)
            if grace is not None and uid not in self._ending and self.running:
                self._ending[uid] = asyncio.create_task(self._end(pod, grace))

    async def _end(self, pod, grace):
        own = pod["spec"]["terminationGracePeriodSeconds"]
        for container in list(self._runtime.containers.values()):
            if container.uid == pod["metadata"]["uid"]:
                await self._runtime.stop_container(container, grace or own)
        if self.running:
            await self._cluster.set_phase(pod["metadata"]["name"], "Succeeded")
