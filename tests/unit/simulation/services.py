"""The Services, their Endpoints, and the replacements that start on another node."""

from agent.core.errors import ApiRefusedError
from agent.system.waiting import now

LAG = 0.1  # of the Endpoints controller
DNS = "kube-system", "dns"


class Services:
    def __init__(self, world, api):
        self._world, self._api = world, api
        self._pods, self._deleted_at = {}, {}
        for tenant in world.scenario.tenants:
            if tenant.service:
                self._pods.setdefault((tenant.pod.namespace, tenant.service), []).append(tenant)
        self._placed = set()
        self._ready = {key for key in self._pods if key[1] in world.scenario.served_elsewhere}
        if world.scenario.other_node:
            self._pods[DNS] = []
            self._ready.add(DNS)

    def listed(self, namespace):
        items = [
            {"metadata": {"namespace": space, "name": name}, "spec": {"selector": {"app": name}}}
            for space, name in self._pods
            if space == namespace
        ]
        return {"metadata": {"resourceVersion": "1"}, "items": items}

    def endpoints(self, *key):
        if not self._world.scenario.has_endpoints:
            raise ApiRefusedError(404, "the server could not find the requested resource")
        here = [
            {"nodeName": "node1", "targetRef": {"uid": tenant.pod.uid}}
            for tenant in self._pods[key]
            if now() < self._deleted_at.get(tenant.pod.name, now()) + LAG
            if self._api.pods.get(tenant.pod.name, tenant.pod).status.ready
        ]
        there = [{"nodeName": "node2", "ip": "198.18.0.3"}]
        subset = {
            "addresses": here + there * (key in self._ready),
            "notReadyAddresses": there * (key in self._placed),
        }
        for pod in self._api.replica_sets.behind(key[1]):
            address = {"nodeName": "node2", "ip": pod.name, "targetRef": {"name": pod.name}}
            subset["addresses" if pod.ready else "notReadyAddresses"] += [address] * pod.placed
        return {"subsets": [subset]}

    def replace(self, name):
        tenant, self._deleted_at[name] = self._world.tenants[name], now()
        if tenant.pod.template_hash:
            self._api.replica_sets.notice(name)
        elif tenant.service and tenant.pod.controller != "StatefulSet":
            key = tenant.pod.namespace, tenant.service
            self._world.later(tenant.placed_in, self._placed.add, key)
            self._world.later(tenant.placed_in + tenant.ready_in, self._serve, key)

    def _serve(self, key):
        self._ready.add(key)
        self._world.note("serve", detail="/".join(key))
