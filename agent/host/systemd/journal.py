"""The log: journald's native protocol under systemd, and text or JSON elsewhere."""

import asyncio
import contextlib
import json
import logging
import os
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import structlog
from structlog.typing import EventDict

from agent.core.settings import Settings
from agent.core.text import printable
from agent.system.events import Kind

MAX_VALUE = 8192  # characters; an entry has to fit one datagram
BACKLOG = 2000
RETRY = 0.05
_PRIORITIES = {"debug": 7, "info": 6, "warning": 4, "error": 3, "critical": 2}


class Log:
    """Where structlog's entries go. It never blocks on the journal, and never raises."""

    def __init__(self, journal: Path) -> None:
        self._journal = journal if _stderr_is_journal() else None
        self._backlog: deque[bytes] = deque(maxlen=BACKLOG)
        self.settings = Settings()
        self._listener: Callable[[Kind, str, str], None] | None = None

    def repeat_to(self, listener: Callable[[Kind, str, str], None]) -> None:
        """It gets the kind, the pod and the message of each entry that has a kind."""
        self._listener = listener

    def install(self) -> None:
        if self._journal:
            self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        structlog.configure(
            processors=[structlog.processors.format_exc_info, self._write],
            wrapper_class=structlog.make_filtering_bound_logger(logging.DEBUG),
            cache_logger_on_first_use=True,
        )

    def _send_backlog(self) -> None:
        while self._backlog:
            try:
                self._socket.sendto(self._backlog[0], str(self._journal))
            except OSError:  # the journal is busy, or is restarting
                asyncio.get_running_loop().call_later(RETRY, self._send_backlog)
                return
            self._backlog.popleft()

    async def flush(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._backlog and time.monotonic() < until:
            await asyncio.sleep(0.02)

    def _write(self, _logger: object, level: str, entry: EventDict) -> EventDict:
        if level != "debug" or self.settings.verbosity >= 2:
            message = printable(str(entry.pop("event")))[:MAX_VALUE]
            kind: Kind | None = entry.pop("kind", None)
            if self._journal:
                self._backlog.append(encode(level, message, kind, entry))
                if len(self._backlog) == 1:  # or a retry is due already
                    self._send_backlog()
            else:
                self._print(level, message, kind, entry)
            if kind and self._listener:
                self._listener(kind, printable(entry.get("pod", "")), message)
        raise structlog.DropEvent

    def _print(self, level: str, message: str, kind: Kind | None, fields: EventDict) -> None:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        if self.settings.log_format == "json":
            head = {"time": now, "level": level, "message": message, "event": kind}
            line = json.dumps({**head, **fields}, default=str)
        else:
            line = f"{now} {level:<7} {message}\n{fields.get('exception', '')}".rstrip()
        with contextlib.suppress(OSError):  # the reader of stderr has closed it
            sys.stderr.write(line + "\n")


def encode(level: str, message: str, kind: Kind | None, fields: Mapping[str, Any]) -> bytes:
    entry = {name.upper(): value for name, value in fields.items()}
    entry |= {"MESSAGE": message, "PRIORITY": _PRIORITIES[level], "SYSLOG_IDENTIFIER": "nodegrace"}
    if kind:
        entry |= {"MESSAGE_ID": kind.message_id, "EVENT": kind.value}
    # Every value is length-prefixed, so that a newline in one cannot forge another field.
    values = {name: str(v)[:MAX_VALUE].encode(errors="replace") for name, v in entry.items()}
    return b"".join(
        b"%s\n%s%s\n" % (name.encode(), struct.pack("<Q", len(value)), value)
        for name, value in values.items()
    )


def _stderr_is_journal() -> bool:
    stderr = os.fstat(2)
    return os.environ.get("JOURNAL_STREAM") == f"{stderr.st_dev}:{stderr.st_ino}"
