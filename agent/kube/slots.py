"""The two ConfigMaps through which nodes take turns: the lock and the policy.

The lock has a key for each node that holds a slot. A node may not touch another Lease than its
own, whatever RBAC grants, so a Lease cannot serve.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

from agent.core import flat
from agent.core.errors import ApiRefusedError, suppress_status
from agent.core.rolls import STOP_MARK, Roll, Stop
from agent.core.turns import LOCK, NAMESPACE, POLICY, Slot
from agent.kube.client import Client
from agent.kube.rights import read_if_allowed
from agent.system.waiting import first_done, now

_PATH = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
_STREAM_LASTS = 3600  # it may be silent throughout, so a node that waits also reads the lock
_WATCH = {
    "watch": "1",
    "allowWatchBookmarks": "true",
    "timeoutSeconds": str(_STREAM_LASTS),
}

# It is given the holders, and returns the slots to write. None frees a slot.
Change = Callable[[Mapping[str, Slot]], Mapping[str, Slot | None]]


class Slots:
    """A copy of both. Each is None if the cluster lacks it, or if this node may not read it."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self.holders: dict[str, Slot] | None = None
        self.policy: dict[str, str] | None = None
        self.stop: Stop | None = None  # the last roll that a node has stopped
        self.changed, self.policy_changed = asyncio.Event(), asyncio.Event()
        self._version = ""  # the lock's
        self._read_at = -math.inf
        self._watching = False
        self._watch_from: dict[str, str] = {}  # a version for each of the two

    @property
    def is_known(self) -> bool:
        return self._read_at > -math.inf

    def stop_of(self, roll: Roll) -> Stop | None:
        return roll.stop(self.stop, self.holders or {}, time.time())

    async def read(self, max_age: float = 0) -> None:
        """With `max_age`, a copy that is watched, or is no older than that, will do."""
        if not (max_age and (self._watching or now() < self._read_at + max_age)):
            if lock := await self._get(LOCK):
                await self.read_policy()
            else:
                self._note(POLICY, None)
            self._note(LOCK, lock)
            self._read_at = now()

    async def read_lock(self) -> None:
        self._note(LOCK, await self._get(LOCK))

    async def read_policy(self) -> None:
        before, item = self.policy, await self._get(POLICY)
        if self.policy is before:  # or the watch has brought news meanwhile, which may be newer
            self._note(POLICY, item)

    async def watch(self) -> None:
        """Keep the copy current, until the server ends a stream. Then call it again."""
        try:
            for name in () if self._watch_from else (POLICY, LOCK):
                found = await self._client.request("GET", _PATH, query=_only(name))
                self._note(name, next(iter(found["items"] or []), None))
                self._watch_from[name] = found["metadata"]["resourceVersion"]
            self._watching = True
            await first_done(self._watch(LOCK), self._watch(POLICY))
        except BaseException:
            self._watch_from = {}  # after any gap, the server may have an older state
            raise
        finally:
            if self._watching:
                self._watching, self._read_at = False, now()

    async def swap(self, change: Change) -> None:
        """Compare and swap. If another node is quicker, `change` is asked again."""
        while self.holders is not None and (slots := change(self.holders)):
            data = {node: slot and slot.encode() for node, slot in slots.items()}
            if await self._patch_lock({}, data):
                return

    async def mark_stop(self, stop: Stop) -> None:
        """Try once, and only on the lock as it was last seen. `self.stop` then has the result."""
        if self.holders is not None:
            await self._patch_lock({"annotations": {STOP_MARK: flat.encode(stop)}}, {})

    async def _patch_lock(self, metadata: dict[str, Any], data: dict[str, Any]) -> bool:
        """If the copy was out of date, this renews it and returns False."""
        patch = {"metadata": {**metadata, "resourceVersion": self._version}, "data": data}
        with suppress_status(404, 409):
            self._note(LOCK, await self._client.request("PATCH", f"{_PATH}/{LOCK}", patch))
            return True
        await self.read_lock()
        return False

    async def _get(self, name: str) -> Any:
        return await read_if_allowed(self._client, f"{_PATH}/{name}")

    async def _watch(self, name: str) -> None:
        query = {**_WATCH, **_only(name), "resourceVersion": self._watch_from[name]}
        events = self._client.stream(_PATH, query, _STREAM_LASTS + 60)
        async with contextlib.aclosing(events):
            async for event in events:
                kind, item = event["type"], event["object"]
                if kind == "ERROR":
                    raise ApiRefusedError(item.get("code", 500), item.get("message", "it failed"))
                self._watch_from[name] = item["metadata"]["resourceVersion"]
                if kind != "BOOKMARK":
                    self._note(name, None if kind == "DELETED" else item)

    def _note(self, name: str, item: Any) -> None:
        data = item and (item.get("data") or {})
        if name == POLICY:
            self.policy = data
            self.policy_changed.set()
        else:
            self.holders = item and {node: Slot.decode(text) for node, text in data.items()}
            marks = item["metadata"].get("annotations", {}) if item else {}
            self.stop = flat.decode(Stop, marks.get(STOP_MARK))
            self._version = item["metadata"]["resourceVersion"] if item else ""
        self.changed.set()


def _only(name: str) -> dict[str, str]:
    return {"fieldSelector": f"metadata.name={name}"}
