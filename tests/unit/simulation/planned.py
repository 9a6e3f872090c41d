"""A planned reboot, a drain that keeps the budgets, or a notice, and whatever comes between."""

from types import SimpleNamespace
from unittest import mock

from agent.notices.metadata import Notice
from agent.system.waiting import now, until_deadline
from tests.unit.simulation import story
from tests.unit.simulation.loop import PROCESS
from tests.unit.simulation.requests import Request
from tests.unit.simulation.scenario import CAN_WAIT, NEVER, TRIGGER_AT

WITHDRAWN_AFTER = 5
_CALLS = {
    "reboot": ("Reboot",),
    "poweroff": ("PowerOff",),
    "keep-budgets": ("DrainWithOptions", "keep-budgets"),
    "reboot now": ("Reboot", "now"),
    "drain": ("DrainWithOptions", "keep-budgets"),
    "plain drain": ("DrainWithOptions",),
    "full drain": ("DrainWithOptions", "all"),
}


class PlannedStory(story.Story):
    async def _set_up(self):
        world, self._notices = self.world, []
        if self.scenario.slot_taken_until:
            self.api.setup.set_slots(other="")
            free = self.scenario.slot_taken_until - now()
            world.later(free, lambda: self.api.setup.set_slots(other=None))
        for tenant in self.scenario.tenants:
            world.later(tenant.ends_at - now(), self._end_work, tenant.pod)
        self.agent.read_notices = self._read_notices
        await super()._set_up()

    async def _request(self):
        host, scenario = self.host, self.scenario
        what, at = scenario.second or ("", NEVER)
        self._ends_at = TRIGGER_AT + 60
        if scenario.trigger == "notice":
            self._give_notice(NEVER)
        else:
            self._ends_at = TRIGGER_AT + scenario.deadline + 30
            method, *flags = _CALLS[scenario.trigger]
            self._ask(method, "asts", [*flags, *scenario.flags], scenario.deadline * 1e6, "test")
        self.world.later(at - now(), self._second, what)
        while not await until_deadline(self._ends_at, host.reboot_asked.wait()):
            if now() >= self._ends_at:
                self.evidence.drained, self._countdown = self._moment(), []
                if self._root_has_a_request_standing():
                    await self._resume()
                return
        await self._go_down()

    def _root_has_a_request_standing(self):
        """The trigger's own reboot has given up by now, and has to have undone itself."""
        accepted = [each for each in self.evidence.requests if not each.refusal]
        return any(
            each.kind == "drain" or (each.kind == "reboot" and each.at > TRIGGER_AT)
            for each in accepted
        )

    async def _go_down(self):
        host, asked = self.host, self.world.has_noted("ask for the reboot")
        self._announce_shutdown(Request("shutdown", now(), host.limit, ("asked",) * asked))
        if not await until_deadline(now() + 5000, self._released()):
            self.evidence.drained = self._moment()
        await self._stop_units()
        await until_deadline(now() + 5000, self.agent.exited.wait())
        self._notices.clear()
        await self._reboot()

    def _second(self, what):
        if self.host.reboot_asked.is_set() or self.evidence.drained:
            return
        self.world.note("second", detail=what)
        if what == "shutdown":
            self.host.preparing = True
            self.host.reboot_asked.set()
        elif what.endswith("notice"):
            withdrawn_after = WITHDRAWN_AFTER if what.startswith("withdrawn") else NEVER
            if self.scenario.trigger != "notice":
                self._give_notice(withdrawn_after)
            elif withdrawn_after != NEVER:
                self._withdraw_notice()
        elif what == "resume":
            self._ask("Resume")
        else:
            self._ends_at = max(self._ends_at, now() + self.scenario.available + 5)
            method, *flags = _CALLS[what]
            self._ask(method, "asts", flags, 0, "")

    def _give_notice(self, withdrawn_after):
        gives = self.scenario.notice_gives
        self._notices.append(Notice("a spot notice", now() + gives))
        self._notice = Request("notice", now(), gives)
        self.evidence.requests.append(self._notice)
        self._ends_at = max(
            self._ends_at, now() + min(withdrawn_after, gives + self.scenario.listed_for) + 30
        )
        self.world.later(withdrawn_after, self._withdraw_notice)
        self.world.later(gives + self.scenario.listed_for, self._notices.clear)

    def _withdraw_notice(self):
        self.world.note("withdraw the notice")
        self._notice.called_off_at = now()
        self._notices.clear()

    async def _read_notices(self):
        return list(self._notices)

    def _end_work(self, pod):
        listed = self.api.pods.get(pod.name)
        untouched = not self.world.has_noted("hook", "term", "kill", pod=pod.name)
        if listed and not listed.status.terminating and untouched and not self.host.preparing:
            self.api.set_status(pod.name, finished=True)
            self.world.mounted.discard(pod.name)
            for box in self.world.running(pod.local_uid):
                box.exit()

    def _mend(self):
        self.world.mend()
        self._recover("")
        # The kubelet only notes a restart. The pod has to run again for the slot to be given back.
        for name, tenant in self.world.tenants.items():
            listed = self.api.pods.get(name)
            stays = listed and not (listed.status.terminating or listed.status.finished)
            stopped = not self.world.running(tenant.pod.local_uid)
            if stays and stopped and self.kubelet.running:
                self.world.start(tenant)


class _NoSession:
    async def __aenter__(self):
        return None

    async def __aexit__(self, *_):
        return None


def play(chosen):
    """Any scenario: one whose trigger cannot wait goes to the plain story."""
    if chosen.trigger not in CAN_WAIT:
        return story.play(chosen)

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
