"""A planned reboot on virtual time, whatever may come between, and the checks of promise 11."""

import asyncio
import random
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from agent.notices.metadata import Notice
from agent.system.waiting import first_done, now, until_deadline
from tests.unit.simulation import promises, scenario, story
from tests.unit.simulation.loop import PROCESS
from tests.unit.simulation.scenario import API_FAULTS, API_HICCUPS, NEVER, TRIGGER_AT

SECONDS = ("shutdown", "notice", "withdrawn notice", "resume", "reboot", "drain")
NOTICE = 45


class PlannedStory(story.Story):
    async def _set_up(self):
        world, self._notices = self.world, []
        if self.scenario.slot_taken_until:
            self.api.set_slots(other="")
            free = self.scenario.slot_taken_until - now()
            world.later(free, lambda: self.api.set_slots(other=None))
        for tenant in self.scenario.tenants:
            world.later(tenant.ends_at - now(), self._end_work, tenant.pod)
        self.agent.read_notices = self._read_notices
        await super()._set_up()

    async def _request(self):
        host, (what, at) = self.host, self.scenario.second or ("", NEVER)
        self._ask("Reboot", "asts", list(self.scenario.flags), self.scenario.deadline * 1e6, "test")
        self.world.later(at - now(), self._second, what)
        ends_at = TRIGGER_AT + self.scenario.deadline + 30
        if not await until_deadline(ends_at, host.reboot_asked.wait()):
            self.evidence.drained, self._countdown = self._moment(), []
            if what:  # root's second request may have begun after the first had given up
                self._ask("Resume")
            return
        self._announce()
        await first_done(self._released(), asyncio.sleep(5000))
        host.stopping, self.kubelet.wanted = True, False
        self.world.note("systemd stops")
        self.agent.stop()
        await until_deadline(now() + 5000, self.agent.exited.wait())
        self._notices = []
        await self._reboot()

    def _second(self, what):
        if self.host.reboot_asked.is_set() or self.evidence.drained:
            return
        self.world.note("second", detail=what)
        if what == "shutdown":
            self.host.preparing = True
            self.host.reboot_asked.set()
        elif what.endswith("notice"):
            self._notices = [Notice("a spot notice", now() + NOTICE)]
            self.world.later(5 if what.startswith("withdrawn") else NEVER, self._notices.clear)
        elif what == "resume":
            self._ask("Resume")
        else:
            method, flags = (
                ("Reboot", []) if what == "reboot" else ("DrainWithOptions", ["keep-budgets"])
            )
            self._ask(method, "asts", flags, 0, "")

    async def _read_notices(self):
        return list(self._notices)

    def _end_work(self, pod):
        listed = self.api.pods.get(pod.name)
        if listed and not listed.status.terminating and not self.host.preparing:
            self.api.set_status(pod.name, finished=True)
            self.world.mounted.discard(pod.name)
            for box in self.world.running(pod.local_uid):
                box.exit()

    def _mend(self):
        self.world.mended = True
        self._recover("")


class _NoSession:
    async def __aenter__(self):
        return None

    async def __aexit__(self, *_):
        return None


def play(chosen):
    def readers(_metadata):
        return [PROCESS.get().unit.read_notices]

    with (
        mock.patch("agent.notices.aws.readers", readers),
        mock.patch("agent.daemon.triggers.notices.time", SimpleNamespace(time=now)),
        mock.patch(
            "agent.daemon.triggers.notices.aiohttp", SimpleNamespace(ClientSession=_NoSession)
        ),
    ):
        return story.play(chosen, PlannedStory)


def make_scenario(seed):
    dice, base = random.Random(-seed), scenario.make_scenario(seed)

    def tenant(each):
        held = dice.random() < 0.05 and not each.pod.static
        works = each.pod.controller == "Job" or held
        ends_at = TRIGGER_AT + dice.choice([2, 20, 20, 20, NEVER]) if works else NEVER
        # These faults would keep most stories from ever coming to their reboot.
        containers = tuple(replace(one, unkillable=False) for one in each.containers)
        pod = replace(each.pod, held=held, grace=min(each.pod.grace, 150))
        return replace(each, pod=pod, ends_at=ends_at, containers=containers, calls_hang=False)

    second = (
        (dice.choice(SECONDS), TRIGGER_AT + dice.uniform(0.1, 25)) if dice.random() < 0.4 else None
    )
    notices = {"aws": ""} if second and second[0].endswith("notice") else {}
    passing = {f: at for f, at in base.faults.items() if f in (*API_FAULTS, *API_HICCUPS)}
    return scenario.Scenario(
        tenants=tuple(map(tenant, base.tenants)),
        settings=replace(base.settings, max_unavailable=dice.choice([None, 1]), notices=notices),
        trigger="reboot",
        faults=passing,
        lasts={fault: min(base.lasts[fault], 6) for fault in passing},
        crashes=tuple(after + 2 for after in base.crashes),
        latency=base.latency,
        cordoned=base.cordoned,
        other_node=base.other_node,
        hook_takes=base.hook_takes,
        second=second,
        slot_taken_until=TRIGGER_AT + dice.choice([-1, -1, 10, 10, NEVER]),
        deadline=dice.choice([15, 60, 200]),
    )


