"""An API server, in the place of the HTTP client, and a watch on it."""

import asyncio
import contextlib
import pickle
from dataclasses import replace

from agent.core.errors import ApiError, ApiRefusedError, ApiUnreachableError
from agent.core.policy import POLICY
from agent.kube.cluster import EXCLUSION
from agent.kube.endpointjson import SERVICE_LABEL
from agent.system.waiting import first_done, now
from tests.unit.simulation.replicasets import ReplicaSets
from tests.unit.simulation.scenario import API_FAULTS, API_HICCUPS
from tests.unit.simulation.services import Services, listing
from tests.unit.simulation.setup import FULL, NONE, SetUp, ready_node

SLOW, TIME_OUT = 2.0, 15.0
SOAK = 5  # a story ends soon after its boot
EPOCH = 1_800_000_000  # the API server's clock, when the loop's shows 0
DENIED = 'admission webhook "guard.example" denied the request'


def copy(value):
    return pickle.loads(pickle.dumps(value))


def _merge(target, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(target[key], value)
        elif value is None:
            target.pop(key, None)
        else:
            target[key] = value


class Api:
    def __init__(self, world, name="node1", setup=None, workloads=None):
        """`workloads` takes the place of `Services` in answering about pods on other nodes."""
        self.world, self.known_name, scenario = world, name, world.scenario
        self.setup = setup or self._own_setup()
        self.pods, self.events = {}, {}
        self.watch = self.kubelet = None
        self.services, self.replica_sets = Services(world, self), ReplicaSets(world, self)
        self.workloads = workloads or self.services
        self.on_delete = lambda: None
        self.graces = {}  # of the deleted pods
        self._migrating = set()
        self._own_servers = [
            f"{tenant.pod.name}/main"
            for tenant in scenario.tenants
            if tenant.component == "kube-apiserver"
        ]
        labels = {EXCLUSION: "true"} if scenario.excluded else {}
        self.node = {
            "metadata": {"name": name, "uid": name, "resourceVersion": 0}
            | {"annotations": {}, "labels": labels},
            "spec": {"unschedulable": True} if scenario.cordoned else {},
            "status": {"conditions": [], "volumesInUse": [], "nodeInfo": {"bootID": "first"}},
        }

    def _own_setup(self):
        level = FULL if self.world.scenario.settings.max_unavailable else NONE
        setup = SetUp(level, lambda holders: self.world.note("slots", detail=holders))
        setup.nodes = {name: lambda n=name: ready_node(n) for name in (self.known_name, "other")}
        setup.maps[POLICY]["data"]["soak"] = f"{SOAK}s"
        return setup

    def marks(self):
        """All that the agent could leave on the Node."""
        metadata, spec, status = copy(self.node).values()
        return metadata["annotations"], metadata["labels"], spec, status["conditions"]

    def outage(self):
        boxes = self.world.boxes
        stopped = any(name in boxes and boxes[name].gone.is_set() for name in self._own_servers)
        if stopped and not self.world.mended:
            return "own-server-stopped"
        if self.world.scenario.one_unit and not self.kubelet.running:
            return "api-silent"
        return self.world.broken(*API_FAULTS)

    def put(self, name, pod):
        self.pods = {key: each for key, each in {**self.pods, name: pod}.items() if each}
        if self.watch:
            self.world.later(self.world.scenario.latency, self.watch.catch_up)

    def set_status(self, name, **status):
        if pod := self.pods.get(name):
            self.put(name, replace(pod, status=replace(pod.status, **status)))

    def uncordon(self):
        self.world.note("uncordon by hand")
        self.node["spec"].pop("unschedulable", None)
        self.node["metadata"]["resourceVersion"] += 1

    async def why_unreachable(self):
        return "there is no route" if self.world.broken("api-no-route") else None

    def server_time(self):
        return EPOCH + now()

    async def node_name(self):
        return self.known_name

    async def stream(self, _path, query, _silence):
        """A watch on one of the ConfigMaps. It ends if the server is away when there is news."""
        events = self.setup.watch(query["fieldSelector"].partition("=")[2])
        async with contextlib.aclosing(events):
            async for event in events:
                await asyncio.sleep(self.world.scenario.latency)
                if self.outage():
                    raise ApiUnreachableError("connection refused")
                yield event

    async def request(self, method, path, body=None, query=None, accept="", as_user=""):
        """A request lands even if its sender has gone, and its answer can then be lost."""
        world, answer = self.world, asyncio.Future()
        one_way = (SLOW if world.broken("api-slow") else world.scenario.latency) / 2

        def finish(result):
            if not answer.done():
                answer.set_result(result)

        def unless_lost(action, *arguments):
            if (outage := self.outage()) in ("api-silent", "api-no-route"):
                world.later(TIME_OUT, finish, ApiError("the API server did not answer in time"))
            elif outage:
                finish(ApiUnreachableError("connection refused"))
            else:
                action(*arguments)

        def land():
            try:
                result = self._serve(
                    "TABLE" if "Table" in accept else method, path.split("/")[3:], body, query
                )
            except ApiRefusedError as refusal:
                result = refusal
            world.later(one_way, unless_lost, finish, result)

        world.later(one_way, unless_lost, land)
        if isinstance(result := await answer, ApiError):
            raise result
        return result

    def _serve(self, method, path, body, query):
        if hiccup := self.world.broken(*API_HICCUPS):
            status = 429 if hiccup == "api-throttles" else 500
            raise ApiRefusedError(status, "please try again later", retry_after=1)
        match method, path:
            case (_, ["nodes"]) | (_, ["namespaces", _, "configmaps", *_]):
                return self.setup.serve(method, path, body, query or {})
            case "GET", ["nodes", name] if name != self.known_name:
                return self.setup.serve(method, path, body, {})
            case "GET", ["pods"]:
                return listing(
                    [{"metadata": {"uid": p.uid}, "spec": {}} for p in self.pods.values()]
                )
            case "GET", ["namespaces", namespace, "services" | "endpoints", *name]:
                serve = self.workloads.endpoints if name else self.workloads.listed
                return serve(namespace, *name)
            case "GET", [_, "namespaces", space, "poddisruptionbudgets" | "endpointslices" as kind]:
                return self._list_if_granted(space, kind, query)
            case "GET", [_, "namespaces", _, "replicasets", family, "scale"]:
                return self.replica_sets.scale(family)
            case "GET", [_, "namespaces", _, "networkpolicies"]:
                return listing([])
            case _, ["namespaces", _, "pods", name, *part] if self._is_deployed(name, method):
                if method == "GET":
                    return self.replica_sets.read(name)
                sets = self.replica_sets
                return (sets.patch_status if part else sets.patch_label)(name, body)
        return self._serve_own(method, path, body)

    def _list_if_granted(self, namespace, kind, query):
        if self.setup.level != FULL and not self.world.scenario.may_move:
            raise ApiRefusedError(403, "forbidden")
        if kind == "poddisruptionbudgets":
            return listing(self.workloads.budgets(namespace))
        names = query.get("labelSelector", "").partition("(")[2].rstrip(")").split(",")
        slices = self.workloads.slices(namespace)
        named = [each for each in slices if each["metadata"]["labels"][SERVICE_LABEL] in names]
        return listing(named if "labelSelector" in query else slices)

    def _is_deployed(self, name, method):
        return method in ("GET", "PATCH") and name in self.pods and self.pods[name].template_hash

    def _serve_own(self, method, path, body):
        match method, path:
            case "POST", [_, "selfsubjectaccessreviews"]:
                return {"status": {"allowed": self.world.scenario.may_move}}
            case "GET", ["nodes", _]:
                return copy(self.node)
            case "PATCH", ["nodes", _]:
                self._patch_node(body)
            case "PATCH", ["nodes", _, "status"]:
                conditions = body["status"]["conditions"]
                self.node["status"]["conditions"] = [c for c in conditions if "$patch" not in c]
            case "PATCH", [*_, "leases", _]:
                self.world.note("renew the lease", by="agent")
            case "POST", ["namespaces", _, "events"]:
                self.events[body["metadata"]["name"]] = body
            case _, ["namespaces", _, "pods", name, *_] if name not in self.pods:
                raise ApiRefusedError(403, "no relationship found between node and this object")
            case "POST", ["namespaces", _, "pods", name, "eviction"]:
                self._evict(name, body["deleteOptions"])
            case "DELETE", ["namespaces", _, "pods", name]:
                tenant = self.world.tenants[name]
                if tenant.undeletable and now() < tenant.webhook_until:
                    raise ApiRefusedError(400, DENIED)
                lately = (each for each in self.world.diary if each.at > now() - TIME_OUT)
                refused = any((each.what, each.pod) == ("disrupt", name) for each in lately)
                spare = self.pods[name].status.released and not refused
                self._delete(name, body["gracePeriodSeconds"], "surplus" if spare else "forced")
        return {}

    def _patch_node(self, patch):
        if patch["metadata"]["resourceVersion"] != self.node["metadata"]["resourceVersion"]:
            raise ApiRefusedError(409, "the object has been modified")
        _merge(self.node, patch)
        self.node["metadata"]["resourceVersion"] += 1
        if "unschedulable" in patch["spec"]:
            what = "cordon" if patch["spec"]["unschedulable"] else "uncordon"
            self.world.note(what, detail=self.node["status"]["nodeInfo"]["bootID"], by="agent")

    def _evict(self, name, options):
        self._admit_eviction(self.world.tenants[name], "dry run" * ("dryRun" in options))
        if options["preconditions"]["uid"] != self.pods[name].uid:
            raise ApiRefusedError(409, "the UID in the precondition does not match")
        if "dryRun" not in options:
            self._delete(name, options["gracePeriodSeconds"], "evicted")

    def _admit_eviction(self, tenant, how):
        name = tenant.pod.name
        if tenant.pod.controller == "VirtualMachineInstance":
            if name not in self._migrating:
                self._migrating.add(name)
                self.world.later(tenant.migrates_in, self._migrated, name)
            refusal = ApiRefusedError(429, f"{DENIED}: eviction triggered evacuation")
        elif now() < tenant.webhook_until:
            refusal = ApiRefusedError(400, DENIED)
        elif self.is_protected(tenant) and not self.pods[name].status.terminating:
            needs = f"The disruption budget {tenant.budget_name} needs 1 healthy pods"
            causes = {"DisruptionBudget": needs}
            refusal = ApiRefusedError(429, "it would violate a budget", causes, 10)
        else:
            return
        self.world.note("refuse", name, how)
        raise refusal

    def is_protected(self, tenant):
        twins = self.replica_sets.elsewhere.get(tenant.pod.controller_name, ())
        return now() < tenant.budget_until or (
            tenant.needs_twin and not any(p.ready for p in twins)
        )

    def _migrated(self, name):
        if boxes := self.world.running(name):
            for box in boxes:
                box.exit()

    def _delete(self, name, grace, how):
        if not grace:
            self.world.note("remove", name, "mounted" * (name in self.world.mounted), "agent")
            if self.pods[name].template_hash:
                self.replica_sets.notice(name)
            self.put(name, None)
        elif not self.pods[name].status.terminating:
            self.world.note("delete", name, how, "agent")
            self.graces[name] = grace
            self.services.replace(name)
            self.set_status(name, terminating=True)
            self.on_delete()


class Watch:
    def __init__(self, api, saved):
        self._api, self._waiters = api, {}
        self.pods = saved if api.outage() else dict(api.pods)
        self._listed, self._suspended = not api.outage(), False
        self._stopping, self.on_marks = asyncio.Event(), lambda: None
        self._failure = asyncio.Event()
        api.watch, api.world.listed = self, lambda: self.pods

    @property
    def live(self):
        # A server's silence takes minutes to notice.
        return self._listed and self._api.outage() in (None, "api-silent")

    async def changed(self, uid):
        await self._waiters.setdefault(uid, asyncio.Event()).wait()

    def suspend(self):
        self.pods, self._listed, self._suspended = dict(self.pods), False, True
        self._stopping.set()

    async def while_wanted(self, watch):
        if not self._suspended:
            await first_done(watch(), self._stopping.wait(), self._failure.wait())

    def break_off(self):
        """The real watch ends the others when it fails."""
        self._failure.set()
        self._failure = asyncio.Event()

    def resume(self):
        self._stopping.clear()
        if self._suspended:
            self._suspended = False
            self.catch_up()

    def catch_up(self):
        if not (self._api.outage() or self._suspended):
            old, self.pods, self._listed = self.pods, self._api.pods, True
            for name in [name for name in self._waiters if old.get(name) != self.pods.get(name)]:
                self._waiters.pop(name).set()
            if any(pod.status.moving for pod in self.pods.values()):
                self.on_marks()
