"""Compute Engine: preemption, and host maintenance that cannot migrate the machine."""

import time
from urllib.parse import urlencode

from agent.notices.metadata import Metadata, MetadataError, Notice, Reader

_LONG_POLL = 60
_HEADERS = {"Metadata-Flavor": "Google"}


def readers(metadata: Metadata) -> list[Reader]:
    # The service names no time. These are the warnings that Google's documentation gives.
    preemption = _Key(metadata, "preempted", "TRUE", 30, "GCE is preempting this instance")
    terminating = "TERMINATE_ON_HOST_MAINTENANCE"
    reason = "GCE will stop this instance for host maintenance"
    return [preemption.read, _Key(metadata, "maintenance-event", terminating, 3600, reason).read]


class _Key:
    def __init__(
        self, metadata: Metadata, name: str, alarming: str, warning: float, reason: str
    ) -> None:
        self._metadata, self._path = metadata, f"/computeMetadata/v1/instance/{name}"
        self._alarming, self._warning, self._reason = alarming, warning, reason
        self._etag = ""
        self._notices: list[Notice] = []

    async def read(self) -> list[Notice]:
        # With the last tag, a change between two requests is answered at once, and is not missed.
        query = {"wait_for_change": "true", "timeout_sec": _LONG_POLL, "last_etag": self._etag}
        path = f"{self._path}?{urlencode(query)}" if self._etag else self._path
        try:
            answer = await self._metadata.ask(path, _HEADERS, wait=_LONG_POLL + 5)
        except MetadataError as error:
            self._etag = ""
            if error.status != 404:
                raise
            return []
        self._etag = answer.etag
        if answer.text != self._alarming:
            self._notices = []
        elif not self._notices:
            self._notices = [Notice(self._reason, time.time() + self._warning)]
        return self._notices
