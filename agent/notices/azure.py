"""Azure: Scheduled Events."""

import json
import time
from email.utils import parsedate_to_datetime
from typing import Any

from agent.notices.metadata import Metadata, Notice, Reader, parsing_errors

_HEADERS = {"Metadata": "true"}
_NAME = "/metadata/instance/compute/name?api-version=2021-02-01&format=text"
_EVENTS = "/metadata/scheduledevents?api-version=2020-07-01"
_DISRUPTIVE = ("Reboot", "Redeploy", "Preempt", "Terminate")  # a Freeze lasts only seconds
_FIRST_TIMEOUT = 150.0  # the first request turns the service on, which can take two minutes
_LEFT_ONCE_STARTED = 15.0  # a guess, since an event that has begun has no time


def readers(metadata: Metadata) -> list[Reader]:
    return [_Service(metadata).read]


class _Service:
    def __init__(self, metadata: Metadata) -> None:
        self._metadata, self._name = metadata, ""
        self._started: dict[str, Notice] | None = None  # the events that have begun, by their IDs

    async def read(self) -> list[Notice]:
        self._name = self._name or (await self._metadata.fetch(_NAME, _HEADERS)).text.lower()
        wait = _FIRST_TIMEOUT if self._started is None else 5
        answer = await self._metadata.fetch(_EVENTS, _HEADERS, wait=wait)
        with parsing_errors():
            events = [each for each in json.loads(answer.text)["Events"] if self._disrupts_us(each)]
            is_first, earlier = self._started is None, self._started or {}
            self._started = {
                each["EventId"]: earlier.get(each["EventId"])
                # An event that began before the first request probably caused this boot.
                or Notice(_reason(each), time.time() + _LEFT_ONCE_STARTED, is_past=is_first)
                for each in events
                if not each.get("NotBefore")
            }
            return [self._started.get(each["EventId"]) or self._scheduled(each) for each in events]

    def _scheduled(self, event: Any) -> Notice:
        async def approve() -> None:
            request = {"StartRequests": [{"EventId": event["EventId"]}]}
            await self._metadata.fetch(_EVENTS, _HEADERS, "POST", wait=5, body=request)

        # An approval starts the event for every machine that it names.
        is_ours = event.get("EventSource") == "User" and len(event["Resources"]) == 1
        due = parsedate_to_datetime(event["NotBefore"]).timestamp()
        return Notice(_reason(event), due, approve=approve if is_ours else None)

    def _disrupts_us(self, event: Any) -> bool:
        """The list has the events of every machine in the scale set or availability set."""
        names = [name.lower().lstrip("_") for name in event["Resources"]]
        return event["EventType"] in _DISRUPTIVE and self._name.lstrip("_") in names


def _reason(event: Any) -> str:
    return f"Azure has scheduled a {event['EventType']}"
