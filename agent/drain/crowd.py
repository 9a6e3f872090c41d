"""Evict a crowd past the kubelet, so that the agent can signal the containers itself.

The kubelet goes through the runtime, which starts programs for each signal. Under a crowd it can
fall so far behind that a pod's grace is over before its SIGTERM comes. Signalling beside a live
kubelet would give each container two, and many programs take a second for "quit now". So the
kubelet is paused until every eviction has been accepted, and then stopped without seeing them.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence

import structlog

from agent.core.errors import ApiError
from agent.core.plan import Step
from agent.core.pods import Pod
from agent.drain.context import Context, Turn
from agent.drain.waiting import by, now

CROWD = 32  # more pods than this
PAUSE = 6.0  # within a step's allowance for latency, so that it costs no pod its grace
LONGEST_GRACE = 30  # after 40 to 50 s without a kubelet, the node's other pods leave their Services
_AT_ONCE = 16

log = structlog.get_logger()


def is_crowd(drain: Context, step: Step, later: Sequence[Step]) -> bool:
    """Whether the step is that large, and nothing from here on needs the kubelet."""
    first_of_all = drain.head.whole and not drain.record.steps
    kubelet_goes_next = not later or later[0].stops_in_place
    return (
        len(step.pods) > CROWD
        and first_of_all
        and kubelet_goes_next
        and drain.ports.watch.live
        and not (step.stops_in_place or drain.api.lost)
        and not any(_needs_kubelet(step, pod) for pod in step.pods)
    )


def _needs_kubelet(step: Step, pod: Pod) -> bool:
    # Only the kubelet can free a volume for another node, or report a Job's exit status.
    return pod.persistent or pod.controller == "Job" or step.grace(pod, step.most) > LONGEST_GRACE


async def evict_crowd(drain: Context, step: Step, turn_of: Callable[[Pod], Turn]) -> None:
    """Each pod's own turn follows, and goes on from wherever this leaves it."""
    if not drain.pause_kubelet():
        return
    known = drain.ports.watch.pods
    untouched = {uid for uid, pod in known.items() if not pod.status.terminating}
    untouched -= drain.record.pods.keys()  # taken over from a drain by hand
    turns = (turn_of(pod) for pod in step.pods if pod.uid in untouched)
    evicted: list[Turn] = []
    obstacle = await _evict_all(drain, turns, evicted)
    if obstacle and not drain.api.lost and drain.unpause_kubelet():
        # A wait for a budget can be long, and a silent kubelet's pods leave their Services.
        log.info(f"Leaving the evicted pods to the kubelet: {obstacle}")
        for turn in evicted:
            turn.begin("evicted")
    else:
        drain.unsignalled = untouched
        await drain.stop_kubelet()


async def _evict_all(drain: Context, turns: Iterator[Turn], evicted: list[Turn]) -> str | None:
    """Ends at the first obstacle, and says what it was."""

    async def work() -> None:
        for turn in turns:
            await drain.api.call(drain.ports.cluster.evict(turn.pod, turn.entry.grace))
            turn.entry.deleted = True
            turn.save()
            evicted.append(turn)

    workers = [asyncio.create_task(work(), name="evict a crowd") for _ in range(_AT_ONCE)]
    try:
        in_time = await by(now() + PAUSE * drain.scale, asyncio.gather(*workers))
    except ApiError as error:
        return str(error)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
    return None if in_time else "the API server is slow to accept them all"
