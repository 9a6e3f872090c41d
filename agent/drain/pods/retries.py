"""Space out the retries of refused evictions, so that many pods cannot flood the API server."""

import asyncio
from collections import defaultdict

from agent.system.waiting import now, until_deadline

RETRY = 1.0


class EvictionRetries:
    """The pods that one budget or webhook protects take turns, at one turn a second."""

    def __init__(self) -> None:
        self._first_in_line: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._early_turns: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(0))

    async def wait_for_turn(self, source: str) -> None:
        async with self._first_in_line[source]:
            await until_deadline(now() + RETRY, self._early_turns[source].acquire())

    def allowed(self, source: str) -> None:
        """Each success lets two more try at once, so a budget that has come free is soon used."""
        for _ in range(2):
            self._early_turns[source].release()
