"""One story: the pods, the settings, what asks for a drain, and what goes wrong."""

import math
from dataclasses import dataclass, field, replace

from agent.core.pods import Pod, PodStatus
from agent.core.settings import Settings
from agent.drain.pods.crowd import CROWD

NEVER = math.inf
TRIGGER_AT = 1000.0
CAN_WAIT = ("reboot", "poweroff", "keep-budgets", "notice")  # planned.py plays these triggers
BAD_FILE = "a bad settings file"

API_FAULTS = ("api-refuses", "api-silent", "api-no-route")
API_HICCUPS = ("api-throttles", "api-errs")  # 429 or 500, each with Retry-After
RUNTIME_FAULTS = ("runtime-down", "runtime-hangs")
KUBELET_FAULTS = ("kubelet-down", "kubelet-deaf")
FAULTS = (*API_FAULTS, *API_HICCUPS, "api-slow", *RUNTIME_FAULTS, *KUBELET_FAULTS)
FAULTS += ("bus-lost", "disk", "crash", "agent-frozen")


@dataclass(frozen=True)
class Behaviour:
    """How one container takes being stopped."""

    name: str
    exits_after: float = 1
    hook: float = 0
    unkillable: bool = False


@dataclass(frozen=True)
class Tenant:
    pod: Pod
    containers: tuple = (Behaviour("main"),)
    budget_until: float = 0  # a disruption budget forbids its eviction until then
    budget: str | None = None  # its name, if other pods share it
    webhook_until: float = 0  # an admission webhook denies its eviction until then
    undeletable: bool = False  # and its deletion too
    migrates_in: float = 5  # for a KubeVirt launcher, from the first eviction
    unmount_takes: float = 0.5
    unmount_raises: bool = False  # the agent's own attempt fails with an OSError
    arrives_at: float = 0
    calls_hang: bool = False  # the runtime never answers about it
    ends_at: float = NEVER  # when its work is done, if it is a Job's or is held
    service: str | None = None
    placed_in: float = 1  # from its deletion until its replacement has an address
    ready_in: float = 5  # from then on
    needs_twin: bool = False  # its budget allows its eviction only once a replacement is ready
    quota: bool = False  # its ReplicaSet can make no pod while this one is there
    unmovable: bool = False  # a webhook gets the mover's patch refused

    @property
    def budget_name(self):
        return self.budget or self.pod.name

    @property
    def component(self):
        return self.pod.labels.get("component")


@dataclass(frozen=True)
class Earlier:
    """A drain by hand that comes before the trigger."""

    whole: bool
    before: float
    limit: float | None = None
    resumed: bool = False  # root undoes it 3 ms before the trigger
    reload_to: Settings | None = None  # half-way between the two
    flags: tuple = ()  # keep-budgets or stay-cordoned


@dataclass(frozen=True)
class Scenario:
    tenants: tuple
    settings: Settings = field(default_factory=Settings)
    trigger: str | None = "logind"  # or systemd, evict, all, or one of CAN_WAIT
    limit: float | None = None  # logind's, or the caller's
    earlier: Earlier | None = None
    cancelled_at: float = NEVER
    soft_reboot: bool = False  # the boot ID and /run stay
    faults: dict = field(default_factory=dict)  # when each begins
    lasts: dict = field(default_factory=dict)  # for those that end by themselves
    crashes: tuple = ()  # each after so many things have happened on the node
    log_after_crash: str | None = None  # what replaces drain.jsonl: "empty" or "newer"
    bad_file_at: float = NEVER  # the settings file is spoilt, and root reloads
    uncordoned_at: float = NEVER  # by an administrator
    forged_mirror_of: str | None = None  # a tenant's pod claims this static pod's UID
    latency: float = 0.02
    processes_visible: bool = True  # False, as under Kata: only the runtime can reach them
    saved_list: bool = True
    cordoned: bool = False
    excluded: bool = False
    hook_takes: float = 0
    other_node: bool = False  # a Service of kube-system has a pod there
    served_elsewhere: tuple = ()  # the Services that have a ready pod there already
    has_endpoints: bool = True  # False: the deprecated API is no longer served
    one_unit: bool = False  # as on k3s, the way to the API server is inside the kubelet's process
    watchdog: float = NEVER  # the WatchdogSec of the kubelet's unit
    may_move: bool = False  # the cluster has the grant of `setup --allow-moves`
    standby: bool = False  # the kubelet's own graceful shutdown is on
    agent_job: tuple[str, float] | None = None  # systemd is to "restart" or "stop" the agent then
    flags: tuple = ()  # of the trigger's command
    # For a trigger that can wait: what else happens and when, and until when the slot is another's.
    second: tuple[str, float] | None = None
    slot_taken_until: float = 0
    deadline: float = 3600
    notice_gives: float = 45  # seconds of warning
    listed_for: float = 30  # the cloud lists the event for this long after its time
    crowd: int = CROWD  # lowered, so that a few pods can stand for many

    @property
    def whole(self):
        return self.trigger in ("logind", "systemd", "all")

    @property
    def shutdown(self):
        return self.trigger in ("logind", "systemd")

    @property
    def logind_limit(self):
        return self.limit if self.trigger in ("logind", *CAN_WAIT) else None

    @property
    def available(self):
        return min(self.limit or NEVER, self.settings.wanted)

    @property
    def begins_at(self):
        return TRIGGER_AT - (self.earlier.before if self.earlier else 0)

    @property
    def forged_pods(self):
        victims = (each.pod for each in self.tenants if each.pod.name == self.forged_mirror_of)
        names = {"namespace": "default", "name": "forged", "uid": "forged"}
        return [replace(victim, **names, labels={}) for victim in victims]

    def has(self, *faults):
        return not self.faults.keys().isdisjoint(faults)


def tenant(name, *containers, controller="ReplicaSet", **fields):
    """`fields` belong to the Tenant or to its Pod."""
    own = {key: fields.pop(key) for key in list(fields) if key in Tenant.__dataclass_fields__}
    containers = containers or Tenant.containers
    ids = {f"{name}/{each.name}": each.name for each in containers}
    if own.get("service"):
        fields["labels"] = {"app": own["service"]}
    status = PodStatus(ready=True, container_ids=ids)
    pod = Pod("default", name, name, controller=controller, status=status, **fields)
    pod = replace(pod, namespace="kube-system") if pod.critical else pod
    return Tenant(pod, containers, **own)


def deployed(original, family=None, number=0, **fields):
    """The same tenant, as a Deployment makes and names it."""
    maker = f"{family or original.pod.name}-h"
    name = f"{maker}-{number:05}"
    ids = {f"{name}/{each.name}": each.name for each in original.containers}
    own = {"name": name, "uid": name, "template_hash": "h", "controller_name": maker}
    pod = replace(original.pod, **own, status=replace(original.pod.status, container_ids=ids))
    return replace(original, pod=pod, **fields)
