"""The one loop that moves a node's turn on, whether root, the timer or a roll has asked.

Each state has a step, which ends with an event. `core/turn_state.py` says where that leads.
"""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

from agent.core.baseline import Baseline
from agent.core.drain_state import DrainState
from agent.core.lock import Slot
from agent.core.obstacles import Obstacle
from agent.core.roll_memory import Part
from agent.core.turn_state import (
    Asked,
    Checking,
    Down,
    Draining,
    Ended,
    Event,
    Finished,
    GoingDown,
    Job,
    LastLookLapsed,
    LastLookPassed,
    Origin,
    PutBack,
    Queued,
    Recovering,
    SlotHeld,
    Turn,
    TurnOutcome,
    Working,
    next_state,
)
from agent.daemon.parts import Parts
from agent.daemon.planned import queueing, recovering, task_work, work
from agent.daemon.planned.alarms import Alarms
from agent.daemon.planned.baselines import Baselines
from agent.daemon.planned.context import Links, MakeWayError, TurnContext
from agent.daemon.planned.draining import Drainer
from agent.daemon.planned.kernel_trial import KernelTrial
from agent.daemon.planned.news import (
    is_ahead_of,
    news_of,
    request_of,
    turn_after_a_boot,
    turn_of_lease,
    turn_of_part,
    turn_of_request,
    turn_of_slot,
)
from agent.daemon.planned.slot import OwnSlot
from agent.daemon.requests.coordinator import DrainCoordinator
from agent.daemon.requests.patience import CalledOffError
from agent.daemon.requests.sequence import has_just_been_cleared
from agent.system.events import Kind, log
from agent.system.waiting import first_done, now

_IDLE = 5.0


async def _nothing() -> None:
    pass


