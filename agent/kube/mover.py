"""Take a pod out of its ReplicaSet and put it back, with the grant of `setup --allow-moves`."""

from typing import Any

from agent.core.errors import ApiRefusedError
from agent.core.pods import HASH_LABEL, MOVE_MARK, MOVER, Pod
from agent.core.services import Scale
from agent.kube.client import Client
from agent.kube.nodes import Nodes

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Mover:
    def __init__(self, client: Client) -> None:
        self._client = client

    async def is_allowed(self) -> bool:
        # A refused impersonation would look like an attack in the audit log, so this only asks.
        asked = {"verb": "impersonate", "resource": "users", "name": MOVER}
        review = await self._client.request(
            "POST", _REVIEWS, {"spec": {"resourceAttributes": asked}}
        )
        return bool(review["status"].get("allowed"))

    async def has_somewhere_to_go(self) -> bool:
        return await Nodes(self._client).another_takes_pods()

    async def mark(self, pod: Pod) -> None:
        """This comes first: the policy asks for the mark, and it is all that an undo needs."""
        await self._mark(pod, pod.template_hash, uid=pod.uid)

    async def take_out(self, pod: Pod) -> None:
        await self._label(pod, None)

    async def put_back(self, pod: Pod) -> bool:
        """Go one step, and return whether the pod is owned and unmarked again."""
        metadata = (await self._client.request("GET", _path(pod)))["metadata"]
        if HASH_LABEL not in metadata.get("labels", {}):
            await self._label(pod, pod.template_hash)
        elif any(each.get("controller") for each in metadata.get("ownerReferences", [])):
            # If a late request takes the label off again, this fails and the mark stays.
            await self._mark(pod, None, resourceVersion=metadata["resourceVersion"])
            return True
        return False

    async def scale(self, pod: Pod) -> Scale:
        """That of the ReplicaSet which made the pod."""
        path = f"/apis/apps/v1/namespaces/{pod.namespace}/replicasets/{pod.controller_name}/scale"
        try:
            found = await self._client.request("GET", path, as_user=MOVER)
        except ApiRefusedError as error:
            if error.status != 404:
                raise
            return Scale()
        return Scale(found["spec"].get("replicas", 0), found["status"]["replicas"])

    async def _mark(self, pod: Pod, value: str | None, **precondition: Any) -> None:
        patch = {"metadata": {**precondition, "annotations": {MOVE_MARK: value}}}
        await self._client.request("PATCH", f"{_path(pod)}/status", patch)

    async def _label(self, pod: Pod, value: str | None) -> None:
        patch = {"metadata": {"uid": pod.uid, "labels": {HASH_LABEL: value}}}
        await self._client.request("PATCH", _path(pod), patch, as_user=MOVER)


def _path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"
