"""Plays a scenario against the real daemon, on virtual time, and gathers the evidence."""

import asyncio
import shutil
import signal
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

from structlog.testing import capture_logs

from agent.system.waiting import now, sleep_until, until_deadline
from tests.unit.simulation.agent import AgentUnit, simulated_host
from tests.unit.simulation.api import Api
from tests.unit.simulation.evidence import Evidence, Moment
from tests.unit.simulation.host import Host
from tests.unit.simulation.kubelet import Kubelet
from tests.unit.simulation.loop import VirtualLoop
from tests.unit.simulation.requests import Request, from_call
from tests.unit.simulation.runtime import Runtime, Volumes
from tests.unit.simulation.scenario import BAD_FILE, NEVER, TRIGGER_AT
from tests.unit.simulation.world import World

MENDED_AFTER, RECONNECT, SETTLED_AFTER = 20, 10, 45
UNCOUNTED = ("drop a call",)  # these change nothing on the node, so no crash is timed by them


class Story:
    def __init__(self, scenario, folder, log):
        self.scenario, self.world = scenario, World(scenario)
        self.api, self.runtime = Api(self.world), Runtime(self.world)
        self.volumes = Volumes(self.world)
        self.kubelet = Kubelet(self.world, self.api, self.runtime, self.volumes)
        self.host = Host(self.world, self.kubelet)
        self.agent = AgentUnit(self.host, self.api, self.runtime, self.volumes, folder)
        self.evidence = Evidence(scenario, self.world.diary, log, self.api.marks())
        self._countdown, self._start_dropped = [], False
        self.world.on_note = self._count_down

    async def play(self):
        loop, scenario, evidence = asyncio.get_running_loop(), self.scenario, self.evidence
        try:
            await self._set_up()
            if scenario.earlier:
                await self._drain_earlier(scenario.earlier)
            await sleep_until(TRIGGER_AT)
            evidence.lock_held_at_trigger = self.host.lock.held
            self._countdown = list(scenario.crashes)
            self.world.note("trigger" if scenario.trigger else "no trigger")
            await self._request()
            await asyncio.sleep(MENDED_AFTER)
            self._mend()
            await asyncio.sleep(SETTLED_AFTER)
            evidence.end, last = self._moment(), self.agent.process
            self.agent.stop()
            await until_deadline(now() + 60, self.agent.exited.wait())
            await asyncio.sleep(1)
            left = (task for task, owner in loop.owners.items() if owner is last and last)
            evidence.leftovers = [task.get_name() for task in left if not task.done()]
            evidence.leftovers += loop.complaints
            return replace(evidence, diary=list(evidence.diary), log=list(evidence.log))
        finally:
            await loop.unwind()

    async def _request(self):
        await (self._shut_down() if self.scenario.shutdown else self._drain_by_hand())

    async def _set_up(self):
        scenario, world = self.scenario, self.world
        self.evidence.kubelet_ran = not scenario.has("kubelet-down")
        if self.evidence.kubelet_ran:
            self.kubelet.start_unit(at_once=True)
        for forged in scenario.forged_pods:
            self.api.put(forged.name, forged)
        for tenant in scenario.tenants:
            world.later(tenant.arrives_at - now(), self._admit, tenant)
        await asyncio.sleep(0.1)
        self.agent.saved_pods = dict(self.api.pods) if scenario.saved_list else {}
        for fault, time in scenario.lasts.items():
            world.later(scenario.faults[fault] + time + 0.001 - now(), self._recover, fault)
        world.later(scenario.faults.get("agent-frozen", NEVER) - now(), self._freeze_agent)
        world.later(scenario.bad_file_at - now(), self._reload, BAD_FILE)
        world.later(scenario.uncordoned_at - now(), self._uncordon)
        await sleep_until(scenario.begins_at - 1)
        self.agent.start()
        await sleep_until(scenario.begins_at)

    async def _drain_earlier(self, earlier):
        self.world.note("earlier drain")
        self._ask("Drain", "bt", earlier.whole, (earlier.limit or 0) * 1e6)
        if earlier.reload_to:
            await asyncio.sleep(earlier.before / 2)
            self._reload(earlier.reload_to)
        if earlier.resumed:
            await sleep_until(TRIGGER_AT - 0.003)
            self.world.note("resume")
            self._ask("Resume")

    async def _drain_by_hand(self):
        scenario = self.scenario
        if scenario.trigger:
            self._ask("Drain", "bt", scenario.whole, (scenario.limit or 0) * 1e6)
        await sleep_until(min(scenario.cancelled_at, TRIGGER_AT + scenario.available + 5))
        while scenario.cancelled_at == NEVER and self.world.broken("agent-frozen"):
            await asyncio.sleep(5)
        self.evidence.drained, self._countdown = self._moment(), []
        if not await until_deadline(now() + MENDED_AFTER, self._agent_answers()):
            self._mend()
            await until_deadline(now() + MENDED_AFTER, self._agent_answers())
        self.world.note("cancel")
        self._ask("Resume")

    async def _shut_down(self):
        host, scenario = self.host, self.scenario
        gives_up_at = TRIGGER_AT + (host.limit or scenario.settings.wanted + 5)
        kind = "shutdown" if scenario.trigger == "logind" else "bypass"
        self.evidence.requests.append(Request(kind, now(), host.limit))
        if scenario.trigger == "logind":
            host.preparing = True
            self._announce()
            if not await until_deadline(min(scenario.cancelled_at, gives_up_at), self._released()):
                self.evidence.drained = self._moment()
            if now() >= scenario.cancelled_at:
                await self._cancel()
                return
        # A start that systemd drops here is not the agent's to make up for.
        self._start_dropped = self.kubelet.wanted and self.kubelet.going
        host.stopping, self.kubelet.wanted = True, False
        self.world.note("systemd stops")
        self.agent.stop()
        gives_up_at = now() + scenario.settings.wanted + 25
        cancelled_at = scenario.cancelled_at if scenario.trigger == "systemd" else NEVER
        if await until_deadline(min(cancelled_at, gives_up_at), self.agent.exited.wait()):
            self.evidence.released_at = min(self.evidence.released_at, now())
        self.evidence.drained = self.evidence.drained or self._moment()
        await (self._cancel() if now() >= cancelled_at else self._reboot())

    async def _released(self):
        await self.host.lock.free.wait()
        self.evidence.released_at, self.evidence.drained = now(), self._moment()

    async def _cancel(self):
        host, agent, self._countdown = self.host, self.agent, []
        self.world.note("cancel")
        if host.stopping:
            self.kubelet.wanted = self.evidence.kubelet_ran and bool(self.kubelet.process)
        host.preparing = host.stopping = False
        if self._start_dropped:
            self.kubelet.start_unit()
        if self.scenario.trigger == "logind" and self.scenario.latency < 0.1:
            self._announce()  # from systemd 257, there is no such signal
        if agent.being_stopped:
            await until_deadline(now() + 300, agent.exited.wait())
            agent.being_stopped = False
            self.world.note("start the agent", by="agent" if host.restart_asked else "root")
            agent.start()

    async def _reboot(self):
        host, agent, self._countdown = self.host, self.agent, []
        self.world.note("power off")
        agent.kill()
        self.kubelet.power_off()
        self.world.power_off()
        host.lock.free.set()
        host.preparing = host.stopping = agent.being_stopped = False
        if not self.scenario.soft_reboot:
            host.boot_id = self.kubelet.boot_id = "second"
            shutil.rmtree(agent.folder, ignore_errors=True)
        await asyncio.sleep(10)
        for name, pod in self.api.pods.items():
            if name in self.world.tenants and not pod.status.terminating:
                self.world.start(self.world.tenants[name])
        self.evidence.kubelet_ran = True
        self.kubelet.start_unit()
        agent.start()

    def _moment(self):
        agent, status = self.agent, None
        if agent.process and agent.bus and agent.bus.on_call:
            status = agent.bus.on_call.__self__._status()
        record = agent.report()
        report, exit_status = agent.as_printed(record)
        return Moment(
            report=report,
            exit_status=exit_status,
            at=now(),
            boxes=list(self.world.boxes.values()),
            running=[box for box in self.world.running() if not box.doomed],
            marks=self.api.marks(),
            objects=dict(self.api.pods),
            events=list(self.api.events.values()),
            record=record,
            status=status,
            lock_held=self.host.lock.held,
            kubelet_running=self.kubelet.running,
        )

    def _ask(self, *call):
        self.evidence.requests.append(request := from_call(now(), *call))

        def answered(error):
            request.refusal = error
            self.world.note(f"answer {call[0]}", detail=error)

        if self.agent.answers:
            self.agent.bus.ask(answered, *call)
        else:
            answered("the agent is not running")

    async def _agent_answers(self):
        while not self.agent.answers:
            await asyncio.sleep(0.25)

    def _announce(self):
        if self.agent.process and self.agent.bus and self.agent.bus.on_signal:
            self.agent.bus.announce(self.host.preparing)

    def _admit(self, tenant):
        up = self.kubelet.running and not self.api.outage() and not self.evidence.drained
        if not tenant.arrives_at or up:
            self.world.start(tenant)
            self.api.put(tenant.pod.name, tenant.pod)
            self.api.node["status"]["volumesInUse"] += self.volumes.attachments(tenant.pod)

    def _reload(self, settings):
        if self.host.settings_file != BAD_FILE:
            self.host.settings_file = settings
        if self.agent.process and self.agent.process.handlers:
            self.world.note("reload")
            self.agent.signal(signal.SIGHUP)

    def _uncordon(self):
        if not self.scenario.cordoned:
            self.api.uncordon()

    def _freeze_agent(self):
        if self.agent.process and not self.evidence.drained:
            self.world.note("freeze the agent")
            self.agent.process.frozen = True

    def _recover(self, fault):
        if fault == "agent-frozen" and self.agent.process:
            self.agent.process.thaw()
        if self.api.watch:
            self.api.watch.catch_up()
        self.kubelet.look()

    def _mend(self):
        self.world.mended = True
        self._recover("agent-frozen")
        # A shutdown that came and went while no agent ran leaves a drain by hand for root to undo.
        report = self.agent.report()
        if self.scenario.shutdown and report and not report.state.shutting_down:
            self.world.later(0 if self.agent.answers else RECONNECT, self._ask, "Resume")
        # A reload to 0s rightly leaves the node with no lock, so root takes that back.
        if self.scenario.earlier and self.scenario.earlier.reload_to:
            self.host.settings_file = None
            self._reload(self.scenario.settings)

    def _count_down(self, what):
        if self._countdown and self.agent.process and what not in UNCOUNTED:
            self._countdown[0] -= 1
            if self._countdown[0] <= 0:
                del self._countdown[0]
                self.world.later(0, self.agent.crash)


def play(scenario, story=Story):
    loop = VirtualLoop(start=min(scenario.begins_at, TRIGGER_AT - 5) - 5)

    def add_time(_logger, _level, entry):
        return entry | {"at": loop.time()}

    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as folder,
        capture_logs([add_time]) as log,
        simulated_host(),
        mock.patch("agent.drain.pods.crowd.CROWD", scenario.crowd),
        mock.patch("agent.daemon.node.leftovers.FEW", scenario.crowd),
    ):
        try:
            return loop.run_until_complete(story(scenario, Path(folder, "run"), log).play())
        finally:
            loop.close()
