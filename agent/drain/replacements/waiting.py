"""Leave an evicted pod serving until another node has taken over its Services."""

import asyncio
from collections.abc import Sequence

from agent.core.plan import Method
from agent.core.record import PodEntry, Replacement
from agent.core.services import can_overlap
from agent.core.text import seconds, some_of
from agent.drain.context import Drain, PodTermination
from agent.drain.pods.release import KUBELET_REPORTS
from agent.drain.replacements.endpoints import LOOKUP_WAIT, PROXY_LAG
from agent.system.events import Kind, log
from agent.system.waiting import now, sleep_until, until_deadline


async def find_services(drain: Drain, tasks: Sequence[PodTermination]) -> None:
    """Put on record which of a step's pods are to wait for a replacement."""
    fresh = [
        task
        for task in tasks
        if task.entry.method is Method.EVICT and can_overlap(task.pod)
        if not (task.entry.deleted or task.entry.services)
    ]
    if not (fresh and drain.settings.replacement_wait) or drain.api.lost:
        return
    # A pod that needs the whole step must not cost the others their wait.
    spare = min(max(map(latest_start, fresh)) - now(), (tasks[0].window.kill_at - now()) / 2)
    lookups = drain.replacements.look_up(task.pod for task in fresh)
    await asyncio.wait(lookups, timeout=min(LOOKUP_WAIT, spare))
    for task in fresh:
        # A pod that somebody else has deleted may have had its signal already.
        pod = None if task.is_going() else task.current()
        if pod and (services := drain.replacements.services_of(pod)):
            task.entry.services = services
            task.save()


def latest_start(task: PodTermination) -> float:
    """The last moment at which the pod can be signalled and lose nothing by the wait."""
    reports = task.pod.persistent or task.pod.controller == "Job"
    return task.window.latest_start(task.entry.grace, KUBELET_REPORTS * reports)


def has_to_wait(task: PodTermination) -> bool:
    drain, entry = task.drain, task.entry
    unsignalled = entry.began_at is None and entry.ended_at is None
    can_help = not (drain.api.lost or drain.replacements.alone) and now() < latest_start(task)
    return bool(entry.services) and not entry.replacement and unsignalled and can_help


async def hold_kubelet(drain: Drain, tasks: Sequence[PodTermination]) -> None:
    """Pause the kubelet for the pods that have to wait, unless that would harm another pod."""
    waiting = [task.entry.uid for task in tasks if has_to_wait(task)]

    def is_stopping(entry: PodEntry) -> bool:
        # A pod that has ended may still need the kubelet to unmount its volumes.
        pod = drain.ports.watch.pods.get(entry.uid)
        busy = entry.ended_at is None or (entry.volumes and pod and not pod.status.finished)
        return bool(entry.began_at and busy and not drain.is_finished_with(entry.uid))

    # A pause between a pod's hook and its signal would come out of its grace.
    can_pause = waiting and drain.kubelet_is_working
    if can_pause and (drain.pause.active or not any(map(is_stopping, drain.record.pods.values()))):
        await drain.pause.hold(waiting)


async def pause_for_movers(drain: Drain, tasks: Sequence[PodTermination]) -> None:
    """Pause the kubelet, or keep an earlier pause, for only the pods that have to wait."""
    await hold_kubelet(drain, tasks)
    for task in tasks:
        if not has_to_wait(task):
            drain.pause.release(task.entry.uid)


async def wait_for_replacement(task: PodTermination) -> None:
    """Leave an evicted pod serving. The kubelet must not have heard of the eviction yet."""
    drain, entry, window = task.drain, task.entry, task.window
    if not has_to_wait(task):
        return
    entry.evicted_at = began_at = entry.evicted_at or now()
    task.save()
    # The other pods of the step wait too, so half of its time stays theirs.
    last_at = min(latest_start(task), (began_at + window.kill_at) / 2)
    until = min(began_at + drain.settings.replacement_wait, last_at)
    message = f"evicted, and still serving {some_of(entry.services)} until another node does"
    log.info(f"{entry.ref}: {message}", kind=Kind.POD_MOVING, pod=entry.ref)
    outcome = await drain.replacements.wait(task.pod, entry.services, until)
    took = now() - began_at
    if outcome is Replacement.READY:
        await sleep_until(min(now() + PROXY_LAG, latest_start(task)))
    elif outcome is Replacement.UNKNOWN:
        # The proxies still need a moment to drop this pod in favour of any other.
        await sleep_until(min(began_at + PROXY_LAG, last_at))
    entry.replacement, entry.replacement_seconds = outcome, took
    task.save()
    window.charge_to_budget(now() - window.opened_at + entry.grace)
    fields = {"pod": entry.ref, "seconds": round(took, 3)}
    told = f"{entry.ref}: {outcome.describe(seconds(took))}"
    if outcome is Replacement.READY:
        log.info(told, kind=Kind.POD_REPLACED, **fields)
    else:
        log.warning(f"{told}, so requests may fail", kind=Kind.POD_NOT_REPLACED, **fields)


async def wait_out_pause(task: PodTermination) -> bool:
    """Wait for a pause to end while the pod can afford to. Return whether the kubelet runs."""
    pause, window = task.drain.pause, task.window
    if pause.active:
        await until_deadline(latest_start(task), pause.over.wait())
        await asyncio.sleep(0)  # a holder with the same deadline lets go first
        window.charge_to_budget(now() - window.opened_at + task.entry.grace)
    return not pause.active
