"""One node of a simulated cluster: the real daemon on a host that reboots, fails and boots."""

import asyncio
import shutil

from agent.core.settings import Settings
from agent.system.waiting import first_done, now, sleep_until
from tests.unit.cluster_simulation.etcd import Client
from tests.unit.simulation.agent import AgentUnit
from tests.unit.simulation.api import Api
from tests.unit.simulation.host import Host
from tests.unit.simulation.kubelet import STARTS_IN, Kubelet
from tests.unit.simulation.runtime import Runtime, Volumes
from tests.unit.simulation.scenario import NEVER, Scenario, tenant
from tests.unit.simulation.setup import RELEASED_LOCK
from tests.unit.simulation.world import World, take

SEEN_DOWN_AFTER, DELETED_AFTER = 40, 150  # by the control plane, and by an autoscaler


class Machine:
    def __init__(self, plan, cluster, folder):
        self.plan, self.name, self._cluster = plan, plan.name, cluster
        self.world = world = World(self._scenario())
        self.api = Api(world, plan.name, cluster.setup)
        runtime, volumes = Runtime(world), Volumes(world)
        self.kubelet = Kubelet(world, self.api, runtime, volumes)
        self.host = Host(world, self.kubelet)
        self.agent = AgentUnit(self.host, self.api, runtime, volumes, folder / plan.name)
        self.host.hook_objects_until = plan.hook_until
        labels = self.api.node["metadata"]["labels"]
        labels["topology.kubernetes.io/zone"] = plan.zone
        labels |= {"node-role.kubernetes.io/control-plane": ""} if plan.control_plane else {}
        if plan.has_etcd:
            self.agent.find_etcd = lambda: Client(cluster.etcd, plan.name)
        cluster.setup.nodes[plan.name] = self._row
        world.on_note = lambda what: cluster.note(self, what)
        self.seen_down_at = NEVER  # from when its Node is not Ready
        self.well_at = 0  # from when its pods and its member of etcd are well
        self.is_rebooting = False  # from asking logind until it is well again
        self.answer = None  # to the request for a reboot
        self.deleted_at, self._boots = NEVER, 0

    @property
    def is_deleted(self):
        return self.name not in self._cluster.setup.nodes

    async def run(self):
        plan, later = self.plan, self.world.later
        for each in self.world.scenario.tenants:
            self.world.start(each)
            self.api.put(each.pod.name, each.pod)
            later(each.ends_at - now(), self._end_work, each.pod)
        self.api.set_status("logs", ready=not plan.daemon_is_broken)
        self.kubelet.start_unit(at_once=True)
        self.agent.start()
        later(plan.asks_at - now(), self.ask_for_reboot)
        later(plan.resumes_at - now(), self._ask, lambda _: None, "Resume")
        later(sum(plan.api_lost) + 0.001 - now(), self._regain_api)
        for at in plan.crashes_at:
            later(at - now(), self.agent.crash)
        while True:
            away_for = await first_done(self._until_shut_down(), self._until_it_fails())
            self._power_off()
            if away_for == NEVER and plan.is_deleted:
                self.deleted_at = now() + DELETED_AFTER
                later(DELETED_AFTER, self._cluster.setup.nodes.pop, self.name)
            await take(away_for)
            self._boot()

    def _scenario(self):
        plan, cluster = self.plan, self._cluster.plan
        tenants = [tenant("web", grace=5), tenant("logs", controller="DaemonSet", grace=5)]
        if plan.job_until:
            run_once = {"controller": "Workflow", "restarts": False}
            tenants.append(tenant("job", **run_once, grace=5, ends_at=plan.job_until))
        if plan.held_until:
            tenants.append(tenant("held", held=True, grace=5, ends_at=plan.held_until))
        settings = Settings(
            max_unavailable=cluster.most if cluster.level == RELEASED_LOCK else None
        )
        lost = {
            "faults": {"api-refuses": plan.api_lost[0]},
            "lasts": {"api-refuses": plan.api_lost[1]},
        }
        return Scenario(tuple(tenants), settings, "reboot", latency=cluster.latency, **lost)

    def _row(self):
        status = "NotReady" if now() >= self.seen_down_at else "Ready"
        return status, "control-plane" if self.plan.control_plane else "<none>"

    def _ask(self, on_answer, *call):
        if self.agent.answers:
            self.agent.bus.ask(on_answer, *call)

    def ask_for_reboot(self):
        def note(answer):
            self.answer = answer

        self._ask(note, "Reboot", "asts", [], self._cluster.plan.deadline * 1e6, "")

    def _end_work(self, pod):
        self.api.set_status(pod.name, finished=True)
        for box in self.world.running(pod.local_uid):
            box.exit()

    def _regain_api(self):
        if self.api.watch:
            self.api.watch.catch_up()
        self.kubelet.look()

    async def _until_shut_down(self):
        await self.host.reboot_asked.wait()
        self.is_rebooting, self.well_at = True, NEVER
        if self.agent.answers:
            self.agent.bus.announce(True)
        await self.host.lock.free.wait()
        await asyncio.sleep(3)
        return self.plan.boots_in

    async def _until_it_fails(self):
        await (
            sleep_until(self.plan.fails_at) if now() < self.plan.fails_at < NEVER else take(NEVER)
        )
        return self.plan.fails_for

    def _power_off(self):
        self.agent.being_stopped = True  # or a crash just before would start it again
        self.agent.kill()
        self.kubelet.power_off()
        self.world.power_off()
        self._cluster.etcd.up.discard(self.name)
        self._boots += 1
        self.well_at, self.seen_down_at = NEVER, min(self.seen_down_at, now() + SEEN_DOWN_AFTER)
        self.world.note("power off")

    def _boot(self):
        host, plan, boot = self.host, self.plan, self._boots
        host.lock.free.set()
        host.reboot_asked.clear()
        host.preparing = self.agent.being_stopped = False
        host.boot_id = self.kubelet.boot_id = f"boot {boot}"
        shutil.rmtree(self.agent.folder, ignore_errors=True)
        for name, pod in self.api.pods.items():
            if not (pod.status.terminating or pod.status.finished):
                self.world.start(self.world.tenants[name])
        self.api.set_status("logs", ready=False)
        self.kubelet.start_unit()
        self.agent.start()

        def in_this_boot(seconds, action):
            self.world.later(seconds, lambda: boot == self._boots and action())

        takes = [STARTS_IN]
        in_this_boot(STARTS_IN, lambda: setattr(self, "seen_down_at", NEVER))
        if plan.has_etcd:
            takes.append(plan.etcd_starts_in)
            in_this_boot(takes[-1], lambda: self._cluster.etcd.up.add(self.name))
        if not plan.daemon_is_broken:
            takes.append(plan.daemon_ready_in)
            in_this_boot(takes[-1], lambda: self.api.set_status("logs", ready=True))
        self.well_at = now() + max(takes)
        in_this_boot(max(takes), lambda: setattr(self, "is_rebooting", False))
