"""One random story: the pods, the settings, what triggers a drain, and what goes wrong."""

import math
import random
from dataclasses import dataclass, field, replace

from agent.core.pods import CRITICAL_PRIORITY, Pod, PodStatus
from agent.core.settings import BY_PRIORITY, Band, Settings, two_bands
from agent.drain.crowd import CROWD

NEVER = math.inf
TRIGGER_AT = 1000.0

API_FAULTS = ("api-refuses", "api-silent", "api-no-route")
FAULTS = (*API_FAULTS, "api-slow", "runtime-down", "runtime-hangs", "kubelet-down", "kubelet-deaf")
FAULTS += ("disk", "crash")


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
    unmount_takes: float = 0.5
    arrives_at: float = 0
    calls_hang: bool = False  # the runtime never answers about it


@dataclass(frozen=True)
class Scenario:
    tenants: tuple
    settings: Settings = field(default_factory=Settings)
    trigger: str | None = "logind"  # or systemd, evict or all
    limit: float | None = None  # logind's, or the caller's
    cancelled_at: float = NEVER
    faults: dict = field(default_factory=dict)  # when each begins
    crashes: tuple = ()  # each after so many things have happened on the node
    latency: float = 0.02
    processes_visible: bool = True  # False, as under Kata: only the runtime can reach them
    saved_list: bool = True
    cordoned: bool = False
    excluded: bool = False
    hook_takes: float = 0
    crowd: int = CROWD  # lowered, so that a few pods can stand for many

    @property
    def whole(self):
        return self.trigger in ("logind", "systemd", "all")

    @property
    def available(self):
        return min(self.limit or NEVER, self.settings.wanted)


def tenant(name, *containers, controller="ReplicaSet", **fields):
    """`fields` belong to the Tenant or to its Pod."""
    own = {key: fields.pop(key) for key in list(fields) if key in Tenant.__dataclass_fields__}
    pod = Pod("default", name, name, controller=controller, status=PodStatus(ready=True), **fields)
    pod = replace(pod, namespace="kube-system") if pod.critical else pod
    return Tenant(pod, containers or Tenant.containers, **own)


def _behaviour(dice, name):
    return Behaviour(
        name,
        exits_after=dice.choice([0, 0.3, 1, 1, 4, 12, NEVER]),
        hook=dice.choice([0, 0, 0, 0, 1, 6, NEVER]),
        unkillable=dice.random() < 0.01,
    )


def _tenant(dice, number):
    name = f"pod{number}"
    kind = dice.choice(["ReplicaSet"] * 3 + ["StatefulSet", "Job", "DaemonSet", "Node", None])
    sidecars = tuple(f"sidecar{n}" for n in range(dice.choice([0, 0, 0, 1, 2])))
    fields = {
        "priority": dice.choice([0, 0, 0, -10, 1000, 10**9, CRITICAL_PRIORITY]),
        "grace": dice.choice([1, 5, 30, 30, 600]),
        "sidecars": sidecars,
        "pinned": dice.random() < 0.05,
        "own_stop_signal": dice.random() < 0.05,
        "calls_hang": dice.random() < 0.02,
    }
    if kind == "Node":
        component = dice.choice(["etcd", "kube-apiserver", "kube-scheduler", "other"])
        fields |= {"static_uid": f"static{number}", "labels": {"component": component}}
    elif kind == "DaemonSet":
        claim = dice.choice([None, "storage", "network"])
        fields |= {"role_claim": claim, "host_access": True}
    else:
        fields["persistent"] = dice.random() < 0.25
        fields["unmount_takes"] = dice.choice([0.2, 0.2, 8, NEVER])
        fields["budget_until"] = dice.choice([0] * 8 + [TRIGGER_AT + 3, NEVER])
        fields["arrives_at"] = TRIGGER_AT + dice.uniform(0, 4) if dice.random() < 0.04 else 0
    containers = [_behaviour(dice, each) for each in ("main", *sidecars)]
    return tenant(name, *containers, controller=kind, **fields)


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
    )


def make_scenario(seed):
    dice = random.Random(seed)

    def moment():
        return TRIGGER_AT + dice.choice([-5, dice.uniform(0, 0.3), dice.uniform(0, 15)])

    settings = _settings(dice)
    trigger = dice.choice(["logind"] * 12 + ["systemd", "systemd", "all", "evict", None])
    trigger = "all" if trigger == "evict" and not settings.evict else trigger
    faults = {fault: moment() for fault in dice.sample(FAULTS, dice.choice([0, 1, 1, 1, 2, 3]))}
    crashes = ()
    if faults.pop("crash", None) or dice.random() < 0.15:
        faults.pop("disk", None)  # with both, the drain would rightly begin again
        crashes = tuple(dice.randint(1, 25) for _ in range(dice.choice([1, 1, 2])))
    cancelled = trigger in ("logind", "all", "evict") and dice.random() < 0.15
    return Scenario(
        tenants=tuple(_tenant(dice, number) for number in range(dice.randint(0, 9))),
        settings=settings,
        trigger=trigger,
        limit=dice.choice([None] * 5 + [30, 5]) if trigger != "systemd" else None,
        cancelled_at=TRIGGER_AT + dice.uniform(0, 4) if cancelled else NEVER,
        faults=faults,
        crashes=crashes,
        latency=dice.choice([0.001, 0.02, 0.2]),
        processes_visible=dice.random() < 0.85,
        saved_list=dice.random() < 0.8,
        cordoned=dice.random() < 0.15,
        excluded=dice.random() < 0.1,
        hook_takes=dice.choice([0, 0, 0, 2, NEVER]),
        crowd=dice.choice([0, CROWD]),
    )
