"""How the node is before a turn, which is what it will be held to afterwards."""

from agent.core.baseline import Baseline, as_if_ready, unready_by_controller
from agent.daemon.parts import Parts
from agent.daemon.planned.recovering import WATCHED_FOR
from agent.daemon.planned.recovery import network_pods
from agent.daemon.requests.coordinator import DrainCoordinator
from agent.system.waiting import now


class Baselines:
    def __init__(self, parts: Parts, coordinator: DrainCoordinator) -> None:
        self._parts, self._host, self._coordinator = parts, parts.host, coordinator
        self._before_the_boot, self._starting_until = Baseline(), 0.0

    def note_any_boot(self) -> None:
        """Call this at the start, while the last boot's drain is still in hand."""
        if (drain := self._coordinator.record) and drain.state.boot_id != self._host.boot_id:
            self._before_the_boot = drain.state.baseline or Baseline()
            self._starting_until = now() + WATCHED_FOR

    def current(self) -> Baseline:
        """Pods that a full drain has stopped, or that are starting after a boot, count as ready."""
        watch, request = self._parts.inventory.watch, self._coordinator.active
        unready = unready_by_controller(watch.pods.values())
        if self._host.paths.uptime() < WATCHED_FOR:  # after a crash, no drain says so
            unready |= as_if_ready(network_pods(watch.pods.values(), self._parts.keeper.current))
        if now() < self._starting_until:
            unready |= self._before_the_boot.unready
        if request and request.baseline:
            unready |= request.baseline.unready
        return Baseline(unready, boot_id=self._host.boot_id, is_known=watch.live)
