"""Evict the pods of one StatefulSet one at a time, since most such sets need a quorum."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Sequence

from agent.core.errors import ApiError
from agent.drain.context import PodTermination
from agent.drain.replacements.addresses import PATIENCE, short_of_addresses
from agent.system.events import Kind
from agent.system.waiting import now, until_deadline

_POLL = 1.0


def in_rounds(tasks: Sequence[PodTermination]) -> list[list[PodTermination]]:
    """Each round has at most one pod of each StatefulSet, if the drain is for a planned reboot."""
    rounds, seen = defaultdict(list), Counter[str]()
    for task in tasks:
        owner = _set_of(task.pod.ref) if _goes_alone(task) else task.pod.uid
        rounds[seen[owner]].append(task)
        seen[owner] += 1
    return list(rounds.values())


async def wait_for_siblings(tasks: Sequence[PodTermination]) -> None:
    """Wait until each pod's Services have made up for the pods of its set that went before it."""
    await asyncio.gather(*(_wait(task) for task in tasks if _goes_alone(task)))


def _goes_alone(task: PodTermination) -> bool:
    return task.drain.state.policy.takes_turns and task.pod.controller == "StatefulSet"


async def _wait(task: PodTermination) -> None:
    drain, pod, entry = task.drain, task.pod, task.entry
    gone = {_set_of(each.ref) for each in drain.record.pods.values() if each.deleted}
    before = drain.state.baseline.addresses if drain.state.baseline else {}
    if entry.deleted or _set_of(pod.ref) not in gone or not before:
        return

    async def is_made_up() -> bool:
        cluster = drain.ports.cluster
        with contextlib.suppress(ApiError):
            own = (each for each in await cluster.services(pod.namespace) if each.selects(pod))
            refs = {f"{pod.namespace}/{each.name}" for each in own} & before.keys()
            wanted = {ref: before[ref] for ref in refs}
            short = await short_of_addresses(cluster, wanted, drain.ports.watch.pods)
            entry.refusal = ", ".join(sorted(short.values()))
            return not short
        return False

    async def poll() -> None:
        while not await is_made_up():
            await asyncio.sleep(_POLL)

    try:
        if not await until_deadline(now() + PATIENCE, poll()):
            entry.add_remark("it was evicted before the last pod of its set was ready again")
            task.warn(Kind.POD_NOT_REPLACED, entry.remark)
    finally:
        entry.refusal = ""


def _set_of(ref: str) -> str:
    return ref.rpartition("-")[0]  # its pods are named SET-ORDINAL
