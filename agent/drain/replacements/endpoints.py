"""Make before break: learn which Services the pods back, and when another node can serve them."""

import asyncio
import contextlib
import functools
from collections.abc import Iterable, Sequence

from agent.core.errors import ApiError
from agent.core.pods import Pod
from agent.core.record import Replacement
from agent.core.services import Endpoints, Service, can_overlap, covered_services
from agent.drain.api import ApiAccess, resend
from agent.drain.ports import Cluster
from agent.system.events import Kind, log
from agent.system.waiting import now, sleep_until, until_deadline

PROXY_LAG = 2.0  # from a change of endpoints until every node's proxy has taken it in
FIRST_SIGN = 2.0  # the wait for a sign of another node; a lone node loses under 3 s in all
LOOKUP_WAIT = 5.0
_POLL = 0.25
_SURVEYED = 32  # Services whose endpoints are searched for a sign of another node
# Only these controllers are known to start a successor while the old pod is still terminating.
_REPLACE_AT_ONCE = ("ReplicaSet", "ReplicationController")


class Replacements:
    """A node's credentials show it no other node or pod, so all this goes by Endpoints."""

    def __init__(self, api: ApiAccess, cluster: Cluster) -> None:
        self._api, self._cluster = api, cluster
        self._services: dict[str, list[Service]] = {}
        self._lookups: dict[str, asyncio.Task[object]] = {}
        self._endpoints: dict[tuple[str, str], tuple[float, Endpoints]] = {}
        self._reading: dict[tuple[str, str], asyncio.Lock] = {}
        self._surveying: asyncio.Task[object] | None = None
        self._other_node = self._no_sign = False

    @property
    def alone(self) -> bool:
        """Whether a wait has already shown no sign of another node."""
        return self._no_sign and not self._other_node

    def look_up(self, pods: Iterable[Pod]) -> list[asyncio.Task[object]]:
        """Begin to list the Services that these pods could back."""
        namespaces = sorted({pod.namespace for pod in pods if can_overlap(pod)})
        return [self._lookup(namespace) for namespace in namespaces]

    def services_of(self, pod: Pod) -> list[str]:
        return covered_services(pod, self._services.get(pod.namespace, ()))

    async def wait(self, pod: Pod, services: Sequence[str], until: float) -> Replacement:
        """Wait until each of the evicted pod's Services has a ready pod on another node."""
        survey = self._surveying or self._api.readers.start("look for another node", self._survey())
        self._surveying = survey
        sign_by, outcome = now() + FIRST_SIGN, Replacement.UNKNOWN

        async def poll() -> None:
            nonlocal outcome
            while True:
                found = [await self._read(pod.namespace, name) for name in services]
                unserved = [each for each in found if not each.ready_elsewhere]
                if not unserved and not any(pod.uid in each.ready_here for each in found):
                    outcome = Replacement.READY
                    return
                seen = not unserved or any(each.any_elsewhere for each in unserved)
                outcome = Replacement.NOT_READY if seen else Replacement.NOT_SEEN
                # A replacement has no address until its image is pulled, so where there is
                # another node, silence does not mean that none is coming.
                expected = self._other_node and pod.controller in _REPLACE_AT_ONCE
                if not (seen or expected) and now() >= sign_by and survey.done():
                    self._no_sign |= pod.controller in _REPLACE_AT_ONCE
                    return
                next_at = now() + _POLL
                await sleep_until(min(next_at, sign_by) if now() < sign_by else next_at)

        try:
            await until_deadline(until, poll())
        except ApiError as error:
            if not self._api.lost:
                log.warning(f"{pod.ref}: cannot read its endpoints: {error}", kind=Kind.DEGRADED)
            return Replacement.UNKNOWN
        return outcome

    def _lookup(self, namespace: str) -> asyncio.Task[object]:
        async def list_services() -> None:
            self._services[namespace] = await self._cluster.services(namespace)

        earlier = self._lookups.get(namespace)
        if not earlier or (earlier.done() and not earlier.cancelled() and not earlier.result()):
            attempt = self._api.attempt("list the Services", lambda: resend(list_services, 1))
            self._lookups[namespace] = self._api.readers.start("list the Services", attempt)
        return self._lookups[namespace]

    async def _read(self, namespace: str, name: str) -> Endpoints:
        """Read a Service's endpoints. Its pods share each answer, to spare the API server."""
        key = namespace, name
        async with self._reading.setdefault(key, asyncio.Lock()):
            if key not in self._endpoints or now() - self._endpoints[key][0] > _POLL / 5:
                found = await self._api.call(functools.partial(self._cluster.endpoints, *key))
                self._endpoints[key] = now(), found
                self._other_node |= found.any_elsewhere
            return self._endpoints[key][1]

    async def _survey(self) -> None:
        await asyncio.wait([self._lookup("kube-system")])
        namespaces = sorted(self._services, key=lambda name: name != "kube-system")
        services = [each for name in namespaces for each in self._services[name] if each.selector]

        async def read(service: Service) -> None:
            with contextlib.suppress(ApiError):
                await self._read(service.namespace, service.name)

        await asyncio.gather(*map(read, services[:_SURVEYED]))
