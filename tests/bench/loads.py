"""The pods and time limits that both contenders are given."""

from dataclasses import dataclass

from tests.rig.apps import MIXED, NODE_CRITICAL, App


@dataclass(frozen=True)
class Load:
    apps: tuple
    total: int
    critical: int
    runs: int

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
    def patience(self):
        """How long an emulated node may take to start them all."""
        return 240 + 15 * self.pods


def _crowd(pods, runs):
    daemons = [
        App(f"daemon{number}", "DaemonSet", priority_class=NODE_CRITICAL, pod_network=True)
        for number in range(3)
    ]
    web = App("web", replicas=pods - len(daemons), pod_network=True)
    return Load((web, *daemons), total=300, critical=60, runs=runs)


LOADS = {
    "mixed": Load(MIXED, total=120, critical=30, runs=3),
    "30": _crowd(30, runs=3),
    "110": _crowd(110, runs=1),
}
