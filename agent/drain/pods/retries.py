"""Space out the retries of refused evictions, so that many pods cannot flood the API server."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass, field

from agent.system.waiting import now, until_deadline

RETRY = 1.0


@dataclass
class _Queue:
    first_in_line: asyncio.Lock = field(default_factory=asyncio.Lock)
    early_turns: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(0))


class EvictionRetries:
    """The pods that one budget or webhook protects take turns, at one turn a second."""

    def __init__(self) -> None:
        self._queues: dict[str, _Queue] = defaultdict(_Queue)

    async def wait_for_turn(self, source: str) -> None:
        queue = self._queues[source]
        async with queue.first_in_line:
            await until_deadline(now() + RETRY, queue.early_turns.acquire())

    def allowed(self, source: str) -> None:
        """Each success lets two more try at once, so a budget that has come free is soon used."""
        for _ in range(2):
            self._queues[source].early_turns.release()
