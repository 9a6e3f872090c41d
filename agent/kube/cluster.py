"""What the agent asks of the cluster: about its Node, its pods, and their Services."""

import asyncio
import contextlib
import re
import time
from collections.abc import Callable, Collection, Iterable
from datetime import UTC, datetime
from typing import Any

from agent.core.budgets import Budget
from agent.core.errors import ApiError, ApiRefusedError, EvictionRefusedError, suppress_status
from agent.core.modes import Stay
from agent.core.pods import Pod
from agent.core.published import CORDON_MARK, MAINTENANCE, SHUTDOWN, STAY_MARK
from agent.core.services import Endpoints, Service
from agent.kube.client import IN_FLIGHT, Client
from agent.kube.conditions import PLANNED, condition, condition_changes
from agent.kube.elsewhere import Elsewhere
from agent.kube.podjson import parse_service
from agent.kube.watch import list_all

EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"
EXCLUSION_MARK = "nodegrace.io/excluded-from-load-balancers"

_MARKS = {CORDON_MARK, EXCLUSION_MARK, STAY_MARK}
_CONFLICT = 409
_TRIES = 5
# With a version among them, the API server does not try these preconditions again.
_NO_POD = {"uid": "00000000-0000-0000-0000-000000000000", "resourceVersion": "1"}
_SURVEYED = 32  # Services in each namespace
_SERVICE_PAGE = "500"  # a shutdown waits for the whole list
_GIVE_WAY = 0.02  # so that the first eviction, and not this, gets the connection that is open
# A webhook or an admission policy chooses its own status, so only the message shows its denial.
_DENIAL = re.compile(r"admission webhook .* denied the request|AdmissionPolicy .* denied request")
_REFUSER = re.compile(r"(disruption budget|admission webhook|AdmissionPolicy) \S+")

Json = dict[str, Any]


