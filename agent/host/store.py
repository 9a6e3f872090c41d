"""What the agent keeps across boots: the pod list, the node's layout and the last reports."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cattrs

from agent.core.errors import HostError, NeedsRootError
from agent.core.layout import Layout
from agent.core.pods import Pod, PodStatus
from agent.core.record import Record
from agent.host.files import Writer, write_atomically

FORMAT = 1
REPORTS_KEPT = 20
UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, cattrs.BaseValidationError)

T = TypeVar("T")


class Store:
    """A `load_` gives None for a missing file, and raises for an unusable one."""

    def __init__(self, folder: Path, writer: Writer) -> None:
        self._pods = folder / "pods.json"
        self._layout = folder / "kubelet.json"
        self._reports = folder / "reports"
        self._writer = writer
        self._on_disk: dict[Path, object] = {}

    def load_pods(self) -> list[Pod] | None:
        return self._load(self._pods, "pods", list[Pod])

    def save_pods(self, pods: Iterable[Pod], labels: frozenset[str]) -> None:
        """Keeps only what the plan uses, so that other changes cost no write."""
        trimmed = [
            replace(
                pod, status=PodStatus(), labels={k: pod.labels[k] for k in labels & {*pod.labels}}
            )
            for pod in sorted(pods, key=lambda pod: pod.uid)
            if not pod.status.finished
        ]
        self._save(self._pods, "pods", trimmed, 0o600)

    def load_layout(self) -> Layout | None:
        return self._load(self._layout, "layout", Layout)

    def save_layout(self, layout: Layout) -> None:
        self._save(self._layout, "layout", layout, 0o644)

    def report_numbers(self) -> list[int]:
        """Newest first."""
        names = (file.stem for file in self._reports.glob("*.json"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def load_report(self, number: int) -> Record | None:
        return _read(self._report(number), "drain", Record)

    def save_report(self, record: Record) -> None:
        file, data = self._report(record.head.number), _encode("drain", record)

        def write() -> None:
            write_atomically(file, data)
            for number in self.report_numbers()[REPORTS_KEPT:]:
                self._report(number).unlink(missing_ok=True)

        self._writer.submit(file, write)

    def _report(self, number: int) -> Path:
        return self._reports / f"{number:06}.json"

    def _load(self, file: Path, key: str, kind: type[T]) -> T | None:
        self._on_disk[file] = value = _read(file, key, kind)
        return value

    def _save(self, file: Path, key: str, value: object, mode: int) -> None:
        if self._on_disk.get(file) != value or file in self._writer.failed:
            self._on_disk[file] = value
            self._writer.submit(file, lambda: write_atomically(file, _encode(key, value), mode))


def _encode(key: str, value: object) -> bytes:
    return json.dumps({"version": FORMAT, key: value}, default=vars).encode()


def _read(file: Path, key: str, kind: type[T]) -> T | None:
    try:
        document: Any = json.loads(file.read_bytes())
        if document["version"] != FORMAT:
            raise HostError(f"{file} is in a format that this release does not know")
        return cattrs.structure(document[key], kind)
    except FileNotFoundError:
        return None
    except PermissionError as error:
        raise NeedsRootError(f"cannot read {file}", "Run this as root.") from error
    except OSError as error:
        raise HostError(f"cannot read {file}: {error.strerror}") from error
    except UNREADABLE as error:
        raise HostError(f"{file} is corrupt") from error
