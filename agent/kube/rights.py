"""Read what a node may read only in a cluster that is set up."""

from collections.abc import Mapping
from typing import Any

from agent.core.errors import ApiError, ApiRefusedError, suppress_status
from agent.kube.client import JSON, TEXT, Client


async def read_if_allowed(
    client: Client, path: str, query: Mapping[str, str] | None = None, accept: str = JSON
) -> Any:
    """None if it is missing or forbidden. Raises ApiError if the server cannot tell yet."""
    with suppress_status(403, 404):
        return await client.request("GET", path, query=query, accept=accept)
    # A server that is starting refuses everything until it has loaded the roles.
    try:
        await client.request("GET", "/readyz", accept=TEXT)
    except ApiRefusedError as error:
        raise ApiError(f"the API server is not ready (HTTP {error.status})") from error
    with suppress_status(403, 404):
        return await client.request("GET", path, query=query, accept=accept)
    return None
