"""Compute Engine: preemption, and host maintenance that cannot migrate the machine."""

import contextlib
import re
import time
from urllib.parse import urlencode

from agent.notices.metadata import Metadata, MetadataError, Notice, Reader

_INSTANCE = "/computeMetadata/v1/instance"
_LONG_POLL = 60
_HEADERS = {"Metadata-Flavor": "Google"}
_WITH_GPUS = re.compile(r"/machineTypes/(a[2-9]|g[2-9])")  # other types do not show their GPUs


def readers(metadata: Metadata) -> list[Reader]:
    # The service gives no due time, so each lead time is the shortest in Google's documentation.
    preemption = _WatchedKey(metadata, "preempted", "TRUE", 30, "GCE is preempting this instance")
    terminating = "TERMINATE_ON_HOST_MAINTENANCE"
    reason = "GCE will stop this instance for host maintenance"
    maintenance = _Maintenance(metadata, "maintenance-event", terminating, 60, reason)
    return [preemption.read, maintenance.read]


class _WatchedKey:
    def __init__(
        self, metadata: Metadata, name: str, notice_value: str, shortest: float, reason: str
    ) -> None:
        self._metadata, self._path = metadata, f"{_INSTANCE}/{name}"
        self._notice_value, self._shortest, self._reason = notice_value, shortest, reason
        self._etag = ""
        self._notices: list[Notice] = []

    async def read(self) -> list[Notice]:
        # Sending the last ETag makes the service report a change between two requests at once.
        query = {"wait_for_change": "true", "timeout_sec": _LONG_POLL, "last_etag": self._etag}
        path = f"{self._path}?{urlencode(query)}" if self._etag else self._path
        try:
            answer = await self._metadata.fetch(path, _HEADERS, wait=_LONG_POLL + 5)
        except MetadataError as error:
            self._etag = ""
            if error.status != 404:
                raise
            return []
        saw_it_come, self._etag = bool(self._etag), answer.etag
        if answer.text != self._notice_value:
            self._notices = []
        elif not self._notices:
            lead_time = await self._lead_time() if saw_it_come else self._shortest
            self._notices = [Notice(self._reason, time.time() + lead_time)]
        return self._notices

    async def _lead_time(self) -> float:
        return self._shortest


class _Maintenance(_WatchedKey):
    async def _lead_time(self) -> float:
        with contextlib.suppress(MetadataError):
            kind = await self._metadata.fetch(f"{_INSTANCE}/machine-type", _HEADERS)
            if _WITH_GPUS.search(kind.text):
                return 3600
        return self._shortest
