"""The wait that ends each way of keeping a pod serving: until the proxies send elsewhere."""

import contextlib
import math

from agent.core import cover
from agent.core.cover import PROXY_LAG
from agent.core.errors import ContainerError
from agent.core.pod_entry import PodEntry, Replacement
from agent.core.pods import without_random_suffix
from agent.drain.context import PodTermination
from agent.drain.pods.release import KUBELET_REPORTS
from agent.system.events import Kind, log
from agent.system.waiting import now, result_by, sleep_until

ONE_LOOK = 1.0
_KUBELETS_SHUTDOWN = "the kubelet's own shutdown did not wait"


def latest_start(task: PodTermination) -> float:
    """The last moment at which the pod can be signalled and lose nothing by the wait."""
    reports = task.pod.persistent or task.pod.needs_final_status
    return task.window.latest_start(task.entry.grace, KUBELET_REPORTS if reports else 0)


def has_to_wait(task: PodTermination) -> bool:
    entry = task.entry
    unsignalled = entry.began_at is None and entry.ended_at is None
    return bool(entry.services) and not entry.replacement and unsignalled and not _hindrance(task)


def _hindrance(task: PodTermination) -> str:
    if task.drain.ports.kubelet_lock.kubelet_shuts_down:
        return _KUBELETS_SHUTDOWN
    if task.drain.api.lost:
        return "the API server was lost"
    if task.drain.replacements.alone:
        return "no other node showed"
    return cover.NO_TIME if now() >= latest_start(task) else ""


def note_if_not_waited_for(task: PodTermination) -> None:
    """Call this as the pod's signal becomes due."""
    entry = task.entry
    if entry.services and not (entry.replacement or entry.uncovered):
        why = "the kubelet could not be frozen just then" if entry.deleted else cover.IN_PLACE
        entry.uncovered = _hindrance(task) or why
        task.save()


def is_moving(task: PodTermination) -> bool:
    """Whether it is out of its ReplicaSet, and not yet evicted."""
    return bool(task.entry.wanted) and not (task.entry.deleted or task.is_going())


def namesakes(task: PodTermination) -> list[PodEntry]:
    """The drain's pods, this one included, whose replacements its Services cannot tell apart."""
    own = family_of(task.entry)
    return [each for each in task.drain.record.pods.values() if family_of(each) == own]


def family_of(entry: PodEntry) -> tuple[str, ...]:
    return without_random_suffix(entry.ref), *entry.services


def landed_here(task: PodTermination) -> int:
    """Count the new pods of its controller on this node, which have got past the cordon."""
    drain = task.drain
    new = (pod for pod in drain.ports.watch.pods.values() if pod.uid not in drain.record.pods)
    return sum(pod.keeps_running and pod.is_sibling_of(task.pod) for pod in new)


def _all_landed_here(task: PodTermination) -> bool:
    landed = landed_here(task)
    return bool(landed) and landed >= sum(bool(e.deleted or e.wanted) for e in namesakes(task))


async def note_if_stopped(task: PodTermination, by: float) -> None:
    with contextlib.suppress(ContainerError):  # the API server can be slow to hear of an exit
        if await result_by(by, task.drain.ports.runtime.running(task.pod)) == []:
            task.entry.uncovered = "it had stopped already"


async def until_proxies_know(
    task: PodTermination, began_at: float, signal_at: float = math.inf
) -> tuple[Replacement, float]:
    """The one wait, from the pod's withdrawal. Returns how it ended, and after how long."""
    drain, entry = task.drain, task.entry
    most, last_at = drain.settings.replacement_wait, min(latest_start(task), signal_at)
    if entry.taken_out_at:
        most = most if entry.moved or drain.keeps_budgets else ONE_LOOK  # it has had its wait
        until = min(max(began_at + most, now() + ONE_LOOK), last_at - PROXY_LAG)
    else:
        # The other pods of the step wait too, so half of its time stays theirs.
        until = min(began_at + most, (began_at + task.window.kill_at) / 2, last_at)
    looks = drain.replacements.looks_for_any(task.pod, entry, lambda: _all_landed_here(task))
    outcome = await drain.replacements.wait(entry, until, looks)
    if outcome is Replacement.NOT_SEEN and not entry.moved and _all_landed_here(task):
        entry.uncovered = cover.LANDED_HERE
    outcome, took = Replacement.READY if entry.moved else outcome, now() - began_at
    if outcome in (Replacement.READY, Replacement.UNKNOWN):
        # Whatever else is known, the proxies need a moment to drop this pod in favour of any other.
        known_at = (began_at if drain.api.lost else now()) + PROXY_LAG
        await note_if_stopped(task, min(known_at, last_at))
        await sleep_until(min(known_at, last_at))
        if known_at > last_at + ONE_LOOK and outcome is Replacement.READY:
            entry.uncovered = entry.uncovered or "no time was left for the proxies to drop it"
    return outcome, took


def record_wait(task: PodTermination, outcome: Replacement, took: float) -> None:
    entry, window = task.entry, task.window
    entry.replacement = outcome
    if task.drain.ports.kubelet_lock.kubelet_shuts_down:
        entry.uncovered = _KUBELETS_SHUTDOWN
    entry.replacement_seconds += 0 if entry.moved else took
    task.save()
    window.charge_time(now() - window.opened_at + entry.grace)
    fields = {"pod": entry.ref, "seconds": round(entry.replacement_seconds, 3)}
    told = f"{entry.ref}: {entry.describe_cover()}"
    if entry.cover is cover.Cover.NOT_COVERED:
        log.warning(f"{told}. Requests may fail", kind=Kind.POD_NOT_REPLACED, **fields)
    else:
        log.info(told, kind=Kind.POD_REPLACED, **fields)
