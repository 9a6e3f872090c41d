"""The progress of the drain in hand, for a restarted agent to go on from.

It is a log of changes under /run. Only the same boot needs it, an append is cheap enough to
make at every signal, and memory does not fill up or hang along with the disk.
"""

import contextlib
import json
from pathlib import Path

import cattrs

from agent.core.record import Head, PodEntry, Record, StepEntry
from agent.host.store import FORMAT, UNREADABLE, Store
from agent.host.trouble import Trouble


class Progress:
    def __init__(self, folder: Path, store: Store) -> None:
        self._file = folder / "drain.jsonl"
        self._store = store
        self._trouble = Trouble()

    def load(self, boot_id: str) -> Record | None:
        try:
            lines = self._file.read_bytes().splitlines()
        except OSError:
            return None
        record = None
        for line in lines:
            with contextlib.suppress(*UNREADABLE):  # such as a last line that the crash cut short
                change = json.loads(line)
                if change["version"] != FORMAT:
                    continue
                if "head" in change:
                    head = cattrs.structure(change["head"], Head)
                    steps = cattrs.structure(change["steps"], list[StepEntry])
                    same = record and record.head.number == head.number
                    record = Record(head, steps, record.pods if record and same else {})
                elif record:
                    record.pods[change["pod"]["uid"]] = cattrs.structure(change["pod"], PodEntry)
        return record if record and record.head.boot_id == boot_id else None

    def note(self, record: Record) -> None:
        self._append({"head": record.head, "steps": record.steps})

    def note_pod(self, entry: PodEntry) -> None:
        self._append({"pod": entry})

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
                stream.write("\n" + json.dumps({"version": FORMAT, **change}, default=vars))
        except OSError as error:
            self._trouble.report(
                f"Cannot write {self._file}: {error.strerror}. A crash would repeat this drain"
            )
