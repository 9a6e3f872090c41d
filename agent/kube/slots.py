"""The cluster's reboot slots: one ConfigMap with a key for each node that holds one.

A node may not touch another Lease than its own, whatever RBAC grants, so a Lease cannot serve.
"""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agent.core.errors import ApiError, ApiRefusedError, suppress_status
from agent.kube.client import Client

MANIFEST = "/usr/share/nodegrace/reboot-lock.yaml"
_PATH = "/api/v1/namespaces/kube-system/configmaps/nodegrace-reboot-lock"


class NoLockError(ApiError):
    """The manifest has not been applied."""


@dataclass(frozen=True)
class Slot:
    since: float = 0  # since the epoch; 0 for a key that an administrator wrote
    boot_id: str = ""


class Slots:
    """Each change is a compare-and-swap, and gives the holders that there are afterwards."""

    def __init__(self, client: Client) -> None:
        self._client = client

    async def holders(self) -> dict[str, Slot]:
        return _holders(await self._request("GET"))

    async def rivals(self, holders: dict[str, Slot]) -> list[str]:
        """The holders, or none if this node is one of them."""
        return [] if await self._client.node_name() in holders else list(holders)

    async def take(self, most: int, boot_id: str) -> dict[str, Slot]:
        node = await self._client.node_name()

        def change(holders: dict[str, Slot]) -> dict[str, str | None]:
            if node not in holders and len(holders) >= most:
                return {}
            # Writing even a slot that is ours makes a release that is still on its way fail.
            return {node: json.dumps({"since": time.time(), "bootId": boot_id})}

        return await self._swap(change)

    async def give_back(self, still_unneeded: Callable[[], bool]) -> dict[str, Slot]:
        node = await self._client.node_name()
        return await self._swap(
            lambda held: {node: None} if node in held and still_unneeded() else {}
        )

    async def _swap(
        self, change: Callable[[dict[str, Slot]], dict[str, str | None]]
    ) -> dict[str, Slot]:
        while True:
            found = await self._request("GET")
            if not (data := change(_holders(found))):
                return _holders(found)
            version = {"resourceVersion": found["metadata"]["resourceVersion"]}
            with suppress_status(409):  # another node has changed it first, so read it again
                return _holders(await self._request("PATCH", {"metadata": version, "data": data}))

    async def _request(self, method: str, body: object = None) -> Any:
        try:
            return await self._client.request(method, _PATH, body)
        except ApiRefusedError as error:
            if error.status not in (403, 404):
                raise
            message = "maxUnavailable is set, but the cluster has no reboot lock"
            raise NoLockError(message, f"Run: kubectl apply -f {MANIFEST}") from error


def _holders(found: Any) -> dict[str, Slot]:
    return {node: _slot(text) for node, text in (found.get("data") or {}).items()}


def _slot(text: str) -> Slot:
    try:
        fields = json.loads(text)
        return Slot(float(fields["since"]), str(fields["bootId"]))
    except (ValueError, LookupError, TypeError):
        return Slot()
