"""Evict a pod, and see that the kubelet really ends it."""

import asyncio

from agent.core.errors import ApiError, ApiRefusedError
from agent.core.events import Kind
from agent.core.plan import Method
from agent.core.pods import Container
from agent.drain.context import Turn
from agent.drain.stop import AFTER_HOOK, all_exited, running, stop_in_place, terminate
from agent.drain.waiting import by, first, now, sleep_until

_RETRY = 1.0
_WATCH_LAG = 1.0
_MAYBE_GONE = (403, 404, 409)  # a node is told 403 about a pod that no longer exists


async def evict(turn: Turn) -> list[Container]:
    """Returns the containers that were seen to stop."""
    drain, entry = turn.drain, turn.entry
    kubelet_ran = not drain.kubelet_stopped.is_set()
    # Even a request that fails here may have landed, and set the kubelet going.
    maybe_signalled = entry.deleted or turn.pod.status.terminating
    maybe_signalled |= kubelet_ran and not drain.api.lost
    maybe_signalled &= turn.pod.uid not in drain.unsignalled
    if not entry.deleted:
        await _delete_or_explain(turn)
    if not entry.deleted:
        entry.method = Method.STOP
    elif kubelet_ran:
        return await _supervise(turn)
    return await stop_in_place(turn, maybe_signalled=maybe_signalled)


async def _delete_or_explain(turn: Turn) -> None:
    drain, window = turn.drain, turn.window
    # Past this, what is left of the step is better spent on stopping the pod in place.
    gives_up_at = (window.patience_at(turn.entry.grace) + window.kill_at) / 2
    gives_up_at = min(gives_up_at, max(window.kill_at - turn.entry.grace, now() + 1))
    try:
        if not await by(gives_up_at, _delete(turn)):
            raise ApiError("the API server did not answer in time")
    except ApiError as error:
        if not drain.head.whole:
            raise
        if not drain.api.lost:
            turn.warn(Kind.DEGRADED, f"could not be evicted, so it stops in place: {error}")
            await _let_the_others_finish(turn)
        return
    turn.entry.deleted = True
    if drain.kubelet_stopped.is_set():
        turn.save()  # nothing ends it until it is stopped in place
    else:
        turn.begin("evicted")


async def _delete(turn: Turn) -> None:
    api, cluster, grace = turn.drain.api, turn.drain.ports.cluster, turn.entry.grace
    if _going(turn):
        return
    try:
        if not await _evict_within_budget(turn):
            await api.attempt("mark a pod as disrupted", cluster.mark_disrupted(turn.pod))
            await api.call(cluster.delete(turn.pod, grace))
    except ApiRefusedError as error:
        if error.status not in _MAYBE_GONE or not await by(now() + _WATCH_LAG, _seen_going(turn)):
            raise


async def _evict_within_budget(turn: Turn) -> bool:
    """False if a disruption budget still forbids it when there is no more time to wait."""
    drain, window, grace = turn.drain, turn.window, turn.entry.grace
    patience_at, announced = window.patience_at(grace), False
    while True:
        asked_at = now()
        try:
            await drain.api.call(drain.ports.cluster.evict(turn.pod, grace))
        except ApiRefusedError as error:
            two_budgets = error.status == 500 and "PodDisruptionBudget" in error.message
            if error.status != 429 and not two_budgets:
                raise
            if now() >= patience_at:
                turn.warn(
                    Kind.BUDGET_OVERRIDDEN, f"no time is left to wait, so deleting it: {error}"
                )
                turn.entry.note = "its disruption budget was overridden"
                return False
            if not announced:
                announced = True
                turn.warn(Kind.BUDGET_WAITING, f"eviction refused, so waiting: {error}")
            await sleep_until(min(now() + _RETRY, patience_at))
            window.claim(now() - window.opened_at + grace)
        else:
            # The kubelet may hear of it long before a slow answer gets back here.
            turn.entry.began_at = turn.entry.began_at or asked_at
            return True


async def _let_the_others_finish(turn: Turn) -> None:
    """Stopping the kubelet for one pod's sake would cut short its work on the evicted ones."""
    drain = turn.drain
    patience_at = turn.window.patience_at(turn.entry.grace)
    while now() < patience_at and not drain.kubelet_stopped.is_set():
        await sleep_until(min(now() + _RETRY, patience_at))
        turn.window.claim(now() - turn.window.opened_at + turn.entry.grace)
        if not any(pod.deleted and pod.ended_at is None for pod in drain.record.pods.values()):
            return


async def _supervise(turn: Turn) -> list[Container]:
    """Wait for the kubelet to end the pod, and take over if it cannot or does not."""
    drain, entry = turn.drain, turn.entry
    seen: list[Container] = []

    async def ended() -> None:
        while containers := await running(turn):
            seen.extend(containers)
            await all_exited(turn, containers)

    # The runtime signals a container only once, so taking over early does no harm.
    overdue_at = (entry.began_at or now()) + entry.grace + AFTER_HOOK
    overdue_at = min(overdue_at, turn.window.kill_at - 1)
    stopped = drain.kubelet_stopped.wait()
    winner = await first(ended(), stopped, _unheard(turn), sleep_until(overdue_at))
    if winner in (1, 2):
        await drain.stop_kubelet()
    if winner:
        seen += await terminate(turn, now(), maybe_signalled=True, hooks=winner != 3)
    return seen


async def _unheard(turn: Turn) -> None:
    """Ends if the API is lost before our watch, and so likely the kubelet's, shows the deletion."""
    if turn.drain.head.whole and not _going(turn):
        try:
            await turn.drain.api.call(_seen_going(turn))
        except ApiError:
            return
    await asyncio.Event().wait()


async def _seen_going(turn: Turn) -> None:
    while not _going(turn):
        await turn.drain.ports.watch.changed(turn.pod.uid)


def _going(turn: Turn) -> bool:
    return not (pod := turn.current()) or pod.status.terminating
