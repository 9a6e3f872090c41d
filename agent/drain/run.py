"""A drain, from top to bottom."""

import asyncio
from collections.abc import Sequence

import structlog

from agent.core.events import Kind
from agent.core.plan import Step
from agent.core.pods import Pod
from agent.core.record import Outcome, PodEntry, Record, Result, StepEntry
from agent.core.roles import API_SERVER, Role, control_plane_rank
from agent.core.settings import Settings
from agent.core.text import count, seconds
from agent.core.timetable import Window
from agent.drain.agenda import Agenda
from agent.drain.context import Context, Turn
from agent.drain.crowd import evict_crowd, is_crowd
from agent.drain.handover import wait_for_jobs
from agent.drain.ports import Ports
from agent.drain.storage import wait_for_detachable
from agent.drain.turn import take_turn
from agent.drain.waiting import by, now

CORDON_WAIT = 2.0
KUBELET_REPORTS = 15.0  # it updates the Node every 10 s
API_FLUSH = 5.0
_BATCH = 8  # pods begun in a turn of the loop, so that the first need not wait for a thousand
_NEGLIGIBLE = 0.1  # looking for hooks and finding none must not round a grace period down

log = structlog.get_logger()


async def run_drain(ports: Ports, settings: Settings, record: Record) -> None:
    """Runs, or resumes, the drain that `record` describes. It ends before the deadline."""
    drain = Context(ports, settings, record)
    agenda = Agenda(drain)
    try:
        if not await by(agenda.timetable.give_up_at, _run_steps(drain, agenda)):
            log.warning("The time ran out before the last step ended", kind=Kind.DEGRADED)
        await _conclude(drain, agenda)
    finally:
        drain.api.close("the drain is over")
        await drain.errands.cancel()


async def _run_steps(drain: Context, agenda: Agenda) -> None:
    await _announce(drain)
    await _prepare(drain, agenda)
    while True:
        steps = await agenda.pending()
        if _kubelet_must_stop(drain, steps):
            await _retire_kubelet(drain, agenda, steps)
        elif steps:
            await _run_step(drain, agenda, steps[0], steps[1:])
        else:
            return


async def _announce(drain: Context) -> None:
    """Cordon first, so that the evicted pods' replacements go elsewhere."""
    cluster, settings, head = drain.ports.cluster, drain.settings, drain.head
    why = "The node is shutting down" if head.shutting_down else "Root asked for a drain"
    cordoned = asyncio.Event()
    resumed = head.prepared

    async def mark_node() -> None:
        exclude = settings.exclude_from_load_balancers
        cordon = cluster.cordon(unschedulable=settings.evict, exclude=exclude)
        await drain.api.attempt("cordon the node", cordon)
        cordoned.set()
        await drain.api.attempt("set the node's condition", cluster.set_condition(why))
        if not resumed:
            drain.post_event("DrainStarted", why)

    drain.errands.start("mark the node", mark_node())
    if head.kubelet_stopped_at is not None:
        await drain.stop_kubelet()
    elif head.whole:
        # A kubelet that is down ends no evicted pod.
        drain.errands.start("check on the kubelet", _stop_kubelet_if_down(drain))
    if not resumed:
        await by(now() + CORDON_WAIT * drain.scale, cordoned.wait())


async def _stop_kubelet_if_down(drain: Context) -> None:
    if await drain.kubelet_state() != "active":
        await drain.stop_kubelet()


async def _prepare(drain: Context, agenda: Agenda) -> None:
    """Hooks and load balancers share at most half of the first step's guarantee."""
    head, settings = drain.head, drain.settings
    if head.prepared:
        return
    head.prepared = True
    drain.ports.progress.note(drain.record)
    began_at, steps = now(), agenda.plan.steps
    most = (steps[0].guarantee if steps else agenda.plan.total) / 2
    await drain.ports.hooks.run("pre-drain", head.trigger, min(settings.hook_timeout, most))
    if settings.settle_time and not drain.api.lost:
        settle = min(settings.settle_time, most)
        log.info(f"Giving load balancers {seconds(settle)} to take the node out")
        await asyncio.sleep(began_at + settle - now())
    if (took := now() - began_at) > _NEGLIGIBLE:
        head.spent += took


def _kubelet_must_stop(drain: Context, steps: Sequence[Step]) -> bool:
    if not drain.head.whole or drain.kubelet_stopped.is_set():
        return False
    return not steps or steps[0].stops_in_place


async def _retire_kubelet(drain: Context, agenda: Agenda, steps: Sequence[Step]) -> None:
    """First let it tell the cluster what only it can."""
    until = min(now() + KUBELET_REPORTS, agenda.timetable.slack_until(steps))
    writers = [pod for step in steps for pod in step.pods if pod.persistent]
    needed = {volume for pod in writers for volume in drain.ports.volumes.attachments(pod)}
    await wait_for_detachable(drain, needed, until)
    await wait_for_jobs(drain, until)
    await drain.stop_kubelet()


