"""How far a roll has got. It is worked out from the cluster alone, so any command can tell."""

import enum
from collections import Counter
from dataclasses import dataclass

from agent.core.published import QUEUED, RECOVERING, SHUTTING_DOWN
from agent.core.rolls import Outcome, Roll, Stop, Terms, is_paused
from agent.core.text import count
from agent.plugin.fleet import Agent, Fleet

ANSWER_WITHIN = 60.0
# A node's step is one of these, an Outcome, or the phase that its agent has published.
ASKED, NO_ANSWER, REBOOTING, NOT_BACK = "asked", "no-answer", "rebooting", "not-back"
REBOOTED, DELETED = "rebooted", "deleted"
DONE = (REBOOTED, Outcome.NOT_REQUIRED, DELETED)
NOT_BEGUN = (ASKED, QUEUED, Outcome.CALLED_OFF)


class State(enum.StrEnum):
    RUNNING = "running"
    PAUSED = "paused"
    STOPPED = "stopped"
    FINISHED = "finished"


@dataclass(frozen=True)
class Progress:
    terms: Terms
    state: State
    steps: dict[str, str]  # by node
    stop: Stop | None

    @property
    def is_under_way(self) -> bool:
        return self.state in (State.RUNNING, State.PAUSED)

    @property
    def remaining(self) -> list[str]:
        return [name for name, step in self.steps.items() if step not in DONE]

    def summary(self) -> str:
        tally = Counter(self.steps.values())
        parts = [f"{number} {step.replace('-', ' ')}" for step, number in sorted(tally.items())]
        return f"{count(len(self.steps), 'node')}: {', '.join(parts)}"


def progress_of(fleet: Fleet, at: float) -> Progress | None:
    if not (roll := Roll.in_policy(fleet.policy)):
        return None
    terms = roll.terms
    steps = {name: _step(fleet, terms, name, boot, at) for name, boot in roll.boots().items()}
    if all(step in DONE for step in steps.values()):
        return Progress(terms, State.FINISHED, steps, None)
    stop = roll.stop(fleet.stop, fleet.holders or {}, at) or _published_stop(fleet, terms, steps)
    if stop and steps.get(stop.node) == REBOOTING:
        steps[stop.node] = NOT_BACK
    state = State.STOPPED if stop else State.PAUSED if is_paused(fleet.policy) else State.RUNNING
    return Progress(terms, state, steps, stop)


def _step(fleet: Fleet, terms: Terms, name: str, boot_id: str, at: float) -> str:
    if not (node := fleet.nodes.get(name)):
        return DELETED
    said, slot = node.said, (fleet.holders or {}).get(name)
    has_slot, is_running = slot and slot.boot_id == boot_id, node.agent is Agent.RUNNING
    if said.boot_id not in ("", boot_id):
        return RECOVERING if has_slot else REBOOTED
    if node.boot_id not in ("", boot_id) and not has_slot:
        return REBOOTED  # its agent has yet to say so
    if said.roll == terms.id and said.roll_outcome in tuple(Outcome):
        return said.roll_outcome
    if has_slot and (said.phase == SHUTTING_DOWN or not is_running):
        return REBOOTING
    if is_running and said.roll == terms.id:
        # A node must not be able to make up a step that counts as done.
        return QUEUED if said.phase in ("idle", *DONE, *Outcome) else said.phase
    return ASKED if is_running and at < terms.started + ANSWER_WITHIN else NO_ANSWER


def _published_stop(fleet: Fleet, terms: Terms, steps: dict[str, str]) -> Stop | None:
    """The lock's mark may not have come yet, or may have been removed."""
    for outcome, wording in (Outcome.GAVE_UP, "gave up"), (Outcome.CALLED_OFF, "says that"):
        for name in (name for name, step in steps.items() if step == outcome):
            return Stop(terms.id, name, f"{wording}: {fleet.nodes[name].said.roll_reason}")
    return None
