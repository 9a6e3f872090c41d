"""What happened in one boot, by the containers' own records and by the journal.

All times are seconds since that boot began, on the guest's clock.
"""

import json
from dataclasses import dataclass

RECORDS_FOLDER = "/var/lib/records"

WARNING = 4

# systemd's fixed message IDs.
SHUTDOWN_ANNOUNCED = "9e7066279dc8403da79ce4b1a69064b2"
SHUTDOWN_PROCEEDS = "98268866d1d54a499c4e98921d93bc40"


@dataclass(frozen=True)
class Record:
    at: float
    app: str
    pod: str
    container: str
    event: str

    def __str__(self):
        return f"{self.at:8.2f}  {self.pod}/{self.container}  {self.event}"


class Records(list):
    @classmethod
    def read(cls, shell, boot):
        text = shell.run(f"grep -as ^{boot} {RECORDS_FOLDER}/log || true")
        rows = (line.split() for line in text.splitlines())
        # A power cut can tear the last line.
        return cls(Record(float(row[1]), *row[2:]) for row in rows if len(row) == 6)

    def of(self, *apps, container=None):
        return Records(r for r in self if r.app in apps and container in (None, r.container))

    def since(self, moment):
        return Records(record for record in self if record.at >= moment)

    def times(self, event):
        return sorted(record.at for record in self if record.event == event)

    def first(self, event):
        times = self.times(event)
        if not times:
            raise LookupError(f"no {event} among:\n{self}")
        return times[0]

    def last_sign_of_life(self):
        return max(record.at for record in self)

    def by_container(self):
        groups = {}
        for record in self:
            groups.setdefault(f"{record.pod}/{record.container}", Records()).append(record)
        return groups

    def __str__(self):
        last = {group[-1] for group in self.by_container().values()}
        return "\n".join(str(r) for r in self if r.event != "pulse" or r in last)


def when(entry):
    return int(entry["__MONOTONIC_TIMESTAMP"]) / 1e6


class Journal(list):
    """The entries of the agent, of logind and of systemd itself."""

    SOURCES = ("nodegrace", "systemd-logind", "systemd", "systemd-shutdown")
    FIELDS = "MESSAGE,MESSAGE_ID,PRIORITY,SYSLOG_IDENTIFIER,EVENT,POD,UNIT,_PID"

    @classmethod
    def read(cls, shell, boot, since):
        sources = " ".join(f"--identifier={name}" for name in cls.SOURCES)
        query = f"--boot={boot.replace('-', '')} {sources} --output-fields={cls.FIELDS}"
        text = shell.run(f"journalctl --all --quiet --output=json {query}", timeout=300)
        return cls(entry for entry in map(json.loads, text.splitlines()) if when(entry) >= since)

    def where(self, **fields):
        return Journal(entry for entry in self if fields.items() <= entry.items())

    def agent(self):
        return self.where(SYSLOG_IDENTIFIER="nodegrace")

    def events(self, kind):
        return self.agent().where(EVENT=kind)

    def saying(self, words):
        return Journal(entry for entry in self if words in str(entry["MESSAGE"]))

    def story(self):
        """Without systemd's chatter about other units."""
        return Journal(
            entry
            for entry in self
            if entry["SYSLOG_IDENTIFIER"] != "systemd"
            or entry.get("UNIT", "").startswith(("nodegrace", "kubelet", "k3s", "containerd"))
            or int(entry["PRIORITY"]) <= WARNING
        )

    def announced_at(self):
        """When logind last told the lock holders that the host is going down."""
        return when(self.where(MESSAGE_ID=SHUTDOWN_ANNOUNCED)[-1])

    def released_at(self):
        """When logind stopped waiting for them."""
        return when(self.where(MESSAGE_ID=SHUTDOWN_PROCEEDS)[-1])

    def __str__(self):
        return "\n".join(
            f"{when(entry):8.2f}  {entry['SYSLOG_IDENTIFIER']}: {entry['MESSAGE']}"
            for entry in self
        )
