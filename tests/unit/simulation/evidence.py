"""All that the checks may look at: what the fakes saw, and what the agent told its users."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from tests.unit.simulation.scenario import NEVER


@dataclass
class Moment:
    """The node, and what the agent says of it."""

    at: float
    boxes: list
    running: list
    marks: tuple
    objects: dict
    events: list
    record: object
    status: object
    lock_held: bool
    kubelet_running: bool
    report: dict | None  # as `nodegrace report -o json` prints it
    exit_status: int  # of that command, and of `nodegrace drain`

    @property
    def reported_pods(self):
        return {entry["name"]: entry for entry in self.report["pods"]} if self.report else {}


@dataclass
class Evidence:
    scenario: object
    diary: list
    log: list
    marks_before: tuple
    kubelet_ran: bool = True
    lock_held_at_trigger: bool = False
    released_at: float = NEVER
    drained: Moment | None = None  # when the drain ended, or was cancelled
    end: Moment | None = None  # when the node should be back
    leftovers: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    @cached_property
    def tenants(self):
        return {tenant.pod.name: tenant for tenant in self.scenario.tenants}

    @property
    def accepted(self):
        """The requests for a drain that the agent did not refuse."""
        return [each for each in self.requests if each.kind != "resume" and not each.refusal]

    def logind_limit(self, request):
        through_logind = request.kind in ("shutdown", "reboot")
        return (through_logind and self.scenario.limit) or NEVER

    @property
    def record(self):
        return self.drained.record

    def happenings(self, *kinds, pod=None):
        return [each for each in self.diary if each.what in kinds and pod in (None, each.pod)]

    def entries(self, *kinds):
        return [entry for entry in self.log if entry.get("kind") in kinds]

    def said(self, kind):
        return [entry["event"] for entry in self.entries(kind)]

    def __str__(self):
        told = [
            (entry["at"], f"{entry['at']:9.3f}  log     {entry['event']}") for entry in self.log
        ]
        lines = sorted([*told, *((each.at, str(each)) for each in self.diary)], key=lambda x: x[0])
        scenario = replace(self.scenario, tenants=())
        return "\n".join(map(str, [scenario, *self.scenario.tenants, *(line for _, line in lines)]))
