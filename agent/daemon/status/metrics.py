"""Prometheus metrics, as a file for node_exporter's text file collector."""

from collections.abc import Iterator
from pathlib import Path

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily

from agent.core.record import Outcome, Record, Result
from agent.core.status import State, Status
from agent.host.files import Writer, write_atomically
from agent.host.paths import Paths

_COLLECTORS = ("/var/lib/prometheus/node-exporter", "/var/lib/node_exporter/textfile_collector")
_COVERED = (State.PROTECTED, State.DRAINING, State.DRAINED)


class Metrics:
    def __init__(self, paths: Paths, writer: Writer) -> None:
        self._paths, self._writer = paths, writer
        self._written: tuple[Path, bytes] | None = None

    def publish(self, configured: str | None, status: Status, last: Record | None) -> None:
        """Writes only when something has changed."""
        folder = next(filter(Path.is_dir, map(self._paths, _COLLECTORS)), self._paths.run)
        file = Path(configured) if configured else folder / "nodegrace.prom"
        data = generate_latest(_Snapshot(status, last))
        if (file, data) != self._written or file in self._writer.failed:
            self._written = file, data
            self._writer.submit(file, lambda: write_atomically(file, data))


class _Snapshot:
    def __init__(self, status: Status, last: Record | None) -> None:
        self._status, self._last = status, last

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status, last = self._status, self._last
        yield _gauge("cgroup_version", "The host's cgroup version.", status.cgroup_version)
        yield _gauge("lock_held", "Whether the inhibitor lock is held.", status.lock_held)
        yield _gauge("protected", "Whether a shutdown is drained.", status.state in _COVERED)
        yield _gauge("available_seconds", "The time that a drain gets.", status.available_seconds)
        yield _gauge("wanted_seconds", "The time that the settings ask.", status.wanted_seconds)
        yield _gauge(
            "settings_valid", "Whether the settings file is good.", status.settings == "ok"
        )
        yield _gauge("reboot_required", "Whether an update awaits one.", status.reboot_required)
        if status.waiting_since:
            about = "When the planned request in hand began."
            yield _gauge("waiting_start_time_seconds", about, status.waiting_since)
        if status.oldest_slot_since:
            about = "When the oldest of the cluster's reboot slots was taken."
            yield _gauge("slot_start_time_seconds", about, status.oldest_slot_since)
        if not last:
            return
        started = last.state.started
        yield _gauge("last_drain_start_time_seconds", "When the last drain began.", started)
        if last.state.result is not Result.RUNNING:
            yield _gauge("last_drain_end_time_seconds", "When it ended.", started + last.seconds)
            name, about = "nodegrace_last_drain_pods", "Its pods, by outcome."
            pods = GaugeMetricFamily(name, about, labels=["outcome"])
            for outcome in Outcome:
                pods.add_metric([outcome.value], last.outcomes()[outcome])
            yield pods


def _gauge(name: str, about: str, value: float) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"nodegrace_{name}", about, value=value)
