"""One random story: the pods, the settings, what asks for a drain, and what goes wrong."""

import math
import random
from dataclasses import dataclass, field, replace

from agent.core.pods import CRITICAL_PRIORITY, Pod, PodStatus
from agent.core.settings import BY_PRIORITY, Band, Settings, two_bands
from agent.drain.pods.crowd import CROWD

NEVER = math.inf
TRIGGER_AT = 1000.0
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


@dataclass(frozen=True)
class Scenario:
    tenants: tuple
    settings: Settings = field(default_factory=Settings)
    trigger: str | None = "logind"  # or systemd, evict, all or reboot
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
    # For a planned reboot alone: what else happens and when, and until when the slot is another's.
    second: tuple[str, float] | None = None
    slot_taken_until: float = 0
    deadline: float = 3600
    flags: tuple = ()
    crowd: int = CROWD  # lowered, so that a few pods can stand for many

    @property
    def whole(self):
        return self.trigger in ("logind", "systemd", "all")

    @property
    def shutdown(self):
        return self.trigger in ("logind", "systemd")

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


def _behaviour(dice, name):
    return Behaviour(
        name,
        exits_after=dice.choice([0, 0.3, 1, 1, 4, 12, NEVER]),
        hook=dice.choice([0, 0, 0, 0, 1, 6, NEVER]),
        unkillable=dice.random() < 0.01,
    )


def _tenant(dice, number):
    kinds = ["StatefulSet", "Job", "DaemonSet", "Node", None, *["ReplicaSet"] * 3]
    kind = dice.choice([*kinds * 3, "Workflow", "Pod", "VirtualMachineInstance"])
    sidecars = tuple(f"sidecar{n}" for n in range(dice.choice([0, 0, 0, 1, 2])))
    fields = {
        "priority": dice.choice([0, 0, 0, -10, 1000, 10**9, CRITICAL_PRIORITY]),
        "grace": dice.choice([1, 5, 30, 30, 600]),
        "sidecars": sidecars,
        "pinned": dice.random() < 0.05,
        "own_stop_signal": dice.random() < 0.05,
        "calls_hang": dice.random() < 0.02,
        "restarts": kind not in ("Job", "VirtualMachineInstance") and dice.random() < 0.7,
    }
    if kind == "Node":
        component = dice.choice(["etcd", "kube-apiserver", "kube-scheduler", "other"])
        fields |= {"static_uid": f"static{number}", "labels": {"component": component}}
    elif kind == "DaemonSet":
        claim = dice.choice([None, "storage", "network"])
        fields |= {"role_claim": claim, "host_access": True}
    else:
        fields |= {
            "persistent": dice.random() < 0.25,
            "unmount_takes": dice.choice([0.2, 0.2, 8, NEVER]),
            "unmount_raises": dice.random() < 0.1,
            "budget_until": dice.choice([0] * 10 + [TRIGGER_AT + 3, NEVER]),
            "webhook_until": dice.choice([0] * 24 + [TRIGGER_AT + 3, NEVER]),
            "undeletable": dice.random() < 0.5,
            "service": dice.choice([None, None, "shared", f"service{number}"]),
            "placed_in": dice.choice([0.5, 0.5, 0.5, 6, NEVER]),
            "ready_in": dice.choice([0.5, 4, 4, NEVER]),
            "migrates_in": dice.choice([3, NEVER]),
            "arrives_at": TRIGGER_AT + dice.uniform(0, 4) ** 2 / 4 if dice.random() < 0.06 else 0,
        }
    containers = [_behaviour(dice, each) for each in ("main", *sidecars)]
    return tenant(f"pod{number}", *containers, controller=kind, **fields)


