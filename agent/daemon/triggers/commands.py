"""What root can ask of the agent. Each method makes a request, or says why it will not."""

import contextlib
from dataclasses import dataclass, replace

from agent.core.errors import ApiError, HostError
from agent.core.modes import DEFAULT_PATIENCE, Action, Decision, Intent, Mode, Request, Trigger
from agent.core.tasks import Task
from agent.core.turn_state import Job, Recovering, TurnOutcome
from agent.daemon.parts import Parts
from agent.daemon.planned.runner import TurnRunner
from agent.daemon.planned.survey import Survey
from agent.daemon.requests.coordinator import DrainCoordinator
from agent.daemon.requests.patience import CalledOffError
from agent.daemon.returning.readiness import not_ready
from agent.host.systemd.agent_interface import RESUME_WAIT
from agent.host.tasks.folder import find_steps
from agent.system.events import Kind, log
from agent.system.waiting import now, result_by, until_deadline

_CORDON_WAIT = 1.5  # a UPS's command asks logind itself soon after
_LOCK_LOOK = 5.0


@dataclass(frozen=True)
class _Expected:
    """A shutdown that root has asked for, and that logind has yet to announce."""

    intent: Intent
    limit: float
    until: float


class Commands:
    def __init__(self, parts: Parts, coordinator: DrainCoordinator, runner: TurnRunner) -> None:
        self._parts, self._coordinator, self._way_back = parts, coordinator, parts.way_back
        self._runner = runner
        self._expected: _Expected | None = None

    def request_for_shutdown(self, trigger: Trigger) -> Request:
        """Make the request for a shutdown, with the options of any `reboot` behind it."""
        expected, self._expected = self._expected, None
        limits, intent = [self._parts.watcher.limit] if trigger is Trigger.LOGIND else [], Intent()
        if expected and now() <= expected.until:
            limits, intent = [*limits, expected.limit], expected.intent
        return Request(Mode.SHUTDOWN, trigger, min(limits, default=None), intent)

    def drain(self, mode: Mode, intent: Intent, deadline: float | None) -> None:
        request = Request(mode, Trigger.MANUAL, deadline, intent)
        self._require_draining()
        self._require_no_step()
        if not request.policy.stops_all_pods and not self._coordinator.settings.evict:
            raise HostError("with evict: false there is nothing to evict", "Use --all.")
        if request.policy.keeps_budgets:
            request = replace(request, limit=deadline or DEFAULT_PATIENCE)
        if self._coordinator.submit(request) is Decision.REFUSE:
            raise self._refusal("Cancel it first with 'nodegrace resume'.")

    async def shut_down_now(self, intent: Intent, deadline: float | None) -> None:
        request = Request(Mode.SHUTDOWN, Trigger.MANUAL, deadline, intent)
        if intent.stay_cordoned and self._parts.watcher.standby:
            await self._mark_to_stay()
        if self._coordinator.submit(request) is Decision.ASK_LOGIND:
            await self._ask_logind(intent, deadline or DEFAULT_PATIENCE, past_blockers=True)

    async def begin_turn(
        self, intent: Intent, deadline: float | None, *, checks: bool, kexec: bool
    ) -> None:
        """With `checks`, the caller has just run `check`, and the agent keeps that answer fresh."""
        self._require_draining()
        job = Job.of(intent, deadline or DEFAULT_PATIENCE, checks=checks, kexec=kexec)
        resumes = self._coordinator.resumes
        cleared = bool(await result_by(now() + _LOCK_LOOK, self._is_cleared_to_go(job)))
        if self._coordinator.resumes != resumes:  # the later call wins, however slow the API is
            raise HostError("root asked to resume before it could begin")
        self._require_no_step()
        if intent.task:
            self._take_up(intent.task)
        request = Request(Mode.PLANNED_REBOOT, Trigger.MANUAL, job.deadline, intent, cleared)
        with self._runner.asking():
            decision = self._coordinator.submit(request)
            if decision is Decision.TAKE_OVER and (drain := self._coordinator.active):
                self._runner.ask(Job.of(drain.intent, drain.available, checks=checks, kexec=kexec))
        if decision is Decision.REFUSE:
            raise self._refusal("A planned one would have to wait. Use --now if it need not.")
        if decision is Decision.ASK_LOGIND:
            await self._ask_logind(intent, DEFAULT_PATIENCE, past_blockers=False)

    def _take_up(self, task: Task) -> None:
        find_steps(self._parts.host.paths, task.name)
        if (drain := self._coordinator.active) and (drain.is_unfinished or drain.stops_all_pods):
            raise self._refusal("Let it end, or cancel it with 'nodegrace resume'.")
        self._parts.host.tasks.take_up(task)

    def _require_no_step(self) -> None:
        """The node is neither put back nor taken down for a plan while a task is changing it."""
        if (tasks := self._parts.host.tasks).at_work and tasks.record and tasks.record.running:
            hint = f"Let it end, or make it fail with 'systemctl kill {tasks.record.running.unit}'."
            raise HostError(f"{tasks.at_work} is running", hint)

    async def _ask_logind(self, intent: Intent, limit: float, *, past_blockers: bool) -> None:
        self._expected = _Expected(intent, limit, now() + RESUME_WAIT)
        try:
            action = intent.action or Action.REBOOT
            by_kexec = self._runner.trial.by_kexec and not past_blockers
            await self._parts.watcher.shut_down(
                action, past_blockers=past_blockers, by_kexec=by_kexec
            )
        except HostError:
            self._expected = None
            raise

    async def _mark_to_stay(self) -> None:
        """In standby the shutdown is the kubelet's, so no drain of the agent's would do this."""
        cluster = self._parts.inventory.adapters.cluster
        with contextlib.suppress(ApiError):
            marking = cluster.cordon(unschedulable=True, exclude=False, stay=True)
            if await until_deadline(now() + _CORDON_WAIT, marking):
                return
        log.warning("Could not cordon the Node, so it will not stay cordoned", kind=Kind.DEGRADED)

    async def resume(self) -> str:
        coordinator = self._coordinator
        drain, stays = coordinator.active, bool(self._way_back.stay)
        if drain and drain.shutting_down:
            raise HostError("the host is shutting down", "Cancel that with 'shutdown -c'.")
        self._require_no_step()
        stays = stays or bool(self._parts.host.tasks.unverified)
        coordinator.resume()
        if (turn := self._runner.turn) and turn.job.is_local:  # it may be between two tries
            self._runner.call_off(TurnOutcome.GAVE_UP, "root asked to resume")
        await coordinator.wait_until_restored(RESUME_WAIT)
        return "The node is back in service" if drain or stays else "There is no drain to undo"

    async def pending(self, *, pods: bool) -> list[str]:
        """What keeps the node from being back. With `pods`, the Node and its pods count too."""
        if drain := self._coordinator.active:
            return [f"the {drain.cause} that is under way"]
        parts, runner, found = self._parts, self._runner, list[str]()
        is_recovering = runner.turn and isinstance(runner.turn.state, Recovering)
        # A cordon that was asked to stay keeps the slot, and is for its owner to end.
        stays = any(each.kind == "stay" for each in runner.waiting_for)
        if pods and is_recovering and not stays:
            found = [each.what for each in runner.waiting_for] or ["the node to recover"]
        elif pods:
            last = self._coordinator.last_state
            before = last.baseline if last else None
            found = await not_ready(parts.inventory, parts.host.boot_id, before)
        if not (self._way_back.restored.is_set() or (pods and is_recovering)):
            found.append("the cordon to be lifted")
        if runner.has_slot and not (is_recovering and runner.waiting_for):
            found.append("the reboot slot to be given back")
        return found

    def _refusal(self, hint: str) -> HostError:
        drain = self._coordinator.active
        what = f"planned {drain.cause}" if drain and drain.cause != "notice" else "notice's drain"
        return HostError(f"a {what} is under way", hint)

    def _require_draining(self) -> None:
        if not self._coordinator.settings.enabled:
            raise HostError("draining is off", "Set shutdownGracePeriod, and reload the agent.")

    async def _is_cleared_to_go(self, job: Job) -> bool:
        """Whether every pod has been stopped, and nothing else holds up a planned reboot.

        Raises RefusalError if the reboot needs a set-up that the cluster lacks.
        """
        parts, drain = self._parts, self._coordinator.active
        survey = Survey(parts.host, lambda: parts.inventory.adapters, parts.keeper.current, job)
        with contextlib.suppress(
            ApiError, HostError, CalledOffError
        ):  # the request then waits for an answer
            await survey.require_set_up()
            if job.task:
                return False
            if self._coordinator.has_stopped_all and not await parts.host.logind.blockers():
                return drain is self._coordinator.active and await self._runner.take_at_once(job)
        return False
