"""Waits that end at a moment on the event loop's clock."""

import asyncio
from collections.abc import Awaitable, Coroutine
from typing import Any

import structlog

from agent.core.events import Kind

log = structlog.get_logger()


def now() -> float:
    return asyncio.get_running_loop().time()


async def sleep_until(moment: float) -> None:
    await asyncio.sleep(moment - now())


async def by(moment: float, work: Awaitable[object]) -> bool:
    """Whether `work` ended by then. If not, it is cancelled."""
    try:
        async with asyncio.timeout_at(moment):
            await work
    except TimeoutError:
        return False
    return True


async def first(*contenders: Coroutine[Any, Any, object]) -> int:
    """The index of the first to end, the earliest given if several do. Cancels the others."""
    tasks = [asyncio.create_task(contender) for contender in contenders]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winner = next(task for task in tasks if task.done())
        winner.result()
        return tasks.index(winner)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Errands:
    """Work that goes on beside the steps, and that no step waits for."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[object]] = set()

    def start(self, name: str, work: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        task = asyncio.create_task(work, name=name)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def settle(self, until: float) -> None:
        while self._tasks and now() < until:
            if (await asyncio.wait(self._tasks, timeout=until - now()))[1]:
                return

    async def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _ended(self, task: asyncio.Task[object]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            message = f"Could not {task.get_name()}: {error!r}"
            log.error(message, kind=Kind.DEGRADED, exc_info=error)
