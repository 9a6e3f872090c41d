"""Evict a pod within its disruption budget, and see that the kubelet really ends it."""

import asyncio
from dataclasses import replace

from agent.core.cover import PROXY_LAG
from agent.core.errors import ApiError, ApiRefusedError, EvictionRefusedError
from agent.core.obstacles import Obstacle, no_answer
from agent.core.phases import Phase
from agent.core.plan import Method
from agent.core.pod_entry import Override
from agent.drain.api import Request
from agent.drain.context import PodTermination
from agent.drain.pods.stop import AFTER_HOOK, all_exited, running, stop_in_place, terminate
from agent.drain.replacements.freezing import freeze_kubelet, wait_for_replacement, wait_out_freeze
from agent.drain.replacements.moving import end_move_if_unwanted, wait_for_move
from agent.drain.replacements.waiting import (
    has_to_wait,
    is_moving,
    latest_start,
    note_if_not_waited_for,
    record_wait,
)
from agent.drain.replacements.withdrawing import leave_services
from agent.drain.steps.running import set_grace
from agent.system.events import Kind
from agent.system.waiting import first_done, now, sleep_until, until_deadline

_WATCH_LAG = 1.0
_SLOW_ANSWER = 6.0  # within a step's allowance for latency, so that it costs the pod no grace
_MAYBE_GONE = (403, 404, 409)  # a node is told 403 about a pod that no longer exists


async def evict_through_kubelet(task: PodTermination) -> bool:
    """Whether the pod has stopped. If not, it is for the in-place phase to stop."""
    await wait_for_move(task)
    drain, uid, was_frozen = task.drain, task.entry.uid, task.drain.freeze.active
    if drain.api.lost and drain.state.stops_all_pods and not task.entry.may_be_signalled:
        drain.freeze.release(uid)
        return False  # no eviction is sent, so it can still be waited for if the server returns
    # An eviction that times out may still be accepted, and the kubelet then sends SIGTERM.
    task.route_through_runtime()
    if not (drain.freeze.is_kept_for(uid) or (is_moving(task) and has_to_wait(task))):
        await wait_out_freeze(task)
    try:
        if not task.entry.deleted and not await _try_to_evict(task):
            return False
        if drain.freeze.is_kept_for(uid):
            await wait_for_replacement(task)
        note_if_not_waited_for(task)
    finally:
        was_frozen |= drain.freeze.active
        drain.freeze.release(uid)
    if not await wait_out_freeze(task):
        task.begin("evicted, and stopping while the kubelet is frozen")
        await terminate(task, task.entry.began_at or now())
        return True
    if was_frozen and drain.state.stops_all_pods and drain.api.lost:
        return False  # the kubelet may never hear of the eviction
    task.begin("evicted")
    due_at = (task.entry.began_at or now()) + task.entry.grace + AFTER_HOOK
    overdue = sleep_until(min(due_at, task.window.kill_at - 1))
    try:
        ended = await first_done(_ended_by_kubelet(task), _raise_if_unheard(task), overdue)
    except ApiError:
        return False  # the kubelet has not heard of the eviction
    if not ended:
        # The runtime signals a container only once, so taking over early does no harm.
        task.entry.kubelet_overdue = True
        await terminate(task, now(), hooks=False)
    return True


async def evict_and_stop_in_place(task: PodTermination) -> bool:
    """With the kubelet stopped, an eviction only starts the pod's replacement."""
    entry, kubelet_may_have_signalled = task.entry, task.entry.may_be_signalled
    if task.pod.in_api and not entry.deleted and task.is_going():
        # Somebody deleted it while the kubelet ran, or the agent did so just before a crash.
        task.route_through_runtime()
    wanted = task.step.method(task.pod) is entry.method is Method.EVICT
    if wanted and not entry.deleted:
        await wait_for_move(task)
        await _try_to_evict(task)
    if not entry.deleted:
        entry.method = Method.STOP
        if task.step.method(task.pod) is Method.EVICT and task.step.evicts_first:
            entry.add_remark("it could not be evicted, so it was stopped in place")
    elif not kubelet_may_have_signalled:
        await wait_for_replacement(task)
    note_if_not_waited_for(task)
    await stop_in_place(task)
    return True


async def send_eviction(task: PodTermination) -> None:
    """Ask for the eviction once, without waiting for a budget."""
    cluster = task.drain.ports.cluster
    await _send_deletion(task, lambda: cluster.evict(task.pod, task.entry.grace))


async def _send_deletion(task: PodTermination, request: Request[None]) -> None:
    drain, entry, asked_at = task.drain, task.entry, now()
    await drain.api.call(request)
    if entry.may_be_signalled and drain.state.phase is Phase.EVICTING:
        # The kubelet may hear of it long before a slow answer gets back here.
        entry.began_at = entry.began_at or asked_at
    entry.deleted = True
    task.save()


async def _try_to_evict(task: PodTermination) -> bool:
    """Return whether the deletion was accepted. A drain that only evicts raises instead."""
    drain, window, entry = task.drain, task.window, task.entry
    if task.pod.persistent and not entry.volumes:
        entry.volumes = drain.ports.volumes.attachments(task.pod)
        task.save()
    patience_at = window.patience_at(entry.grace)
    if entry.moved:  # its budget has yet to hear of the replacement, and it may leave its Services
        patience_at = max(patience_at, min(now() + 2 * PROXY_LAG, latest_start(task)))
    since = max(patience_at, now())
    # Past this moment, what is left of the step is better spent on stopping the pod in place.
    last_try_at = min((since + window.kill_at) / 2, since + _SLOW_ANSWER)
    try:
        answered = await until_deadline(last_try_at, _delete(task, patience_at))
        if not (answered or task.is_going()):
            raise ApiError("the API server did not answer in time")
        entry.inherited |= not entry.deleted  # no answer has shown when its deletion began
    except ApiError as error:
        if not drain.state.stops_all_pods:
            raise
        if not drain.api.lost:  # if the server is lost, the next phase tries again
            task.warn(Kind.DEGRADED, f"could not be evicted, so it stops in place: {error}")
            entry.method = Method.STOP
            task.save()
        return False
    finally:
        entry.refusal, entry.obstacle = "", None
    entry.deleted = True
    task.save()
    return True


