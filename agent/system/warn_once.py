"""Report a lasting failure once, however often it is retried."""

import math
import time

import structlog

from agent.core.events import Kind

QUIET = 60.0  # between two warnings about something that keeps failing and recovering

log = structlog.get_logger()


class WarnOnce:
    def __init__(self, kind: Kind = Kind.DEGRADED) -> None:
        self._kind = kind
        self._warned = False
        self._warned_at = -math.inf

    def report(self, message: str) -> None:
        if self._warned or time.monotonic() - self._warned_at < QUIET:
            log.debug(message)
            return
        self._warned, self._warned_at = True, time.monotonic()
        log.warning(message, kind=self._kind)

    def clear(self, message: str) -> None:
        if self._warned:
            self._warned = False
            log.info(message, kind=Kind.RECOVERED)
