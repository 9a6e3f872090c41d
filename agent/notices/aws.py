"""EC2: spot interruptions and scheduled events, through IMDSv2."""

import json
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any

from agent.notices.metadata import Metadata, MetadataError, Notice, Reader, parsing_errors

_TOKEN = "X-aws-ec2-metadata-token"
_ENDED_STATES = ("completed", "canceled")


def readers(metadata: Metadata) -> list[Reader]:
    service = _Service(metadata)
    return [service.spot, service.scheduled]


class _Service:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._headers: dict[str, str] | None = None

    async def spot(self) -> list[Notice]:
        with parsing_errors():
            if not (found := await self._read("spot/instance-action")):
                return []
            due = datetime.fromisoformat(found["time"]).timestamp()
            return [Notice(f"AWS will {found['action']} this spot instance", due)]

    async def scheduled(self) -> list[Notice]:
        with parsing_errors():
            return [
                Notice(
                    f"AWS has scheduled {event['Code']}",
                    parsedate_to_datetime(event["NotBefore"]).timestamp(),
                )
                for event in await self._read("events/maintenance/scheduled") or []
                if event.get("State") not in _ENDED_STATES
            ]

    async def _read(self, name: str, *, may_renew_token: bool = True) -> Any:
        """Return None on a 404, which is how the service says that it has no notice."""
        if (headers := self._headers) is None:
            headers = self._headers = await self._new_token()
        try:
            return json.loads(
                (await self._metadata.fetch(f"/latest/meta-data/{name}", headers)).text
            )
        except MetadataError as error:
            if error.status == 404:
                return None
            if error.status != 401 or not may_renew_token:
                raise
        self._headers = None  # the token has expired
        return await self._read(name, may_renew_token=False)

    async def _new_token(self) -> dict[str, str]:
        try:
            lifetime = {f"{_TOKEN}-ttl-seconds": "21600"}
            return {_TOKEN: (await self._metadata.fetch("/latest/api/token", lifetime, "PUT")).text}
        except MetadataError as error:
            if error.status not in (403, 404, 405):
                raise
            return {}  # the service has only IMDSv1, which needs no token
