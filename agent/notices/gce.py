"""Compute Engine: preemption, and host maintenance that cannot migrate the machine."""

import time
from urllib.parse import urlencode

from agent.notices.metadata import Metadata, MetadataError, Notice, Reader

_LONG_POLL = 60
_HEADERS = {"Metadata-Flavor": "Google"}


def readers(metadata: Metadata) -> list[Reader]:
    # The service gives no due time, so the lead times are those in Google's documentation.
    preemption = _WatchedKey(metadata, "preempted", "TRUE", 30, "GCE is preempting this instance")
    terminating = "TERMINATE_ON_HOST_MAINTENANCE"
    reason = "GCE will stop this instance for host maintenance"
    return [
        preemption.read,
        _WatchedKey(metadata, "maintenance-event", terminating, 3600, reason).read,
    ]


class _WatchedKey:
    def __init__(
        self, metadata: Metadata, name: str, notice_value: str, lead_time: float, reason: str
    ) -> None:
        self._metadata, self._path = metadata, f"/computeMetadata/v1/instance/{name}"
        self._notice_value, self._lead_time, self._reason = notice_value, lead_time, reason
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
        self._etag = answer.etag
        if answer.text != self._notice_value:
            self._notices = []
        elif not self._notices:
            self._notices = [Notice(self._reason, time.time() + self._lead_time)]
        return self._notices