def _emergency_at(evidence):
    seconds = evidence.happenings("second")
    forced = (each.at for each in seconds if each.detail == "shutdown" or "notice" in each.detail)
    return min(forced, default=NEVER)


def no_budget_is_broken(evidence):
    tenants, until = promises.tenants_of(evidence), _emergency_at(evidence)
    for touch in evidence.happenings("hook", "term", "kill", "delete"):
        tenant = tenants[touch.pod]
        protected = touch.at < max(tenant.budget_until, tenant.webhook_until)
        # One that arrives as the host goes down can only be stopped.
        known = tenant.arrives_at < promises.first(evidence, "ask for the reboot") - 1
        if protected and known and touch.at < until and evidence.scenario.settings.evict:
            yield f"{touch}, in spite of its budget"


def no_grace_is_cut(evidence):
    tenants, until = promises.tenants_of(evidence), _emergency_at(evidence)
    # The shutdown's time is made for the pods that are there when it is asked for.
    asked_at = promises.first(evidence, "ask for the reboot")
    late = any(tenant.arrives_at > asked_at - 1 for tenant in tenants.values())
    for kill in evidence.happenings("kill") if until == NEVER and not late else ():
        lived = kill.at - evidence.happenings("hook", "term", "kill", pod=kill.pod)[0].at
        tenant = tenants[kill.pod]
        # The kubelet counts from the eviction, which a restarted agent or a lost server can delay.
        lag = 1.5 + sum(evidence.scenario.lasts.values()) + len(evidence.scenario.crashes)
        if lived < tenant.pod.grace - lag:
            yield f"{kill}, after {lived} of its {tenant.pod.grace}s"


def no_work_is_interrupted(evidence):
    tenants, until = promises.tenants_of(evidence), _emergency_at(evidence)
    for touch in evidence.happenings("hook", "term", "delete"):
        tenant = tenants[touch.pod]
        works = tenant.pod.held or tenant.pod.controller == "Job"
        if works and touch.at < min(until, tenant.ends_at) and not tenant.arrives_at:
            yield f"{touch}, before its work was done"


def the_slot_is_held_throughout_and_given_back(evidence):
    if not evidence.scenario.settings.max_unavailable:
        return
    changes = evidence.happenings("slots")
    yield from (f"{each}: two nodes hold the one slot" for each in changes if " " in each.detail)
    for act in evidence.happenings("ask for the reboot", "power off"):
        holders = [each.detail for each in changes if each.at <= act.at][-1:]
        if holders != ["node1"] and _emergency_at(evidence) == NEVER:
            yield f"{act}, without the slot"
    if changes and "node1" in changes[-1].detail:
        yield "the slot was not given back"


def it_reboots_in_time_or_says_why_not(evidence):
    asked, chosen = evidence.happenings("ask for the reboot"), evidence.scenario
    seconds = [each.detail for each in evidence.happenings("second")]
    if len(asked) > 1 or (
        asked and asked[0].at > TRIGGER_AT + chosen.deadline + 11 and not seconds
    ):
        yield f"it asked for the reboot at {[each.at for each in asked]}"
    if asked and any(not each.detail for each in evidence.happenings("answer Resume")):
        yield "it rebooted after root had resumed"
    accepted = [each.detail for each in evidence.happenings("answer Reboot")][:1] == [""]
    went_down = asked or evidence.happenings("power off")
    if accepted and not (seconds or went_down or evidence.record.state.gave_up):
        yield "it neither rebooted nor said why"
    failures = (entry for entry in evidence.log if entry["log_level"] in ("error", "exception"))
    yield from (entry["event"] for entry in failures)
    yield from (f"left behind: {name}" for name in evidence.leftovers)


def each_container_is_signalled_once(evidence):
    if not evidence.happenings("second"):  # a drain that is called off leaves pods to the kubelet
        yield from promises.each_container_is_signalled_once(evidence)


CHECKS = (
    no_budget_is_broken,
    no_grace_is_cut,
    no_work_is_interrupted,
    the_slot_is_held_throughout_and_given_back,
    it_reboots_in_time_or_says_why_not,
    each_container_is_signalled_once,
    promises.no_running_pod_is_called_gone,
    promises.only_replaceable_pods_are_deleted,
    promises.the_node_is_put_back,
    promises.there_is_a_way_back,
)


def broken(evidence):
    found = {check.__name__: list(check(evidence)) for check in CHECKS}
    return {name: ways for name, ways in found.items() if ways}
