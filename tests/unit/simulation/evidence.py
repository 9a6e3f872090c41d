"""All that the checks may look at: what the fakes saw, and what the agent told its users."""

import bisect
from dataclasses import dataclass, field, replace
from functools import cached_property

from agent.system.events import Kind
from tests.unit.simulation.scenario import NEVER


@dataclass
class Moment:
    """The node, and what the agent says of it."""

    at: float
    boxes: list
    running: list
    mounted: set
    marks: tuple
    objects: dict
    replica_sets: dict  # how many pods each has, and wants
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


@dataclass(eq=False)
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
    finishes: list = field(default_factory=list)  # whenever the log said that a drain had finished
    leftovers: list = field(default_factory=list)
    requests: list = field(default_factory=list)

    @cached_property
    def tenants(self):
        return {tenant.pod.name: tenant for tenant in self.scenario.tenants}

    @cached_property
    def accepted(self):
        """The requests for a drain that the agent did not refuse, or lose in a crash."""
        starts = [entry["at"] for entry in self.entries(Kind.DRAIN_STARTED)]

        def taken(request):
            if request.refusal is not None:
                return not request.refusal
            return any(request.at <= at <= self.first("crash", since=request.at) for at in starts)

        found = (each for each in self.requests if each.kind != "resume" and taken(each))
        return sorted(found, key=lambda each: each.at)

    @property
    def evicts(self):
        """Whether every drain of the story is to evict what it can."""
        in_place = any("in-place" in each.flags for each in self.accepted)
        return self.scenario.settings.evict and not in_place

    @property
    def shutdown(self):
        return next((each for each in self.requests if each.is_shutdown), None)

    @property
    def record(self):
        return self.drained.record

    def happenings(self, *kinds, pod=None):
        if (key := (kinds, pod)) not in self._found:
            found = (each for each in self.diary if each.what in kinds)
            self._found[key] = [each for each in found if pod in (None, each.pod)]
        return self._found[key]

    @cached_property
    def _found(self):
        return {}

    def first(self, *kinds, pod=None, since=0):
        moments = (each.at for each in self.happenings(*kinds, pod=pod))
        return next((at for at in moments if at >= since), NEVER)

    def by_agent(self, *kinds):
        return [each for each in self.happenings(*kinds) if each.by == "agent"]

    def as_of(self, at):
        """The last happening until then, which shows what was running."""
        return self.diary[bisect.bisect_right(self.diary, at, key=lambda each: each.at) - 1]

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