async def _delete(task: PodTermination, patience_at: float) -> None:
    api, cluster, pod = task.drain.api, task.drain.ports.cluster, task.pod
    try:
        if not (refusal := await _evict_patiently(task, patience_at)):
            return
        if pod.migrates:
            raise ApiError(f"its virtual machine did not migrate in time: {refusal}")
        task.warn(Kind.BUDGET_OVERRIDDEN, f"no time is left to wait, so deleting it: {refusal}")
        task.entry.overridden = Override.BUDGET if refusal.by_budget else Override.WEBHOOK
        task.save()
        await api.attempt("mark a pod as disrupted", lambda: cluster.mark_disrupted(pod))
        await freeze_kubelet(task.drain, [task])
        await _send_deletion(task, lambda: cluster.delete(pod, task.entry.grace))
    except ApiRefusedError as error:
        maybe_gone = error.status in _MAYBE_GONE
        if not (maybe_gone and await until_deadline(now() + _WATCH_LAG, task.seen_going())):
            raise


async def _evict_patiently(task: PodTermination, patience_at: float) -> EvictionRefusedError | None:
    """Keep trying to evict. Return the refusal that still stands at `patience_at`, if any."""
    window, entry, retries, api = task.window, task.entry, task.drain.retries, task.drain.api
    source = ""
    while not task.is_going():
        try:
            await _offer_eviction(task, was_refused=bool(source))
        except ApiError as refusal:
            task.drain.freeze.release(entry.uid)  # the other pods must not wait for a budget
            # A request that failed may have landed all the same, and so begun the pod's grace.
            entry.inherited |= not isinstance(refusal, EvictionRefusedError)
            # A request that can wait also waits out a server that is lost or failing.
            if not (isinstance(refusal, EvictionRefusedError) or task.drain.keeps_budgets):
                raise
            if now() >= patience_at and isinstance(refusal, EvictionRefusedError):
                return refusal
            if not entry.refusal:
                task.warn(Kind.BUDGET_WAITING, f"eviction refused, so waiting: {refusal}")
            entry.refusal, entry.obstacle = refusal.message, await _explain(task, refusal)
            source = refusal.source if isinstance(refusal, EvictionRefusedError) else ""
        else:
            if source:
                retries.allowed(source)
            return None
        # When a lost server is back, all go at once, so that a freeze precedes every signal.
        turn = api.is_back.wait() if api.lost else retries.wait_for_turn(source or entry.uid)
        await until_deadline(patience_at, turn)
        waited = min(now(), patience_at) - window.opened_at
        if (fits := task.step.grace(task.pod, window.left - waited)) < entry.grace:
            set_grace(task.drain, task.step, task.pod, entry, fits)
        window.charge_time(waited + entry.grace)
    return None


async def _explain(task: PodTermination, refusal: ApiError) -> Obstacle | None:
    if not task.drain.keeps_budgets:
        return None  # nobody has the time to follow a remedy
    if not isinstance(refusal, EvictionRefusedError):
        return no_answer(refusal.message)
    found = await task.drain.replacements.explain(task.pod, refusal)
    if refusal.by_budget and is_moving(task) and not task.entry.moved:
        # A budget counts the pod and its replacement as two, and so even the strictest can open.
        remedy = (
            f"Make room on another node, so that a replacement for {task.pod.ref} can be ready."
        )
        return replace(found, remedy=remedy, is_lasting=False)
    return found


async def _offer_eviction(task: PodTermination, *, was_refused: bool) -> None:
    drain, entry = task.drain, task.entry
    if was_refused and drain.keeps_budgets:
        await end_move_if_unwanted(task)
    if has_to_wait(task) and (is_moving(task) or (was_refused and not drain.freeze.active)):
        # A wait can last hours, so the pod is withdrawn only once the budget seems to allow it.
        await drain.api.call(lambda: drain.ports.cluster.try_eviction(task.pod))
    await wait_for_move(task, look_again=was_refused)
    await freeze_kubelet(drain, [task])
    kubelet_would_hear = drain.kubelet_is_working and not drain.freeze.is_kept_for(entry.uid)
    waited = await leave_services(task) if entry.moved and kubelet_would_hear else None
    await send_eviction(task)
    if waited:
        await until_deadline(now() + _WATCH_LAG, task.seen_going())
        if (pod := task.current()) and pod.status.ready:
            entry.uncovered = "the kubelet called it ready again just as it was evicted"
        record_wait(task, *waited)


async def _ended_by_kubelet(task: PodTermination) -> bool:
    while containers := await running(task):
        await all_exited(task, containers)
    return True


async def _raise_if_unheard(task: PodTermination) -> None:
    """Raise ApiError if the server is lost before a watch has shown the pod's deletion."""
    if task.drain.state.stops_all_pods and not task.is_going():
        await task.drain.api.call(task.seen_going)
    await asyncio.Future()  # nothing ever completes it
