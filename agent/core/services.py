"""Services, and which of the node's pods can keep serving one until another pod takes over."""

from collections.abc import Iterable
from dataclasses import dataclass

from agent.core.pods import Pod


@dataclass(frozen=True)
class Service:
    namespace: str
    name: str
    selector: dict[str, str]
    proxied: bool = True  # False: it is headless or an alias, so no proxy routes its requests

    def selects(self, pod: Pod) -> bool:
        matches = bool(self.selector) and self.selector.items() <= pod.labels.items()
        return matches and self.namespace == pod.namespace

    def routes_to(self, pod: Pod) -> bool:
        return self.proxied and self.selects(pod)


@dataclass(frozen=True)
class Endpoints:
    """A Service's pods, as they look from this node."""

    ready_here: frozenset[str] = frozenset()  # UIDs
    ready_elsewhere: int = 0
    any_elsewhere: bool = False  # ready or not


def can_overlap(pod: Pod) -> bool:
    """Whether the pod may go on running beside its replacement.

    A volume has to be free first, and a Job's work must not be done twice over.
    """
    return pod.replaceable and pod.controller != "Job" and not pod.persistent


def covered_services(pod: Pod, services: Iterable[Service]) -> list[str]:
    """The Services that an evicted pod keeps serving until each has a pod on another node."""
    serving = pod.status.ready and not pod.status.terminating
    if not (serving and can_overlap(pod)):
        return []
    return sorted(service.name for service in services if service.routes_to(pod))
