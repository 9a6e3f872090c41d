"""A live copy of the node's pods."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from agent.core.errors import ApiError, ApiRefusedError
from agent.core.pods import Pod
from agent.kube.client import Client
from agent.kube.podjson import parse_pod
from agent.system.waiting import first_done

PODS = "/api/v1/pods"
_PAGE = "100"
_POD_PAGE = "32"  # raw pods are large, and the heap keeps the size of its peak
_GONE = 410
SILENCE = 150  # the server sends a bookmark every minute, if it sends any

T = TypeVar("T")


async def list_pods(client: Client) -> tuple[list[Pod], str]:
    """The node's pods, and the version to watch from."""
    return await list_all(client, PODS, parse_pod, limit=_POD_PAGE, **await on_this_node(client))


async def list_all(
    client: Client, path: str, parse: Callable[[Any], T], **query: str
) -> tuple[list[T], str]:
    items: list[T] = []
    while True:
        page = await client.request("GET", path, query={"limit": _PAGE, **query})
        items += map(parse, page["items"] or [])
        if not page["metadata"].get("continue"):
            return items, page["metadata"]["resourceVersion"]
        query["continue"] = page["metadata"]["continue"]


async def on_this_node(client: Client) -> dict[str, str]:
    return {"fieldSelector": f"spec.nodeName={await client.node_name()}"}


class PodWatch:
    def __init__(self, saved: Iterable[Pod], on_change: Callable[[], None]) -> None:
        self.pods = {pod.uid: pod for pod in saved}
        self.live = False  # False: `pods` may be out of date
        self._version: str | None = None
        self._has_bookmarks = False
        self._on_change = on_change
        self._waiters: dict[str, asyncio.Event] = {}
        self._wanted, self._unwanted = asyncio.Event(), asyncio.Event()
        self._wanted.set()
        self._failure = asyncio.Event()  # each is set once, and then replaced

    async def changed(self, uid: str) -> None:
        await self._waiters.setdefault(uid, asyncio.Event()).wait()

    def suspend(self) -> None:
        self._wanted.clear()
        self._unwanted.set()

    def resume(self) -> None:
        self._unwanted.clear()
        self._wanted.set()

    async def follow(self, client: Client) -> None:
        """List if need be, and watch until the stream ends or is suspended. Then call it again."""
        await self.while_wanted(lambda: self._list_and_watch(client))

    async def while_wanted(self, watch: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run this or any other watch, but not while they are suspended.

        It also ends when the pod watch fails. The others may be silent for an hour, and so would
        not notice that their connections had died too.
        """
        await self._wanted.wait()
        await first_done(watch(), self._unwanted.wait(), self._failure.wait())

    async def _list_and_watch(self, client: Client) -> None:
        try:
            if self._version is None:
                pods, self._version = await list_pods(client)
                self.pods, self.live = {pod.uid: pod for pod in pods}, True
                self._wake(list(self._waiters))
            await self._watch(client)
        except BaseException as error:
            # After any gap, list: the server may have been restored to an older state.
            self._version, self.live = None, False
            if isinstance(error, ApiError) and not isinstance(error, ApiRefusedError):
                self._failure.set()
                self._failure = asyncio.Event()
            if not (isinstance(error, ApiRefusedError) and error.status == _GONE):
                raise

    async def _watch(self, client: Client) -> None:
        query = await on_this_node(client)
        # A server whose etcd reports no progress sends no bookmarks while no pod changes. It is
        # asked to end each stream before its silence could be taken for a dead connection.
        lasts, self._has_bookmarks = "600" if self._has_bookmarks else str(SILENCE - 10), False
        query |= {"watch": "1", "allowWatchBookmarks": "true", "timeoutSeconds": lasts}
        events = client.stream(PODS, {**query, "resourceVersion": str(self._version)}, SILENCE)
        async with contextlib.aclosing(events):
            async for event in events:
                self._apply(event["type"], event["object"])

    def _apply(self, kind: str, item: Any) -> None:
        if kind == "ERROR":
            raise ApiRefusedError(item.get("code", 500), item.get("message", "the watch failed"))
        self._version = item["metadata"]["resourceVersion"]
        if kind == "BOOKMARK":
            self._has_bookmarks = True
            return
        uid = item["metadata"]["uid"]
        if kind == "DELETED":
            self.pods.pop(uid, None)
        elif (pod := parse_pod(item)) != self.pods.get(uid):
            self.pods[uid] = pod
        else:
            return
        self._wake([uid])

    def _wake(self, uids: list[str]) -> None:
        for uid in uids:
            if waiter := self._waiters.pop(uid, None):
                waiter.set()
        self._on_change()
