"""A live copy of what the agent has published on its own Node, and the write that changes it."""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from agent.core.errors import ApiRefusedError
from agent.core.published import LOOK_MARK, STATUS_MARK
from agent.kube.client import Client
from agent.kube.conditions import condition_changes

_PATH = "/api/v1/nodes"
_STREAM_LASTS = 900


class OwnNode:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._node: Any = None  # None until it has been listed, and while there is no such Node
        self.changed = asyncio.Event()

    @property
    def is_asked_to_look(self) -> bool:
        return LOOK_MARK in self._marks

    async def watch(self) -> None:
        """Keep the copy current until the server ends the stream. Then call it again."""
        only = {"fieldSelector": f"metadata.name={await self._client.node_name()}"}
        found = await self._client.request("GET", _PATH, query=only)
        self._note(next(iter(found["items"] or []), None))
        query = {**only, "watch": "1", "timeoutSeconds": str(_STREAM_LASTS)}
        query["resourceVersion"] = found["metadata"]["resourceVersion"]
        del found
        async with contextlib.aclosing(
            self._client.stream(_PATH, query, _STREAM_LASTS + 60)
        ) as events:
            async for event in events:
                if event["type"] == "ERROR":
                    return
                self._note(None if event["type"] == "DELETED" else event["object"])

    async def publish(
        self, status: str, conditions: Collection[str] | None, cause: str = "", message: str = ""
    ) -> None:
        """Write only if the Node says otherwise. With None, the conditions are left as they are."""
        if not (node := self._node):
            return
        changes = [] if conditions is None else condition_changes(node, conditions, cause, message)
        if not (changes or self.is_asked_to_look or self._marks.get(STATUS_MARK) != status):
            return
        # The version keeps a late write from bringing back the conditions of a drain that is over.
        version = node["metadata"]["resourceVersion"]
        marks = {STATUS_MARK: status, LOOK_MARK: None}
        patch: Any = {"metadata": {"resourceVersion": version, "annotations": marks}}
        patch |= {"status": {"conditions": changes}} if changes else {}
        path = f"{_PATH}/{self._client.known_name}"
        try:
            patched = await self._client.request("PATCH", f"{path}/status", patch)
        except ApiRefusedError as error:
            if error.status == 409:  # the watch may have died in silence
                self._note(await self._client.request("GET", path))
            raise
        if self._node is node:  # or the watch has brought news meanwhile, which may be newer
            self._note(patched)

    @property
    def _marks(self) -> dict[str, str]:
        return self._node["metadata"].get("annotations", {}) if self._node else {}

    def _note(self, node: Any) -> None:
        """The rest of a Node, such as its list of images, is not worth its memory."""
        if node:
            node["metadata"].pop("managedFields", None)
            conditions = node.get("status", {}).get("conditions")
            node = {"metadata": node["metadata"], "status": {"conditions": conditions}}
        self._node = node
        self.changed.set()
