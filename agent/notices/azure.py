"""Azure: Scheduled Events. None is ever approved, since that would hurry other machines too."""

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
        self._started: dict[str, float] | None = None  # a due time for each event that has begun

    async def read(self) -> list[Notice]:
        self._name = self._name or (await self._metadata.fetch(_NAME, _HEADERS)).text.lower()
        wait = _FIRST_TIMEOUT if self._started is None else 5
        answer = await self._metadata.fetch(_EVENTS, _HEADERS, wait=wait)
        with parsing_errors():
            events = [each for each in json.loads(answer.text)["Events"] if self._disrupts_us(each)]
            # An event that began before the first request probably caused this boot, so it is past.
            guess = 0 if self._started is None else time.time() + _LEFT_ONCE_STARTED
            earlier = self._started or {}
            self._started = {
                each["EventId"]: earlier.get(each["EventId"], guess)
                for each in events
                if not each.get("NotBefore")
            }
            return [
                Notice(
                    f"Azure has scheduled a {each['EventType']}",
                    parsedate_to_datetime(each["NotBefore"]).timestamp()
                    if each.get("NotBefore")
                    else self._started[each["EventId"]],
                )
                for each in events
            ]

    def _disrupts_us(self, event: Any) -> bool:
        """The list has the events of every machine in the scale set or availability set."""
        names = [name.lower().lstrip("_") for name in event["Resources"]]
        return event["EventType"] in _DISRUPTIVE and self._name.lstrip("_") in names