def _settings(dice):
    total = dice.choice([10, 20, 30, 45, 120])
    bands = two_bands(total, dice.choice([None, total / 2, 0]))
    if dice.random() < 0.2:
        priorities = dice.sample([0, 1000, 10**9, CRITICAL_PRIORITY], dice.randint(1, 4))
        bands = tuple(Band(p, dice.choice([2, 10, 25]), BY_PRIORITY) for p in sorted(priorities))
    return Settings(
        bands=bands,
        evict=dice.random() < 0.9,
        exclude_from_load_balancers=dice.random() < 0.3,
        settle_time=dice.choice([0, 0, 0, 5]),
        replacement_wait=dice.choice([0, 5, 30, 30]),
    )


def _earlier(dice, settings):
    whole = dice.random() < 0.6 or not settings.evict
    resumed = dice.random() < 0.25
    shorter = replace(settings, bands=two_bands(dice.choice([0, 4])))
    return Earlier(
        whole,
        before=dice.choice([0.003, 0.5, 3, 10, 60]),
        limit=dice.choice([None, None, 2, 30]),
        resumed=resumed,
        reload_to=shorter if whole and not resumed and dice.random() < 0.3 else None,
    )


def make_scenario(seed):
    dice = random.Random(seed)

    def moment():
        return TRIGGER_AT + dice.choice([-5, dice.uniform(0, 0.3), dice.uniform(0, 15)])

    def sometimes(chance, value, otherwise=None):
        return value if dice.random() < chance else otherwise

    settings = _settings(dice)
    trigger = dice.choice(["logind"] * 10 + ["systemd", "systemd", "all", "all", "evict", None])
    trigger = "all" if trigger == "evict" and not settings.evict else trigger
    faults = {fault: moment() for fault in dice.sample(FAULTS, dice.choice([0, 0, 1, 1, 2, 3]))}
    for fault in faults.keys() & {"bus-lost", "agent-frozen"}:
        faults[fault] = max(faults[fault], TRIGGER_AT + 0.01)  # once the request has been heard
    lasts = {fault: dice.choice([0.1, 1, 6, NEVER, NEVER]) for fault in API_FAULTS}
    lasts |= {fault: dice.choice([0.05, 1]) for fault in API_HICCUPS}
    lasts["agent-frozen"] = dice.choice([3, 200])
    crashes = ()
    if faults.pop("crash", None) or dice.random() < 0.15:
        faults.pop("disk", None)  # with both, the drain would rightly begin again
        crashes = tuple(dice.randint(1, 25) for _ in range(dice.choice([1, 1, 2])))
    tenants = tuple(_tenant(dice, number) for number in range(dice.randint(0, 9)))
    statics = [each.pod.name for each in tenants if each.pod.static]
    return Scenario(
        tenants=tenants,
        settings=settings,
        trigger=trigger,
        limit=dice.choice([None] * 5 + [30, 5, 2]) if trigger != "systemd" else None,
        earlier=sometimes(0.15, _earlier(dice, settings)) if trigger else None,
        cancelled_at=sometimes(0.12, TRIGGER_AT + dice.uniform(0.02, 4), NEVER),
        soft_reboot=dice.random() < 0.15,
        faults=faults,
        lasts={fault: time for fault, time in lasts.items() if fault in faults},
        crashes=crashes,
        log_after_crash=sometimes(0.1, dice.choice(["empty", "newer"])) if crashes else None,
        bad_file_at=sometimes(0.08, max(moment(), TRIGGER_AT - 0.5), NEVER),
        uncordoned_at=sometimes(0.04, TRIGGER_AT + dice.uniform(0.5, 3), NEVER),
        forged_mirror_of=sometimes(0.15, dice.choice(statics)) if statics else None,
        latency=dice.choice([0.001, 0.02, 0.2]),
        processes_visible=dice.random() < 0.85,
        saved_list=dice.random() < 0.8,
        cordoned=dice.random() < 0.15,
        excluded=dice.random() < 0.1,
        hook_takes=dice.choice([0, 0, 0, 2, NEVER]),
        crowd=dice.choice([0, CROWD]),
        other_node=dice.random() < 0.5,
        served_elsewhere=sometimes(0.3, ("shared",), ()),
        has_endpoints=dice.random() < 0.95,
    )