class TurnRunner:
    def __init__(self, parts: Parts, coordinator: DrainCoordinator, alarms: Alarms) -> None:
        self._parts, self._host, self._coordinator = parts, parts.host, coordinator
        self._alarms, self._slot = alarms, OwnSlot(lambda: parts.inventory.adapters)
        self.trial = KernelTrial(parts, coordinator)
        self.turn: Turn | None = None
        self._context: TurnContext | None = None
        self._step: asyncio.Task[Event | None] | None = None
        self._request: DrainState | None = None  # the one that the step in hand works with
        self._baselines = Baselines(parts, coordinator)
        self._is_asking = False
        self._trying = asyncio.Lock()  # no step begins while `take_at_once` has it
        # The daemon sets these, since the parts that they lead to are built on this one.
        self.on_turn: Callable[[Turn], None] = lambda _: None
        self.publish: Callable[[], Awaitable[None]] = _nothing
        self.record_in_roll: Callable[[], Awaitable[None]] = _nothing
        parts.way_back.until_fit_for_pods = self._until_fit_for_pods
        parts.way_back.has_recovered = lambda: not self.is_unrecovered or self.is_set_aside

    @property
    def waiting_for(self) -> list[Obstacle]:
        """What keeps the node from going or, once it is back, the next node."""
        if not (self.turn and self._context):
            return []
        if isinstance(self.turn.state, Recovering):
            return self._context.recovering_from
        return self._context.patience.waiting_for if self.turn.is_under_way else []

    @property
    def is_unrecovered(self) -> bool:
        return bool(self._context and self._context.is_unrecovered)

    @property
    def is_set_aside(self) -> bool:
        return bool(self.turn and self.turn.job.origin is Origin.SET_ASIDE)

    @property
    def has_slot(self) -> bool:
        return bool(self._slot.written)

    @property
    def _has_run_its_task(self) -> bool:
        return bool(self._context and self._context.has_run_its_task)

    def start(self) -> None:
        """Go on from what the last process, or the last boot, has left. The coordinator is up."""
        boot_id, request = self._host.boot_id, self._coordinator.active
        self._baselines.note_any_boot()
        turn = self._host.turn_files.load_turn()
        if turn and turn.boot_id != boot_id:
            turn = turn_after_a_boot(turn, boot_id, self._baselines.current())
        if not turn and self._host.turn_files.has_turn():
            turn = turn_of_lease(self._coordinator.last_state, boot_id)
        if request and is_ahead_of(request, turn):
            turn = turn_of_request(request, turn)
        if not turn:
            return
        self._slot.may_have_lease = not turn.job.in_place
        self._take_up(turn, is_new=False)
        if request and request.shutdown_asked:
            self.apply(GoingDown())
        elif request and not has_just_been_cleared(request):
            self.apply(LastLookLapsed())
        self.review()

    async def judge_the_kernel(self) -> None:
        turn, last = self.turn, self._coordinator.last_state
        before = (
            (turn and turn.state.baseline) or (last and last.baseline) or Baseline(is_known=False)
        )
        passing = functools.partial(
            recovering.until_the_kernel_passes, self._parts, turn.job if turn else None, before
        )
        is_due = bool(turn and isinstance(turn.state, Working | Down))
        await self.trial.follow_the_boot(passing, is_about_to_reboot=is_due)

    @contextlib.contextmanager
    def asking(self) -> Iterator[None]:
        """Root's request and its job replace the old ones together, so neither is judged alone."""
        self._is_asking = True
        try:
            yield
        finally:
            self._is_asking = False
            self.review()

    def ask(self, job: Job) -> None:
        """Root's request must be in hand already. Any other is made once the node has its slot."""
        turn = self.turn
        if turn and isinstance(turn.state, Down):
            return
        asked = Asked(self._baselines.current())
        state = next_state(turn.state if turn else Ended(TurnOutcome.CALLED_OFF), asked)
        self._take_up(Turn(job, state, self._host.boot_id, self._host.kernel), is_new=True)

    def restore_job(self, job: Job) -> None:
        """A turn that was worked out from a drain or a slot lacks the terms of its roll."""
        if self.turn and self.turn.job != job:
            self._take_up(replace(self.turn, job=job), is_new=False)

    def verify(self, job: Job, baseline: Baseline) -> None:
        """The node has rebooted with no turn. That counts once it is seen to be well."""
        last = self._coordinator.last_state
        # If it went for this roll, it has lost both its turn and its slot, and still owes that.
        slot = Slot() if last and last.intent.roll == job.roll else None
        self._slot.may_have_lease |= bool(slot)
        state = Recovering(slot, baseline, TurnOutcome.REBOOTED)
        self._take_up(Turn(job, state, self._host.boot_id), is_new=True)

    def recall(self, part: Part) -> None:
        """Work a lost turn out from the node's part in a roll, which has an outcome already."""
        last, boot_id = self._coordinator.last_state, self._host.boot_id
        if not self.turn and (turn := turn_of_part(part, last, boot_id)):
            self._slot.may_have_lease = True
            self._take_up(turn, is_new=False)

    async def take_at_once(self, job: Job) -> bool:
        """Try once for the slot, for a node whose pods have all been stopped already."""
        last, boot_id = self._coordinator.last, self._host.boot_id
        baseline = (last and last.state.baseline) or Baseline(boot_id=boot_id, is_known=False)
        queued = Turn(job, Queued(None, baseline), boot_id, self._host.kernel)
        context = TurnContext(self._parts, self._links(lambda: queued), is_new=True)
        self._end_step()  # or it would give the slot back, as one that no turn accounts for
        async with self._trying:
            if await context.survey.before_the_slot([]):
                return False
            slot, found = await context.take_slot(goes_down_in=0)
            if not found:
                await self.trial.arm(job, self._parts.keeper.current)
                self._take_up(replace(queued, state=Down(slot, baseline)), is_new=True)
        return not found

    def call_off(self, outcome: TurnOutcome, reason: str) -> None:
        """End the job in hand, unless its task has run or the host is going down already."""
        request = request_of(self.turn, self._coordinator.active)
        is_too_late = request and (request.shutdown_asked or self._has_run_its_task)
        if self.turn and not (isinstance(self.turn.state, Down) or is_too_late):
            self._finish(outcome, reason)

    def review(self) -> None:
        """Call this whenever the drain in hand may have changed."""
        if not self.turn or self._is_asking:
            return
        active = self._coordinator.active
        if news := news_of(self.turn, active, self._coordinator.last_state):
            self.apply(news)
        elif (request := request_of(self.turn, active)) and request is not self._request:
            is_replaced, self._request = self._request is not None, request
            if is_replaced:
                self.apply(LastLookLapsed())
                self._end_step()

    def apply(self, event: Event) -> None:
        if not (turn := self.turn):
            return
        has_gone = isinstance(turn.state, Down) or self._has_run_its_task
        may_be_passed = turn.job.keep_going and not has_gone
        if may_be_passed and isinstance(event, Finished) and event.outcome is TurnOutcome.GAVE_UP:
            event = replace(event, outcome=TurnOutcome.BLOCKED)
        if (state := next_state(turn.state, event)) == turn.state:
            return
        new, at = replace(turn, state=state), self._parts.inventory.adapters.client.server_time()
        if self._context:
            new = replace(new, shortfall=self._context.shortfall)
        if isinstance(event, SlotHeld):
            new = replace(new, began=turn.began or at)
        if isinstance(event, LastLookPassed):
            new = replace(new, drained=at)
        if new.result != turn.result:
            new = replace(new, ended=at)
        if type(state) is not type(turn.state):
            self._end_step()
        if isinstance(turn.state, Working | Down) and not isinstance(state, Working | Down):
            self.trial.give_up()
        self._store(new)
        self._alarms.note(turn, new, had_request=self._request is not None)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            self._step = step = asyncio.create_task(self._take_a_step(), name="take the turn")
            try:
                await asyncio.wait([step])
            finally:
                step.cancel()
            if step is self._step and not step.cancelled() and (event := step.result()):
                self.apply(event)

    async def _take_a_step(self) -> Event | None:
        async with self._trying:
            pass
        if not (self.turn and (turn := self._context)):
            await self._look_after_stray_slots()
            return None
        self._request, turn.recovering_from = turn.request, []
        try:
            event = await self._step_of(turn)
            if not (isinstance(event, Finished) and turn.job.task):
                return event
            self._finish(event.outcome, event.reason)
        except task_work.TaskFailedError as failure:
            self._finish(TurnOutcome.TASK_FAILED, str(failure))
        except CalledOffError as reason:
            self._finish(TurnOutcome.GAVE_UP, str(reason))
        except MakeWayError as reason:
            self._coordinator.requeue(str(reason))
            return PutBack()
        except Exception as error:
            if not self.turn.is_under_way:
                raise
            log.exception("The planned reboot failed", kind=Kind.DEGRADED)
            self._finish(TurnOutcome.GAVE_UP, repr(error))
        return None

    async def _step_of(self, turn: TurnContext) -> Event | None:
        match turn.state, turn.request:
            case Checking(), _:
                return await queueing.check(turn)
            case Queued(), _:
                return await queueing.Queue(turn).wait()
            case Draining(), DrainState() as request:
                return await Drainer(turn, request).run()
            case Working(), DrainState() as request:
                return await work.go_down(turn, request)
            case Down(), _:
                return await work.wait_for_the_boot(turn)
            case Recovering(), _:
                return await recovering.Recoverer(turn).run()
            case Ended(), _:
                return await first_done(self._after_the_turn(turn), self._release(turn))
        raise CalledOffError("it was called off on the node")

    async def _release(self, turn: TurnContext) -> Event | None:
        while True:
            # A slot that is newer than the stored turn shows that the last write of it was lost.
            own, ended = self._slot.written, self.turn.ended if self.turn else 0
            if own and own.since > ended + _IDLE and own.boot_id != self._host.boot_id:
                await self._look_after_stray_slots()
                return None
            if own or self._slot.may_have_lease:
                await recovering.give_back(turn)
                self._parts.on_change()
            await turn.shared.until_news(now() + _IDLE)

    async def _after_the_turn(self, turn: TurnContext) -> Event | None:
        before, ended = turn.state.baseline, self.turn.ended if self.turn else 0
        if not before or turn.job.origin is Origin.SET_ASIDE or turn.job.in_place:
            await asyncio.Future()  # nothing ever completes it
        since = max(0, self._parts.inventory.adapters.client.server_time() - ended)
        return await recovering.watch_for_a_relapse(
            turn, before or Baseline(), recovering.WATCHED_FOR - since
        )

    async def _look_after_stray_slots(self) -> None:
        """Release 0.3.0 stored no turn, and a stored one can be lost."""
        while not (own := self._slot.written):
            await self._parts.inventory.adapters.shared.until_news(now() + _IDLE)
        last, self._slot.may_have_lease = self._coordinator.last_state, True
        self._take_up(turn_of_slot(own, last, self._host.boot_id), is_new=False)

    async def _until_fit_for_pods(self) -> None:
        tasks = self._host.tasks
        if tasks.at_work:
            await tasks.until_idle(self._parts.inventory.adapters.client.known_name)
        if self._context and not task_work.cordon_of_a_task(self._parts):
            await recovering.until_fit_for_pods(self._context)
        await task_work.until_verified(self._parts)

    def _finish(self, outcome: TurnOutcome, reason: str) -> None:
        self._request = request = request_of(self.turn, self._coordinator.active)
        self.apply(Finished(outcome, reason))
        if request and outcome is TurnOutcome.DONE:
            self._coordinator.conclude()
        elif request:
            self._coordinator.cancel(reason)

    def _take_up(self, turn: Turn, *, is_new: bool) -> None:
        self._end_step()
        record = self._host.tasks.record
        if record and turn.job.roll and record.task.id == turn.job.roll:
            # A turn that was worked out from a slot must not take a boot for its task.
            turn = replace(turn, job=replace(turn.job, task=record.task))
        self.turn = turn
        self._request = request_of(turn, self._coordinator.active)
        self._context = TurnContext(
            self._parts, self._links(lambda: self.turn or turn), is_new=is_new
        )
        self._store(turn)

    def _store(self, turn: Turn) -> None:
        self.turn = turn
        self._host.turn_files.save_turn(turn)
        self.on_turn(turn)
        self._parts.on_change()

    def _end_step(self) -> None:
        """It is cancelled here and now, so that it cannot ask logind after root has said no."""
        if step := self._step:
            self._step = None
            step.cancel()

    def _links(self, current: Callable[[], Turn]) -> Links:
        callbacks = self.apply, self.publish, self.record_in_roll, self._alarms.declare_deleted
        return Links(
            self._coordinator, self._slot, self.trial, current, self._baselines.current, *callbacks
        )