async def _run_step(drain: Context, agenda: Agenda, step: Step, later: Sequence[Step]) -> None:
    record, crowded = drain.record, is_crowd(drain, step, later)
    if all((e := record.pods.get(pod.local_uid)) and e.ended_at for pod in step.pods):
        # Done before a crash, but for the volumes and the hand-over perhaps.
        index = max(record.pods[pod.local_uid].step for pod in step.pods)
    else:
        await _guard_the_api(drain, agenda, step, later)
        index = _open_step(drain, step)
    entry = record.steps[index]
    window = agenda.timetable.window(step, later, entry.started_at, now())

    def turn_of(pod: Pod) -> Turn:
        turn = Turn(drain, step, window, pod, _entry_for(drain, step, index, window, pod))
        window.claim(turn.entry.grace)
        return turn

    if crowded:
        await evict_crowd(drain, step, turn_of)
    async with asyncio.TaskGroup() as group:
        for number, pod in enumerate(step.pods, 1):
            group.create_task(take_turn(turn_of(pod)), name=f"stop {pod.ref}")
            if number % _BATCH == 0:
                await asyncio.sleep(0)
    agenda.finish(step)
    if entry.ended_at is None:
        entry.ended_at = now()
        drain.head.spent += min(window.used, entry.ended_at - entry.started_at)
        drain.ports.progress.checkpoint(record)


async def _guard_the_api(drain: Context, agenda: Agenda, step: Step, later: Sequence[Step]) -> None:
    """Finish the bookkeeping before stopping the API server, or the network that leads to it."""
    serves_api = step.role is Role.CONTROL_PLANE and any(
        (control_plane_rank(pod) or 0) >= API_SERVER for pod in step.pods
    )
    if drain.kubelet_stopped.is_set() and (serves_api or step.role is Role.NETWORK):
        await drain.errands.settle(min(now() + 2, agenda.timetable.slack_until([step, *later])))
        if serves_api:
            drain.api.close("its pods are being stopped")


def _open_step(drain: Context, step: Step) -> int:
    steps = drain.record.steps
    if not steps or steps[-1].ended_at or steps[-1].title != step.title:
        steps.append(StepEntry(step.title, now()))
        drain.ports.progress.note(drain.record)
        message = f"Step {len(steps)}: {step.title} ({count(len(step.pods), 'pod')})"
        log.info(message, kind=Kind.STEP_STARTED, step=len(steps))
    return len(steps) - 1


def _entry_for(drain: Context, step: Step, index: int, window: Window, pod: Pod) -> PodEntry:
    if pod.local_uid not in drain.record.pods:
        grace = step.grace(pod, window.left)
        if pod.grace is not None and grace >= pod.grace:
            limit = "the pod's terminationGracePeriodSeconds"
        elif drain.scale < 1:
            limit = "logind's InhibitDelayMaxSec" if drain.head.shutting_down else "--deadline"
        else:
            limit = step.band.setting
        names = (pod.local_uid, pod.namespace, pod.name)
        entry = PodEntry(*names, step.role, step.method(pod), index, grace, limit)
        drain.record.pods[pod.local_uid] = entry
    return drain.record.pods[pod.local_uid]


async def _conclude(drain: Context, agenda: Agenda) -> None:
    head, record, release_at = drain.head, drain.record, agenda.timetable.release_at
    for step in agenda.plan.steps if head.whole else ():
        for pod in step.pods:  # any that the time ran out for
            _entry_for(drain, step, len(record.steps), Window(now(), 0, now(), now()), pod)
    for entry in record.pods.values():
        if entry.ended_at is None:
            entry.outcome, entry.note = Outcome.UNKNOWN, "the time ran out"
            message = f"{entry.ref}: not seen to stop: {entry.note}"
            log.warning(message, kind=Kind.POD_UNKNOWN, pod=entry.ref)
    if not head.concluded:
        head.concluded = True
        drain.ports.progress.note(record)
        limit = min(drain.settings.hook_timeout, agenda.timetable.give_up_at - now())
        await drain.ports.hooks.run("post-drain", head.trigger, limit)
    flushed_at = min(now() + API_FLUSH, release_at)
    await drain.errands.settle(flushed_at)
    head.result, head.ended_at = Result.COMPLETED, now()
    summary = f"Drain finished in {seconds(record.seconds)}: {record.summary()}"
    log.info(summary, kind=Kind.DRAIN_FINISHED, seconds=round(record.seconds, 3))
    trouble = len(record.pods) > record.outcomes()[Outcome.EXITED]
    drain.post_event("DrainFinished", summary, warning=trouble)
    drain.ports.progress.checkpoint(record)
    await drain.errands.settle(flushed_at)
