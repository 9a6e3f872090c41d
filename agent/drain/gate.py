"""All of a drain's API calls pass here, so that a lost server costs one wait and not one each."""

import asyncio
import contextlib
import inspect
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog

from agent.core.errors import ApiError, ApiRefusedError, ApiUnreachableError
from agent.core.events import Kind
from agent.core.text import seconds
from agent.drain.ports import Ports
from agent.drain.waiting import Errands, now

SILENCE = 4.5  # above a slow server's answer, and low enough to signal pods within 8 s
_TICK = 0.2

log = structlog.get_logger()
T = TypeVar("T")


class ApiGate:
    def __init__(self, ports: Ports, errands: Errands, available: float) -> None:
        self._ports = ports
        self._errands = errands
        self._silence = min(SILENCE, available / 6)
        self._calls: set[asyncio.Task[Any]] = set()
        self._heard_at = now()
        self._listening = False
        self._complained: set[str] = set()
        self.lost: str | None = None

    async def call(self, request: Coroutine[Any, Any, T]) -> T:
        """Raises ApiUnreachableError, at once, from the moment that the server is given up."""
        if self.lost:
            request.close()
            raise ApiUnreachableError(self.lost)
        if not self._calls:
            self._heard_at = now()
        task = asyncio.create_task(request)
        self._calls.add(task)
        if not self._listening:
            self._listening = True
            self._errands.start("listen for the API server", self._listen())
        try:
            await asyncio.wait([task])
            if task.cancelled():
                raise ApiUnreachableError(self.lost or "the request was cancelled")
            if isinstance(error := task.exception(), ApiUnreachableError):
                self._lose(error.message)
            elif error is None or isinstance(error, ApiRefusedError):
                self._heard_at = now()
            return task.result()
        finally:
            self._calls.discard(task)
            task.cancel()

    async def attempt(self, what: str, request: Coroutine[Any, Any, object]) -> None:
        """For bookkeeping, whose failure is worth one warning a drain."""
        try:
            await self.call(request)
        except ApiError as error:
            gone = isinstance(error, ApiRefusedError) and error.status in (404, 409)
            if not (self.lost or gone or what in self._complained):
                self._complained.add(what)
                log.warning(f"Could not {what}: {error}", kind=Kind.DEGRADED)

    def beside(self, what: str, request: Coroutine[Any, Any, object]) -> asyncio.Task[object]:
        """An `attempt` that runs beside the steps."""
        task = self._errands.start(what, self.attempt(what, request))
        # An errand can be cancelled before it has begun.
        task.add_done_callback(lambda _: _discard(request))
        return task

    def close(self, reason: str) -> None:
        self.lost = self.lost or reason
        for task in self._calls:
            task.cancel()

    def _lose(self, reason: str) -> None:
        if not self.lost:
            log.warning(f"Going on without the API server: {reason}", kind=Kind.API_LOST)
            self.close(reason)

    async def _listen(self) -> None:
        probe = None
        try:
            while self._calls and not self.lost:
                await asyncio.wait(self._calls, timeout=_TICK)
                quiet = now() - self._heard_at
                if not self._calls or quiet < _TICK:
                    await asyncio.sleep(0)  # lets the callers take their answers
                elif reason := await self._ports.why_unreachable():
                    self._lose(reason)
                elif now() - self._heard_at >= self._silence:
                    self._lose(f"it has not answered for {seconds(self._silence)}")
                elif quiet > self._silence / 4 and (not probe or probe.done()):
                    probe = asyncio.create_task(self._probe())
        finally:
            self._listening = False
            if probe:
                probe.cancel()

    async def _probe(self) -> None:
        """One request can be slow on a healthy server, behind a webhook for instance."""
        with contextlib.suppress(ApiError):
            await self.call(self._ports.cluster.volumes_in_use())


def _discard(request: Coroutine[Any, Any, object]) -> None:
    if inspect.getcoroutinestate(request) == inspect.CORO_CREATED:
        request.close()
