"""EC2: spot interruptions, scheduled events and Auto Scaling's terminations, through IMDSv2."""

import json
import time
from datetime import datetime
from email.utils import parsedate_to_datetime

from agent.notices.metadata import Metadata, MetadataError, Notice, Reader, parsing_errors
from agent.system.waiting import booted_at

_TOKEN = "X-aws-ec2-metadata-token"
_ENDED_STATES = ("completed", "canceled")
_TERMINATED = ("Terminated", "Warmed:Terminated")
_SHORTEST_HOOK = 30.0  # the instance cannot see how long its group's lifecycle hook waits


def readers(metadata: Metadata) -> list[Reader]:
    service = _Service(metadata)
    return [service.spot, service.scheduled, service.auto_scaling]


class _Service:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata = metadata
        self._headers: dict[str, str] | None = None
        self._termination: list[Notice] = []

    async def spot(self) -> list[Notice]:
        with parsing_errors():
            if not (text := await self._read("spot/instance-action")):
                return []
            found = json.loads(text)
            due = datetime.fromisoformat(found["time"]).timestamp()
            return [Notice(f"AWS will {found['action']} this spot instance", due)]

    async def scheduled(self) -> list[Notice]:
        with parsing_errors():
            events = json.loads(await self._read("events/maintenance/scheduled") or "[]")
            return [
                Notice(
                    f"AWS has scheduled {event['Code']}",
                    due := parsedate_to_datetime(event["NotBefore"]).timestamp(),
                    is_past=event["Code"].endswith("reboot") and due < booted_at(),
                )
                for event in events
                if event.get("State") not in _ENDED_STATES
            ]

    async def auto_scaling(self) -> list[Notice]:
        state = await self._read("autoscaling/target-lifecycle-state")
        if state and not state.replace(":", "").isalpha():
            raise MetadataError("its answer cannot be understood: it is no lifecycle state")
        if state not in _TERMINATED:
            self._termination = []
        elif not self._termination:
            reason = "AWS Auto Scaling is terminating this instance"
            self._termination = [Notice(reason, time.time() + _SHORTEST_HOOK)]
        return self._termination

    async def _read(self, name: str, *, may_renew_token: bool = True) -> str | None:
        """Return None on a 404, which is how the service says that it has no notice."""
        if (headers := self._headers) is None:
            headers = self._headers = await self._new_token()
        try:
            return (await self._metadata.fetch(f"/latest/meta-data/{name}", headers)).text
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
