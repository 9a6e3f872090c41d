"""The pods and time limits that both contenders are given."""

from dataclasses import dataclass

from tests.rig.apps import MIXED, NODE_CRITICAL, App
from tests.rig.storage import Plugin


@dataclass(frozen=True)
class Load:
    apps: tuple
    total: int
    critical: int
    saved: bool = False  # each run starts from one saved node, and does not wait for its return
    made_from: str | None = None  # the load whose saved node is changed to make this one's

    @property
    def settings(self):
        return {
            "shutdownGracePeriod": f"{self.total}s",
            "shutdownGracePeriodCriticalPods": f"{self.critical}s",
        }

    @property
    def pods(self):
        return sum(app.replicas for app in self.apps)

    @property
    def claims(self):
        return [app.claim for app in self.apps if app.claim]

    @property
    def patience(self):
        """How long an emulated node may take to start them all."""
        return 240 + 15 * self.pods


def _crowd(pods, *others, made_from=None):
    daemons = [
        App(f"daemon{number}", "DaemonSet", priority_class=NODE_CRITICAL, pod_network=True)
        for number in range(3)
    ]
    web = App("web", replicas=pods - len(daemons) - len(others), pod_network=True)
    return Load((*others, web, *daemons), total=300, critical=60, saved=True, made_from=made_from)


_NEED_THE_KUBELET = (
    Plugin(priority_class=NODE_CRITICAL),
    *(App(f"db{n}", "StatefulSet", pod_network=True, claim=f"disk{n}") for n in range(5)),
    *(App(f"job{n}", "Job", pod_network=True, finishes=False) for n in range(5)),
)
LOADS = {
    "mixed": Load(MIXED, total=120, critical=30),
    "30": _crowd(30),
    "110": _crowd(110, made_from="30"),
    "110-stateful": _crowd(110, *_NEED_THE_KUBELET, made_from="110"),
}