class Cluster:
    def __init__(self, client: Client, *, dry_run: bool = False) -> None:
        self._client = client
        self._dry_run = dry_run
        self._elsewhere = Elsewhere(client)
        self.volumes_last_in_use: set[str] = set()
        # Events and removals take half the connections at most, so that no eviction queues for one.
        self._bookkeeping = asyncio.Semaphore(IN_FLIGHT // 2)

    async def node(self) -> Json:
        node: Json = await self._client.request("GET", await self._node_path())
        self.volumes_last_in_use = set(node.get("status", {}).get("volumesInUse") or [])
        return node

    async def volumes_in_use(self) -> set[str]:
        await self.node()
        return self.volumes_last_in_use

    async def renew_lease(self) -> None:
        """Renew the node's Lease in the place of a kubelet that is frozen or stopped."""
        leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
        renewal = {"spec": {"renewTime": f"{datetime.now(UTC):%FT%T.%fZ}"}}
        await self._write("PATCH", f"{leases}/{await self._client.node_name()}", renewal)

    async def services(self, namespace: str) -> list[Service]:
        path = f"/api/v1/namespaces/{namespace}/services"
        return (await list_all(self._client, path, parse_service, limit=_SERVICE_PAGE))[0]

    async def endpoints(self, namespace: str, name: str) -> Endpoints:
        return await self._elsewhere.endpoints(namespace, name)

    async def endpoints_of(self, namespace: str, names: Collection[str]) -> dict[str, Endpoints]:
        return await self._elsewhere.endpoints_of(namespace, names)

    async def budgets(self, namespace: str) -> list[Budget] | None:
        return await self._elsewhere.budgets(namespace)

    async def replicas_wanted(self, namespace: str, names: Collection[str]) -> dict[str, int]:
        return await self._elsewhere.replicas_wanted(namespace, names)

    async def missing_rights(self) -> list[str]:
        return await self._elsewhere.missing_rights()

    async def shows_another_node(self, namespaces: Iterable[str]) -> bool:
        """Whether a Service has a pod elsewhere, which is the only sign that needs no set-up."""
        for namespace in dict.fromkeys(["kube-system", *sorted(namespaces)]):
            services = [each for each in await self.services(namespace) if each.selector]
            for service in services[:_SURVEYED]:
                with suppress_status(403, 404):
                    if (await self.endpoints(namespace, service.name)).any_elsewhere:
                        return True
        return False

    async def is_cordoned(self) -> bool:
        return bool((await self.node())["spec"].get("unschedulable"))

    async def has_marks(self) -> bool:
        return bool((await self.node())["metadata"].get("annotations", {}).keys() & _MARKS)

    async def is_ready(self, boot_id: str) -> bool | None:
        """None until this boot's kubelet has reported."""
        status = (await self.node()).get("status", {})
        ready = {c["type"]: c["status"] for c in status.get("conditions", [])}.get("Ready")
        this_boot = (status.get("nodeInfo", {}).get("bootID") or boot_id) == boot_id
        return ready != "False" if this_boot and ready != "Unknown" else None

    async def cordon(self, *, unschedulable: bool, exclude: bool, stay: bool = False) -> None:
        """Marks what it changes. What somebody else had set stays theirs."""

        def patch(node: Json) -> Json:
            change = _blank()
            if stay:
                change["metadata"]["annotations"][STAY_MARK] = _now()
            if (unschedulable or stay) and not node["spec"].get("unschedulable"):
                change["spec"]["unschedulable"] = True
                change["metadata"]["annotations"][CORDON_MARK] = _now()
            if exclude and EXCLUSION not in node["metadata"].get("labels", {}):
                change["metadata"]["labels"][EXCLUSION] = "true"
                change["metadata"]["annotations"][EXCLUSION_MARK] = _now()
            # A request to lift an earlier drain's marks may still be on its way. Renewing them
            # changes the Node's version, and so makes that request fail.
            for mark in node["metadata"].get("annotations", {}).keys() & _MARKS:
                change["metadata"]["annotations"][mark] = f"{datetime.now(UTC):%FT%T.%fZ}"
            return change

        await self._change_node(patch)

    async def set_condition(self, message: str) -> None:
        await asyncio.sleep(_GIVE_WAY)
        shutdown = condition(SHUTDOWN, "True", "NodeShutdown", message)
        await self._patch_conditions(await self._node_path(), [shutdown])

    async def restore(
        self, *, keep_cordon: bool, lift_stay_mark: bool, has_recovered: bool = True
    ) -> tuple[list[str], Stay]:
        """Undo `cordon` and the conditions. Says what it undid, and how long the cordon stays."""
        undone: list[str] = []

        def stay_of(node: Json) -> Stay:
            marks = node["metadata"].get("annotations", {})
            if not node["spec"].get("unschedulable"):
                return Stay.NONE
            if STAY_MARK in marks and not lift_stay_mark:
                return Stay.UNTIL_RESUME
            return Stay.UNTIL_BOOT if keep_cordon and CORDON_MARK in marks else Stay.NONE

        def patch(node: Json) -> Json:
            change, marks = _blank(), node["metadata"].get("annotations", {})
            undone.clear()
            if STAY_MARK in marks and stay_of(node) is not Stay.UNTIL_RESUME:
                change["metadata"]["annotations"][STAY_MARK] = None
            if stay_of(node):
                return change
            if CORDON_MARK in marks:
                change["metadata"]["annotations"][CORDON_MARK] = None
                if node["spec"].get("unschedulable") and not _cordoned_by_another(node):
                    change["spec"]["unschedulable"] = None
                    undone.append("cordon")
            if EXCLUSION_MARK in marks:
                change["metadata"]["annotations"][EXCLUSION_MARK] = None
                change["metadata"]["labels"][EXCLUSION] = None
                undone.append("load balancer exclusion")
            return change

        node = await self._change_node(patch)
        gone = [
            each for each in condition_changes(node) if has_recovered or each["type"] != MAINTENANCE
        ]
        if gone:
            await self._patch_conditions(await self._node_path(), gone)
            if any(each["type"] != PLANNED for each in gone):
                undone.append("conditions")
        return undone, stay_of(node)

    async def try_eviction(self, pod: Pod) -> None:
        """Raises as `evict` would, and changes nothing."""
        await Cluster(self._client, dry_run=True).evict(pod, pod.grace or 1)

    async def ask_webhooks(self, pod: Pod) -> None:
        """Send an eviction that webhooks take for real, and that can delete no pod."""
        with suppress_status(_CONFLICT):
            await self._evict(pod, {"preconditions": _NO_POD})

    async def evict(self, pod: Pod, grace: int) -> None:
        """Raises EvictionRefusedError if a budget or a webhook forbids it."""
        await self._evict(pod, self._delete_options(pod, grace))

    async def _evict(self, pod: Pod, options: Json) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "deleteOptions": options,
        }
        try:
            await self._write("POST", f"{_pod_path(pod)}/eviction", eviction)
        except ApiRefusedError as error:
            # A pod that matches two budgets gets a 500. A 429 with no cause is throttling.
            two_budgets = error.status == 500 and "PodDisruptionBudget" in error.message
            by_budget = two_budgets or "DisruptionBudget" in error.causes
            if by_budget or _DENIAL.search(error.message):
                message = error.causes.get("DisruptionBudget") or error.message
                named = _REFUSER.search(message)
                source = f"{pod.namespace}/{named[0] if named else message}"
                raise EvictionRefusedError(message, by_budget=by_budget, source=source) from error
            raise

    async def delete(self, pod: Pod, grace: int) -> None:
        """A grace of 0 removes the object at once, whether or not the pod still runs."""
        async with contextlib.nullcontext() if grace else self._bookkeeping:
            await self._write("DELETE", _pod_path(pod), self._delete_options(pod, grace))

    async def mark_disrupted(self, pod: Pod) -> None:
        """Set DisruptionTarget as an eviction would. It lapses if no deletion follows."""
        target = condition("DisruptionTarget", "True", "NodeShutdown", "The node is shutting down")
        await self._patch_conditions(_pod_path(pod), [target], pod.uid)

    async def mark_not_ready(self, pod: Pod) -> None:
        why = "The node is shutting down"
        conditions = [condition("Ready", "False", "NodeShutdown", why)]
        if not pod.restarts:
            # With any other reason, a controller clears it after two minutes.
            conditions.append(condition("DisruptionTarget", "True", "TerminationByKubelet", why))
        await self._patch_conditions(_pod_path(pod), conditions, pod.uid)

    async def post_event(
        self, reason: str, message: str, pod: Pod | None = None, *, warning: bool, key: str = ""
    ) -> None:
        """Post an Event about the pod, or else the Node. The same `key` adds no second one."""
        node = await self._client.node_name()
        about = {"kind": "Node", "name": node, "uid": node}  # where `kubectl describe` looks
        if pod:
            about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        name = f"{about['name'][:200].rstrip('.-')}.{key or format(time.time_ns(), 'x')}"
        event = {
            "metadata": {"name": name},
            "involvedObject": {"apiVersion": "v1", **about},
            "type": "Warning" if warning else "Normal",
            "reason": reason,
            "message": message,
            "source": {"component": "nodegrace", "host": node},
            "firstTimestamp": _now(),
            "lastTimestamp": _now(),
            "count": 1,
        }
        namespace = about.get("namespace", "default")
        with suppress_status(_CONFLICT):
            async with self._bookkeeping:
                await self._write("POST", f"/api/v1/namespaces/{namespace}/events", event)

    async def _change_node(self, patch: Callable[[Json], Json]) -> Json:
        """Apply a patch only to the very version of the Node that it was made for."""
        for _ in range(_TRIES):
            change = patch(node := await self.node())
            with suppress_status(_CONFLICT):
                if change != _blank() or self._dry_run:
                    change["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"]
                    await self._write("PATCH", await self._node_path(), change)
                return node
        raise ApiError("the Node keeps changing, so it could not be patched")

    async def _patch_conditions(self, path: str, conditions: list[Json], uid: str = "") -> None:
        # A UID cannot change, so the patch fails on a successor that has the pod's name.
        patch = {"metadata": {"uid": uid} if uid else {}, "status": {"conditions": conditions}}
        await self._write("PATCH", f"{path}/status", patch)

    async def _write(self, method: str, path: str, body: Json) -> None:
        await self._client.request(method, path, body, {"dryRun": "All"} if self._dry_run else None)

    async def _node_path(self) -> str:
        return f"/api/v1/nodes/{await self._client.node_name()}"

    def _delete_options(self, pod: Pod, grace: int) -> Json:
        options: Json = {"gracePeriodSeconds": grace, "preconditions": {"uid": pod.uid}}
        # With a body, a DELETE ignores its query.
        return {**options, "dryRun": ["All"]} if self._dry_run else options


def _cordoned_by_another(node: Json) -> bool:
    """Somebody lifted our cordon and set their own, so that only our mark is left."""
    owners = [
        entry.get("manager")
        for entry in node["metadata"].get("managedFields", [])
        if "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    return bool(owners) and "nodegrace" not in owners


def _blank() -> Json:
    return {"metadata": {"annotations": {}, "labels": {}}, "spec": {}}


def _pod_path(pod: Pod) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
