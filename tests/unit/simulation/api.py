"""An API server, in the place of the HTTP client, and a watch on it."""

import asyncio
import copy
from dataclasses import replace

from agent.core.errors import ApiError, ApiRefusedError, ApiUnreachableError
from agent.kube.cluster import EXCLUSION
from agent.system.waiting import now
from tests.unit.simulation.scenario import API_FAULTS

SLOW, TIME_OUT = 2.0, 15.0


def _merge(target, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(target[key], value)
        elif value is None:
            target.pop(key, None)
        else:
            target[key] = value


class Api:
    def __init__(self, world):
        self._world, scenario = world, world.scenario
        self.pods = {}
        self.watchers = []
        self.on_delete = lambda _name, _grace: None
        labels = {EXCLUSION: "true"} if scenario.excluded else {}
        self.node = {
            "metadata": {"resourceVersion": 0, "annotations": {}, "labels": labels},
            "spec": {"unschedulable": True} if scenario.cordoned else {},
            "status": {"conditions": [], "volumesInUse": []},
        }

    def marks(self):
        """All that the agent could leave on the Node."""
        metadata, spec, status = copy.deepcopy(self.node).values()
        return metadata["annotations"], metadata["labels"], spec, status["conditions"]

    def outage(self):
        boxes = self._world.boxes.values()
        own = (box for box in boxes if box.pod.labels.get("component") == "kube-apiserver")
        if any(box.gone.is_set() for box in own) and not self._world.mended:
            return "own-server-stopped"
        return self._world.broken(*API_FAULTS)

    def put(self, name, pod):
        self.pods = {key: each for key, each in {**self.pods, name: pod}.items() if each}
        for watcher in self.watchers:
            self._world.later(self._world.scenario.latency, lambda w=watcher: w.take(name, pod))

    def set_status(self, name, **status):
        if pod := self.pods.get(name):
            self.put(name, replace(pod, status=replace(pod.status, **status)))

    async def why_unreachable(self):
        return "there is no route" if self._world.broken("api-no-route") else None

    async def node_name(self):
        return "node1"

    async def request(self, method, path, body=None, _query=None):
        await self._travel()
        answer = self._serve(method, path.split("/")[3:], body)
        await self._travel()  # so a request can land, and its answer be lost
        return answer

    async def _travel(self):
        slow = self._world.broken("api-slow")
        await asyncio.sleep((SLOW if slow else self._world.scenario.latency) / 2)
        if outage := self.outage():
            if outage in ("api-silent", "api-no-route"):
                await asyncio.sleep(TIME_OUT)
                raise ApiError("the API server did not answer in time")
            raise ApiUnreachableError("connection refused")

    def _serve(self, method, path, body):
        match method, path:
            case "GET", ["nodes", _]:
                return copy.deepcopy(self.node)
            case "PATCH", ["nodes", _]:
                if body["metadata"]["resourceVersion"] != self.node["metadata"]["resourceVersion"]:
                    raise ApiRefusedError(409, "the object has been modified")
                _merge(self.node, body)
                self.node["metadata"]["resourceVersion"] += 1
                self._world.note("patch the node")
            case "PATCH", ["nodes", _, "status"]:
                conditions = body["status"]["conditions"]
                self.node["status"]["conditions"] = [c for c in conditions if "$patch" not in c]
            case _, ["namespaces", _, "pods", name, *_] if name not in self.pods:
                raise ApiRefusedError(403, "no relationship found between node and this object")
            case "POST", ["namespaces", _, "pods", name, "eviction"]:
                if now() < self._world.tenants[name].budget_until:
                    raise ApiRefusedError(429, "it would violate the pod's disruption budget")
                self._delete(name, body["deleteOptions"]["gracePeriodSeconds"])
            case "DELETE", ["namespaces", _, "pods", name]:
                self._delete(name, body["gracePeriodSeconds"])
        return {}

    def _delete(self, name, grace):
        if not grace:
            self._world.note("remove", name, "mounted" * (name in self._world.mounted))
            self.put(name, None)
        elif not self.pods[name].status.terminating:
            self._world.note("delete", name, str(grace))
            self.set_status(name, terminating=True)
            self.on_delete(name, grace)


class Watch:
    def __init__(self, api, saved):
        self._api, self._waiters = api, {}
        self.pods = dict(api.pods) if self.live else saved
        api.watchers.append(self)

    @property
    def live(self):
        return self._api.outage() in (None, "api-silent")  # silence takes minutes to notice

    async def changed(self, uid):
        await self._waiters.setdefault(uid, asyncio.Event()).wait()

    def take(self, name, pod):
        if not self._api.outage():
            self.pods = {key: each for key, each in {**self.pods, name: pod}.items() if each}
            if waiter := self._waiters.pop(name, None):
                waiter.set()
