"""Take one pod from running to stopped, and report how it went."""

import asyncio

import structlog

from agent.core.errors import ContainerError, NodegraceError
from agent.core.events import Kind
from agent.core.plan import Method
from agent.core.pods import Container
from agent.core.record import Outcome
from agent.core.text import seconds
from agent.drain.context import Turn
from agent.drain.evict import evict
from agent.drain.handover import hand_over
from agent.drain.stop import stop_in_place
from agent.drain.storage import release_volumes
from agent.drain.waiting import now

VERDICT_WAIT = 2.0
_PRESUMED = "presumed, since the runtime did not say how it ended"

log = structlog.get_logger()


async def take_turn(turn: Turn) -> None:
    """Whatever goes wrong with one pod, the others go on."""
    drain, entry = turn.drain, turn.entry
    if entry.ended_at is None:
        try:
            async with asyncio.timeout_at(turn.window.closes_at):
                containers = await _stop(turn)
        except TimeoutError:
            killed = entry.outcome is Outcome.KILLED
            _give_up(turn, "it outlived its SIGKILL" if killed else "the time ran out")
            return
        except NodegraceError as error:
            _give_up(turn, str(error))
            return
        except Exception as error:
            log.exception(f"{turn.pod.ref}: unexpected failure", pod=turn.pod.ref)
            _give_up(turn, repr(error))
            return
        _ended(turn, containers)
    if await release_volumes(turn) and entry.deleted and drain.head.whole:
        drain.errands.start("remove an evicted pod", hand_over(drain, turn.pod))


async def _stop(turn: Turn) -> list[Container]:
    if turn.entry.method is Method.STOP:
        # Set by an eviction that failed, it may yet have reached the kubelet.
        fell_back = turn.step.method(turn.pod) is Method.EVICT
        return await stop_in_place(turn, maybe_signalled=turn.pod.status.terminating or fell_back)
    if turn.pod.persistent and not turn.entry.deleted:
        turn.entry.volumes = turn.drain.ports.volumes.attachments(turn.pod)
    return await evict(turn)


def _give_up(turn: Turn, reason: str) -> None:
    entry = turn.entry
    entry.outcome, entry.note, entry.ended_at = Outcome.UNKNOWN, reason, now()
    turn.save()
    turn.warn(Kind.POD_UNKNOWN, f"not seen to stop: {reason}")


def _ended(turn: Turn, containers: list[Container]) -> None:
    entry = turn.entry
    entry.ended_at = now()
    if entry.deleted and not containers:  # they went before a slow answer to the eviction came
        containers = [Container(*known) for known in turn.pod.status.container_ids.items()]
    # A pod that lasted its whole grace was killed, unless the runtime says otherwise.
    lasted = bool(containers) and turn.drain.record.seconds_of(entry) >= entry.grace - 0.1
    in_doubt = lasted and entry.outcome is not Outcome.KILLED
    if entry.outcome is not Outcome.KILLED:
        entry.outcome = Outcome.KILLED if lasted else Outcome.EXITED
    turn.save()
    if in_doubt:
        turn.drain.errands.start("learn an exit status", _ask_verdict(turn, containers))
    else:
        _announce(turn)


async def _ask_verdict(turn: Turn, containers: list[Container]) -> None:
    entry, runtime = turn.entry, turn.drain.ports.runtime
    try:
        async with asyncio.timeout(VERDICT_WAIT):
            if not any([await runtime.was_killed(container) for container in containers]):
                entry.outcome = Outcome.EXITED
    except (ContainerError, TimeoutError):
        entry.note = entry.note or _PRESUMED
    turn.save()
    _announce(turn)


def _announce(turn: Turn) -> None:
    entry, pod = turn.entry, turn.pod
    took = turn.drain.record.seconds_of(entry)
    fields = {"pod": pod.ref, "seconds": round(took, 3), "grace_seconds": entry.grace}
    if killed := entry.outcome is Outcome.KILLED:
        told = f"killed after {seconds(took)}, with {entry.grace}s of grace"
        told += f" ({_PRESUMED})" if entry.note == _PRESUMED else ""
        advice = f"To give it longer, raise {entry.limited_by}"
        log.warning(f"{pod.ref}: {told}. {advice}", kind=Kind.POD_KILLED, **fields)
    else:
        told = f"exited after {seconds(took)} of its {entry.grace}s"
        told = "had no container running" if entry.began_at is None else told
        log.info(f"{pod.ref}: {told}", kind=Kind.POD_EXITED, **fields)
    if pod.in_api:
        reason = "KilledForNodeShutdown" if killed else "StoppedForNodeShutdown"
        turn.drain.post_event(reason, f"The pod {told}", pod, warning=killed)
