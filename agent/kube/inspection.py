"""What `check` wants to know of the Node and its pods, beyond what a drain does."""

import contextlib
from dataclasses import dataclass
from typing import Any

from agent.core.pods import Pod
from agent.kube.client import Client
from agent.kube.cluster import Cluster
from agent.kube.podjson import parse_pod
from agent.kube.watch import PODS, on_this_node


@dataclass(frozen=True)
class Toleration:
    key: str = ""  # empty for every key
    effect: str = ""  # empty for every effect
    seconds: int | None = None


@dataclass(frozen=True)
class PodDetails:
    pod: Pod
    tolerations: tuple[Toleration, ...] = ()
    template: str | None = None  # the object whose template made it, such as deployment/web


@dataclass(frozen=True)
class NodeDetails:
    name: str
    taints: tuple[tuple[str, str], ...] = ()  # key and effect


async def inspect_pods(client: Client) -> list[PodDetails]:
    """The node's pods that have not finished."""
    listing = await client.request("GET", PODS, query=await on_this_node(client))
    found = map(_details, listing["items"] or [])
    return [details for details in found if not details.pod.status.finished]


async def inspect_node(client: Client) -> NodeDetails:
    node = await Cluster(client).node()
    taints = tuple((taint["key"], taint["effect"]) for taint in node["spec"].get("taints", []))
    return NodeDetails(node["metadata"]["name"], taints)


async def try_watch(client: Client) -> None:
    query = {**await on_this_node(client), "watch": "1", "timeoutSeconds": "1"}
    async with contextlib.aclosing(client.stream(PODS, query)) as events:
        await anext(events, None)


def _details(item: dict[str, Any]) -> PodDetails:
    pod = parse_pod(item)
    tolerations = tuple(
        Toleration(each.get("key", ""), each.get("effect", ""), each.get("tolerationSeconds"))
        for each in item["spec"].get("tolerations", [])
    )
    return PodDetails(pod, tolerations, _template(item, pod))


def _template(item: dict[str, Any], pod: Pod) -> str | None:
    if pod.controller not in ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController"):
        return None  # a Job's template cannot be changed, and an operator's is not known
    name = next(o["name"] for o in item["metadata"]["ownerReferences"] if o.get("controller"))
    # The kubelet may not read ReplicaSets, but each is named DEPLOYMENT-HASH by its Deployment.
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if pod.controller == "ReplicaSet" and name.endswith(suffix):
        return f"deployment/{name.removesuffix(suffix)}"
    return f"{pod.controller.lower()}/{name}"
