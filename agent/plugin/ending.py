"""Say how a roll has ended, what to do about it, and how to go on."""

from agent.core.errors import RefusalError
from agent.core.lock import NOT_BACK, Stop, how_to_free
from agent.core.tasks import IDENTIFIER
from agent.core.text import duration, some_of
from agent.core.turn_state import SUCCESSES, TurnOutcome
from agent.plugin.display import say, warn
from agent.plugin.fleet import NAMED, Fleet
from agent.plugin.kubectl import Kubectl
from agent.plugin.progress import ASKED, NO_ANSWER, RollProgress, RollState
from agent.plugin.selection import still_to_go
from agent.plugin.terms import command_for, flags_for


class UnfinishedRollError(RefusalError):
    """Each piece of advice is printed on a line of its own, so that a command is easy to copy."""

    def __init__(self, message: str, advice: list[str]) -> None:
        super().__init__(message, " ".join(advice))
        self.advice = advice


def conclude(
    kubectl: Kubectl, fleet: Fleet, progress: RollProgress, took: float, left_out: list[str]
) -> None:
    """Raises UnfinishedRollError unless every node that was asked for is done or skipped."""
    held_up = _held_up(fleet, progress)
    for name, why in held_up.items():
        say(f"{name} was blocked: {why}")
    done = (name for name, step in progress.steps.items() if step in SUCCESSES)
    doubts = sorted({fleet.nodes[name].said.roll_reason for name in done} - {""})
    for doubt in doubts[:NAMED]:
        warn(doubt)
    if len(doubts) > NAMED:
        warn(f"'{kubectl.command('history', '-o', 'json')}' names more workloads like these")
    go_on = how_to_go_on(kubectl, fleet, progress)
    if progress.state is RollState.STOPPED and (stop := progress.stop):
        advice = _advice(kubectl, fleet, stop, list(held_up)) + go_on
        raise UnfinishedRollError(f"the roll has stopped: {stop.describe().rstrip('.')}", advice)
    say(f"The roll finished in {duration(took)}, with {progress.summary()}.")
    if missed := [*held_up, *left_out]:
        raise UnfinishedRollError(f"the roll left out {some_of(missed, NAMED)}", go_on)


def _held_up(fleet: Fleet, progress: RollProgress) -> dict[str, str]:
    found = {}
    for name, step in progress.steps.items():
        if step == TurnOutcome.BLOCKED:
            found[name] = fleet.nodes[name].said.roll_reason
        elif step in (ASKED, NO_ANSWER) and not (progress.stop and progress.stop.node):
            found[name] = "its agent did not answer"
    return found


def _advice(kubectl: Kubectl, fleet: Fleet, stop: Stop, blocked: list[str]) -> list[str]:
    node = stop.node
    if not node:
        return [f"It was held up by {some_of(blocked, NAMED)}."] if blocked else []
    if node not in fleet.nodes or fleet.aside(node):
        return ["Find out why it did not boot before you reboot another."]
    if stop.outcome == NOT_BACK:
        drain = kubectl.command("drain", node)
        return [f"Look at its console. If it stays down, set it aside with '{drain}'."]
    details = f"On {node}, 'journalctl -u nodegrace' has the details."
    if stop.outcome == TurnOutcome.TASK_FAILED:
        advice = [f"On {node}, 'journalctl -t {IDENTIFIER}' has all that the task printed."]
        if fleet.nodes[node].cordoned and node in fleet.holders:
            advice.append(f"If it is to serve as it is, run 'kubectl uncordon {node}'.")
        return advice
    if stop.outcome == TurnOutcome.NOT_RECOVERED:
        return [f"{details} It keeps its slot until it recovers.", how_to_free(node)]
    if stop.outcome == TurnOutcome.FELL_BACK:
        return [f"{details} Find out why the new kernel failed before you reboot another."]
    return [details]


def how_to_go_on(kubectl: Kubectl, fleet: Fleet, progress: RollProgress) -> list[str]:
    if not (rest := still_to_go(fleet, progress)):
        return []
    nodes = rest if len(rest) <= NAMED else ["--remaining"]
    terms = progress.terms
    command = kubectl.command(*command_for(terms), *nodes, *flags_for(fleet, terms))
    return [f"To go on, run: {command}"]
