"""What a request becomes: a part of the drain in hand, or a drain with a record of its own."""

import time
from collections.abc import Callable
from dataclasses import replace

import structlog

from agent.core.events import Kind
from agent.core.phases import DrainRequest, KubeletState, Phase, Trigger
from agent.core.record import DrainState, Outcome, Record, Result
from agent.core.settings import Settings
from agent.core.text import duration, seconds
from agent.system.waiting import now

_CAUSES = {
    Trigger.LOGIND: "logind announced a shutdown",
    Trigger.SYSTEMD: "systemd is shutting down without logind",
    Trigger.MANUAL: "root asked for it",
    Trigger.NOTICE: "a notice came",
}

log = structlog.get_logger()


def can_merge(record: Record, request: DrainRequest, kubelet: Callable[[], KubeletState]) -> bool:
    state = record.state
    if state.shutting_down:
        return True
    if state.patient or request.intent.keep_budgets:
        return state.whole
    if state.phase is not Phase.DRAINED:
        return state.whole or not request.whole
    # A finished drain serves for a new request only if all that it stopped is still stopped.
    restarted = kubelet() is KubeletState.RUNNING
    complete = state.result is Result.COMPLETED and not record.outcomes()[Outcome.UNKNOWN]
    return state.whole and (not request.whole or (complete and not restarted))


def merge(record: Record, request: DrainRequest) -> bool:
    """The drain keeps the wider scope and the earlier deadline. Returns whether to plan again."""
    state = record.state
    becomes_shutdown = not state.shutting_down and request.trigger.is_shutdown
    stays = request.intent.stay_cordoned and not state.intent.stay_cordoned
    state.intent = request.intent.after(state.intent)
    # logind is asked again and again during one shutdown, and its limit counts from the first.
    repeated = state.trigger is request.trigger is Trigger.LOGIND
    sooner = request.limit and now() + request.limit < state.deadline_at and not repeated
    if not (becomes_shutdown or stays or (sooner and state.phase is not Phase.DRAINED)):
        return False
    if becomes_shutdown:
        state.trigger = request.trigger
    if sooner and request.limit:
        record.shorten(now() + request.limit, now())
    left = seconds(max(0, state.deadline_at - now()))
    message = f"Joining the drain in hand, with {left} left: {_CAUSES[request.trigger]}"
    log.info(message, kind=Kind.DRAIN_STARTED)
    return True


def new_record(
    request: DrainRequest, settings: Settings, earlier: DrainState | None, boot_id: str
) -> Record:
    """`earlier` is the drain that it takes over from."""
    available = request.limit or settings.wanted
    state = DrainState(boot_id, request.trigger, request.whole, time.time(), now(), available)
    state.intent = request.intent.after(earlier.intent) if earlier else request.intent
    if state.patient:
        state.phase = Phase.WAITING
    else:
        state.available = min(available, settings.wanted)
    # A planned reboot runs its hooks once, though its shutdown has a drain of its own.
    state.prepared = bool(earlier and earlier.shutdown_asked)
    evict = settings.evict and not state.intent.in_place
    return Record(state, settings=replace(settings, evict=evict))


def opening(state: DrainState) -> str:
    cause = _CAUSES[state.trigger]
    if reason := state.intent.reason:
        cause = reason if state.trigger is Trigger.NOTICE else f"{cause} ({reason})"
    if state.patient:
        what, most = state.intent.action or "drain", duration(state.available)
        return f"Preparing a {what} that keeps the budgets, for up to {most}: {cause}"
    scope = "the node" if state.whole else "the replaceable workloads"
    return f"Draining {scope} within {seconds(state.available)}: {cause}"
