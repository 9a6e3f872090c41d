"""The record and the clock of the step that is running."""

import contextlib
import math
from collections.abc import Iterator, Sequence

from agent.core.modes import WORDING
from agent.core.plan import Step
from agent.core.pod_entry import PodEntry
from agent.core.pods import Pod
from agent.core.record import StepEntry
from agent.core.text import count
from agent.core.timetable import FREE_WAIT, Timetable, Window
from agent.drain.context import Drain, PodTermination
from agent.system.events import Kind, log
from agent.system.waiting import now


@contextlib.contextmanager
def running_step(
    drain: Drain, timetable: Timetable, step: Step, later: Sequence[Step]
) -> Iterator[list[PodTermination]]:
    """Put the step on record, give each of its pods a grace period, and count the time spent."""
    record, state = drain.record, drain.state
    entries = [record.pods.get(pod.local_uid) for pod in step.pods]
    if all(entry and entry.ended_at for entry in entries):
        # They stopped before the agent restarted, but their volumes may still be mounted.
        index = max(entry.step for entry in entries if entry)
    else:
        index = _open_step(drain, step)
    own = record.steps[index]
    opened_at = max(own.started_at, state.shortened_at)
    if own.window and own.window.opened_at == opened_at:
        # A restarted agent plans without the pods that have gone, which would shift the shares.
        window = timetable.resume(own.window, now())
    else:
        window = timetable.window(step, later, opened_at, now())
    if own.ended_at is None:
        own.window = window
        drain.save()
    tasks = [
        PodTermination(drain, step, window, pod, entry_for(drain, step, index, window, pod))
        for pod in step.pods
    ]
    if not drain.kubelet_is_working:
        for task in tasks:
            task.save()  # so that a restarted agent can tell the step's pods from later ones
    yield tasks
    if own.ended_at is None:
        own.ended_at, own.window = now(), None
        took = own.ended_at - opened_at
        if any(_awaits_its_grace(record.pods[pod.local_uid]) for pod in step.pods):
            took = max(0, took - FREE_WAIT)  # the margin pays for it, as if the step had gone on
        state.spent += min(window.used, took)
        if not any(entry.step == index and entry.ended_at for entry in record.pods.values()):
            record.steps.pop()  # all its pods were deferred, and will show in their next step
        drain.ports.drain_log.checkpoint(record)


def _awaits_its_grace(entry: PodEntry) -> bool:
    """Whether it was evicted while the kubelet was frozen, and has had no signal since."""
    return entry.deleted and entry.began_at is None and entry.ended_at is None


def entry_for(drain: Drain, step: Step, index: int, window: Window, pod: Pod) -> PodEntry:
    """The pod's entry, with a grace period that fits the window."""
    grace = step.grace(pod, window.left)
    if not (entry := drain.record.pods.get(pod.local_uid)):
        names = (pod.local_uid, pod.namespace, pod.name)
        entry = PodEntry(*names, step.role, step.method(pod), index, grace, "")
        drain.record.pods[pod.local_uid] = entry
    if entry.ended_at is None:
        entry.step = index
        if entry.began_at is not None:
            had = max(0, window.opened_at - entry.began_at)
            in_all = step.grace(pod, window.left + had)  # rounded once, and not in two parts
            grace = min(entry.grace, max(grace + math.floor(had), in_all))
        if grace != entry.grace or not entry.limited_by:
            set_grace(drain, step, pod, entry, grace)
        window.charge_time(entry.grace)
    return entry


def set_grace(drain: Drain, step: Step, pod: Pod, entry: PodEntry, grace: int) -> None:
    entry.grace = grace
    if pod.grace is not None and grace >= pod.grace:
        entry.limited_by = "the pod's terminationGracePeriodSeconds"
    elif drain.scale < 1:
        entry.limited_by = WORDING[drain.state.trigger].limit
    else:
        entry.limited_by = step.band.setting


def _open_step(drain: Drain, step: Step) -> int:
    steps = drain.record.steps
    # A restarted agent goes on with the step that was open.
    still_open = steps[-1] if steps and steps[-1].ended_at is None else None
    entries = [drain.record.pods.get(pod.local_uid) for pod in step.pods]
    own = [entry for entry in entries if entry and entry.step == len(steps) - 1]
    if still_open and len(own) == len(entries) and any(entry.in_place_at for entry in own):
        return len(steps) - 1  # though it may know less of the pods, and give it another title
    title, taken = step.title, {entry.title for entry in steps if entry is not still_open}
    if title in taken:
        # These pods were deferred by the evicting phase, or came after their step had run.
        title += ", in place" if step.to_evict and step.evicts_first else ", continued"
        repeats = sum(other.startswith(title) for other in taken)
        title += f" ({repeats + 1})" if repeats else ""
    if not still_open or still_open.title != title:
        if still_open:
            still_open.ended_at, still_open.window = now(), None
        steps.append(StepEntry(title, now()))
        message = f"Step {len(steps)}: {title} ({count(len(step.pods), 'pod')})"
        if message != drain.step_message:  # a crowd's step opens again, to stop it in place
            log.info(message, kind=Kind.STEP_STARTED, step=len(steps))
        drain.step_message = message
    return len(steps) - 1
