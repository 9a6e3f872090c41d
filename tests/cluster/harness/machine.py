"""A node that really goes down when its agent asks logind, and boots again."""

import asyncio
import time

from tests.cluster.harness.kubelet import StandInKubelet
from tests.integration.harness.node import Node
from tests.integration.harness.waiting import cancel, until
from tests.integration.harness.wire import Wire

CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


class Machine(Node):
    def __init__(self, plane, name, *, labels=None):
        super().__init__(plane, name)
        self._labels = {"kubernetes.io/hostname": name, **(labels or {})}
        self.member, self.etcd_starts_after, self.off_for = None, 0, 1
        self.may_boot = asyncio.Event()
        self.may_boot.set()
        self.down_at, self.boots = [], 0

    async def __aenter__(self):
        await super().__aenter__()
        self.scratch.write("/etc/kernel/postinst.d/notify", "touch /run/reboot-required")
        taints = [{"key": CONTROL_PLANE, "effect": "NoSchedule"}] * (CONTROL_PLANE in self._labels)
        patch = {"metadata": {"labels": self._labels}, "spec": {"taints": taints}}
        await self.cluster.request("PATCH", self.cluster.node_path, patch)
        self._stack.push_async_callback(cancel, asyncio.create_task(self._obey_logind()))
        return self

    async def host(self, member, layout, etcd):
        """Make this the host of one of etcd's members."""
        self.member = member
        member.show_on(self.scratch, layout)
        for each in etcd.members:
            await (wire := Wire(each.port, each.port, each.address)).listen(
                self.network, each.address
            )
            self._stack.push_async_callback(wire.refuse)

    def ready_pods(self, prefix=""):
        containers = self.runtime.containers.values()
        return [
            c.name for c in containers if self.kubelet.is_ready(c) and c.name.startswith(prefix)
        ]

    def reboot(self, *flags):
        """The kubelet here is no real one, so there is nothing for `check` to ask."""
        return self.agent.begin("reboot", "--skip-check", *flags)

    def require_reboot(self):
        self.scratch.write("/run/reboot-required", "")

    async def dry_run(self, *flags):
        done = await self.agent.command("reboot", "--skip-check", "--dry-run", "-ojson", *flags)
        return done.json()

    async def status(self):
        return (await self.agent.command("status", "-ojson")).json()

    async def warning_event(self, reason):
        async def find():
            events = await self.cluster.events()
            return [e["message"] for e in events if (e["reason"], e["type"]) == (reason, "Warning")]

        return (await until(f"the Event {reason}", find, every=0.2))[-1]

    async def back(self, times=1, patience=120):
        await until(f"{self.name} to boot", lambda: self.boots >= times, patience=patience)

    def _make_kubelet(self):
        return StandInKubelet(self.scratch, self.cluster, self.runtime, self.name)

    async def _obey_logind(self):
        while True:
            await until("a reboot", lambda: self.logind.preparing, every=0.05, patience=10_000)
            await self.released()
            await asyncio.sleep(0.5)  # for the command to see that the host is going down
            self.down_at.append(time.monotonic())
            await self._kill_agent()
            self.agent.empty_store()
            await self.kubelet.lose_power()
            if self.member and self.member.process.running:
                await self.member.stop()
            await asyncio.sleep(self.off_for)
            await self.may_boot.wait()
            self.scratch.new_boot()
            self.scratch("/run/reboot-required").unlink(missing_ok=True)
            self.logind.preparing = False
            self.kubelet.start()
            await self.agent.start()
            if self.member:
                await asyncio.sleep(self.etcd_starts_after)
                self.member.process.start()
            self.boots += 1
