"""A roll: the policy's entry that asks nodes to reboot, and the rules by which it stops."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass

from agent.core import flat
from agent.core.obstacles import Obstacle
from agent.core.text import duration
from agent.core.turns import Slot

ROLL, PAUSED = "roll", "paused"  # keys of the policy
# Nodes cannot write the policy, so one that stops a roll says so in this annotation of the lock.
STOP_MARK = "nodegrace.io/roll-stopped"
TIME_TO_RETURN = 900  # beyond the deadline, but no more than the deadline again
PAUSE = Obstacle("pause", "the end of the pause", "Run 'kubectl nodegrace unpause'.")
ENDED = Obstacle("roll", "its roll, which has ended")  # the reboot is about to be called off


@dataclass(frozen=True)
class Terms:
    id: str = ""
    started: int = 0  # since the epoch
    deadline: int = 0  # seconds for each node, from when it has its slot
    if_required: bool = False
    reason: str = ""


@dataclass(frozen=True)
class Stop:
    roll: str = ""
    node: str = ""
    reason: str = ""  # worded to follow the node's name


class Outcome(enum.StrEnum):
    """How a node's part in a roll ended, if not with a reboot."""

    NOT_REQUIRED = "not-required"
    GAVE_UP = "gave-up"
    CALLED_OFF = "called-off"  # the roll was cancelled, or another node stopped it


@dataclass(frozen=True)
class Part:
    """A node's part in a roll. Once it has an outcome, the node never acts on that roll again."""

    roll: str = ""
    outcome: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Roll:
    """The entry has the terms on its first line, and then a node and its boot's ID on each."""

    terms: Terms
    text: str  # an agent only searches it, since a mapping of 5,000 nodes would cost a megabyte

    @classmethod
    def of(cls, terms: Terms, boots: Mapping[str, str]) -> "Roll":
        lines = [flat.encode(terms), *(f"{node} {boot}" for node, boot in sorted(boots.items()))]
        return cls(terms, "\n".join(lines) + "\n")

    @classmethod
    def in_policy(cls, policy: Mapping[str, str] | None) -> "Roll | None":
        """None if there is no entry, or none that can be read."""
        text = (policy or {}).get(ROLL, "")
        terms = flat.decode(Terms, text[: text.find("\n")])
        return cls(terms, text) if terms and terms.id and terms.deadline else None

    @property
    def size(self) -> int:
        return self.text.count("\n") - 1

    def names(self, node: str, boot_id: str) -> bool:
        return f"\n{node} {boot_id}\n" in self.text

    def boots(self) -> dict[str, str]:
        return dict(line.partition(" ")[::2] for line in self.text.split("\n")[1:] if line)

    def stop(self, marked: Stop | None, holders: Mapping[str, Slot], at: float) -> Stop | None:
        """Why no more nodes may go: one has said so, or has had its slot for too long."""
        terms = self.terms
        if marked and marked.roll == terms.id:
            return marked
        allowed = terms.deadline + min(terms.deadline, TIME_TO_RETURN)
        for node, slot in holders.items():
            if at > max(slot.since, terms.started) + allowed and self.names(node, slot.boot_id):
                return Stop(
                    terms.id, node, f"was not back {duration(allowed)} after its turn began"
                )
        return None


def is_paused(policy: Mapping[str, str] | None) -> bool:
    """A value that a person has misspelt pauses, since that is the safe reading."""
    return (policy or {}).get(PAUSED, "").strip().lower() not in ("", "false")
