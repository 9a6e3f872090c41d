"""The cluster's other Nodes, which a node may read only once the cluster has been set up."""

from agent.core.errors import ApiRefusedError
from agent.core.turns import NodeHealth
from agent.kube.client import Client
from agent.kube.cluster import Cluster
from agent.kube.rights import read_if_allowed

_PATH = "/api/v1/nodes"
# This is what `kubectl get` asks for. A row is some fiftieth of a whole Node's size.
_TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_CELLS_ONLY = {"includeObject": "None"}
_CONTROL_PLANE = {"control-plane", "controlplane", "master", "etcd"}


class Nodes:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def health(self) -> dict[str, NodeHealth] | None:
        """Every Node's, or None if this node may not see them."""
        if (table := await read_if_allowed(self._client, _PATH, _CELLS_ONLY, _TABLE)) is None:
            return None
        return {
            name: NodeHealth("Ready" in status.split(","), _is_control_plane(roles.split(",")))
            for name, status, roles, *_ in (row["cells"] for row in table["rows"] or [])
        }

    async def another_takes_pods(self) -> bool:
        """True also if this node may not see the others."""
        query = {**_CELLS_ONLY, "fieldSelector": "spec.unschedulable=false", "limit": "2"}
        if (table := await read_if_allowed(self._client, _PATH, query, _TABLE)) is None:
            return True
        own = await self._client.node_name()
        return any(row["cells"][0] != own for row in table["rows"] or [])

    async def is_deleted(self, name: str) -> bool:
        try:
            await self._client.request("GET", f"{_PATH}/{name}", query=_CELLS_ONLY, accept=_TABLE)
        except ApiRefusedError as error:
            return error.status == 404
        return False

    async def own_place(self) -> tuple[str, bool]:
        """This node's zone, and whether it belongs to the control plane."""
        labels = (await Cluster(self._client).node())["metadata"].get("labels", {})
        roles = [key.removeprefix("node-role.kubernetes.io/") for key in labels if "/" in key]
        roles.append(labels.get("kubernetes.io/role"))
        return labels.get("topology.kubernetes.io/zone", ""), _is_control_plane(roles)


def _is_control_plane(roles: list[str]) -> bool:
    return not _CONTROL_PLANE.isdisjoint(roles)
