"""What the agent stores: under /var/lib across boots, and under /run for the drain in hand."""

import contextlib
import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import cattrs

from agent.core.errors import HostError, NeedsRootError
from agent.core.layout import Layout
from agent.core.pods import Pod, PodStatus
from agent.core.record import DrainState, PodEntry, Record, StepEntry
from agent.core.settings import Settings
from agent.host.files import Writer, write_atomically
from agent.system.warn_once import WarnOnce

FORMAT = 1
REPORTS_KEPT = 20
UNREADABLE = (ValueError, LookupError, TypeError, RecursionError, cattrs.BaseValidationError)

T = TypeVar("T")


class Store:
    """A `load_` gives None for a missing file, and raises for an unusable one."""

    def __init__(self, folder: Path, writer: Writer) -> None:
        self._pods = folder / "pods.json"
        self._layout = folder / "kubelet.json"
        self._settings = folder / "settings.json"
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
        has_password = "@" in layout.https_proxy
        self._save(self._layout, "layout", layout, 0o600 if has_password else 0o644)

    def load_settings(self) -> Settings | None:
        """The last good settings that the agent read."""
        return self._load(self._settings, "settings", Settings)

    def save_settings(self, settings: Settings) -> None:
        self._save(self._settings, "settings", settings, 0o644)

    def load_last_report(self) -> Record | None:
        """None also if it cannot be read."""
        with contextlib.suppress(HostError):
            return self.load_report(max(self.report_numbers(), default=0))
        return None

    def report_numbers(self) -> list[int]:
        """Newest first."""
        names = (file.stem for file in self._reports.glob("*.json"))
        return sorted((int(name) for name in names if name.isdecimal()), reverse=True)

    def load_report(self, number: int) -> Record | None:
        return _read(self._report(number), "drain", Record)

    def save_report(self, record: Record) -> None:
        file, data = self._report(record.state.number), _encode("drain", record)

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
    return _as_json({key: value}).encode()


def _as_json(fields: dict[str, object]) -> str:
    def plain(value: object) -> object:
        return sorted(value) if isinstance(value, frozenset) else vars(value)

    return json.dumps({"version": FORMAT, **fields}, default=plain)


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


class Progress:
    """The running drain's record, as a log of changes that a restarted agent plays back.

    It is under /run, where a write is quick and ends with the boot.
    """

    def __init__(self, folder: Path, store: Store) -> None:
        self._file = folder / "drain.jsonl"
        self._store = store
        self._warning = WarnOnce()

    def exists(self) -> bool:
        return self._file.exists()

    def load(self, boot_id: str) -> Record | None:
        """None if there is no drain, or if its log cannot be used."""
        try:
            lines = self._file.read_bytes().splitlines()
        except OSError:
            return None
        record = None
        for line in lines:
            with contextlib.suppress(*UNREADABLE):  # such as a last line that the crash cut short
                change = json.loads(line)
                record = _apply(change, record) if change["version"] == FORMAT else None
        return record if record and record.state.boot_id == boot_id else None

    def begin(self, record: Record) -> None:
        self.checkpoint(record)
        self._append({"number": record.state.number, "settings": record.settings})
        for entry in record.pods.values():
            self.note_pod(entry, record.state.number)

    def note(self, record: Record) -> None:
        self._append({"head": record.state, "steps": record.steps})

    def note_pod(self, entry: PodEntry, number: int | None = None) -> None:
        """`number` is that of the pod's drain, if it may not be the newest."""
        self._append({"number": number, "pod": entry})

    def checkpoint(self, record: Record) -> None:
        """Save the report too, so that there is one if the power fails."""
        self.note(record)
        self._store.save_report(record)

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._file.unlink()

    def _append(self, change: dict[str, object]) -> None:
        try:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            with self._file.open("a") as stream:
                stream.write("\n" + _as_json(change))
        except OSError as error:
            self._warning.report(
                f"Cannot write {self._file}: {error.strerror}. A crash would repeat this drain"
            )


def _apply(change: Any, record: Record | None) -> Record | None:
    # A drain that has been taken over from can write a last line after its successor's first.
    if "head" in change:
        state = cattrs.structure(change["head"], DrainState)
        steps = cattrs.structure(change["steps"], list[StepEntry])
        if not record or state.number > record.state.number:
            return Record(state, steps)
        if state.number == record.state.number:
            return replace(record, head=state, steps=steps)
    elif record and change.get("number") in (None, record.state.number):
        if "settings" in change:
            record.settings = cattrs.structure(change["settings"], Settings)
        else:
            entry = cattrs.structure(change["pod"], PodEntry)
            record.pods[entry.uid] = entry
    return record
