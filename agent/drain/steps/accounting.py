"""At a drain's end, put on record the pods that no step has finished with."""

import asyncio
import contextlib

from agent.core.errors import HostError
from agent.core.plan import regular_evictions
from agent.core.pod_entry import PodEntry
from agent.core.text import count, some_of
from agent.core.timetable import Window
from agent.drain.context import Drain
from agent.drain.pods.termination import give_up
from agent.drain.steps.pending import PendingSteps
from agent.drain.steps.running import entry_for
from agent.system.events import Kind, log
from agent.system.waiting import now, until_deadline

LAST_LOOK = 0.5  # at the mounts and the runtime, for what the report must not leave out


async def account_for_every_pod(drain: Drain, pending: PendingSteps, *, out_of_time: bool) -> None:
    """A pod that still runs goes on record as unknown, whether or not its step came."""
    record = drain.record
    # Past the deadline the lock has gone anyway, and a true report is all that is left.
    overdue, release_at = now() > drain.state.deadline_at, pending.timetable.release_at
    until = now() + LAST_LOOK if overdue else min(now() + LAST_LOOK, release_at)
    ended = (e for e in record.pods.values() if e.ended_at and not drain.is_finished_with(e.uid))
    await until_deadline(until, asyncio.gather(*(_note_mounts(drain, entry) for entry in ended)))
    if out_of_time:
        await until_deadline(until, pending.look_again())
    for step in pending.steps():
        for pod in step.pods:
            if pod.local_uid not in record.pods:
                entry_for(drain, step, len(record.steps), Window(now(), 0, now(), now()), pod)
    for entry in record.pods.values():
        if entry.ended_at is None:
            give_up(drain, entry, "the time ran out")


async def _note_mounts(drain: Drain, entry: PodEntry) -> None:
    with contextlib.suppress(HostError):
        entry.volume_stuck |= bool(await drain.ports.volumes.mounted(drain.pod_of(entry)))
        drain.save(entry)


def account_for_arrivals(drain: Drain, pending: PendingSteps) -> None:
    """Report the pods that got past the cordon. Evicting them would only bring replacements."""
    record = drain.record
    present = regular_evictions(drain.ports.watch.pods.values(), drain.settings)
    if not (arrived := [pod for pod in present if pod.local_uid not in record.pods]):
        return
    names = some_of([pod.ref for pod in arrived])
    message = f"{count(len(arrived), 'pod')} arrived during the drain, and stayed: {names}"
    log.warning(f"{message}. Was the cordon lifted?", kind=Kind.DEGRADED)
    pending.admit_arrivals()
    for step in pending.steps():
        for pod in step.pods:
            if pod in arrived:
                window = Window(now(), step.most, now(), now())
                entry = entry_for(drain, step, len(record.steps), window, pod)
                entry.add_remark("it arrived during the drain, and was left running")
                drain.save(entry)
