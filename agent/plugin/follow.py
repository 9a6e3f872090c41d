"""Show a roll until it ends. This only looks, so closing it changes nothing."""

import contextlib
import shlex
import time

from agent.core.errors import ApiError, RefusalError
from agent.core.rolls import Terms
from agent.core.text import duration, some_of
from agent.core.turns import how_to_free
from agent.plugin.display import Show, live_display, say, table
from agent.plugin.fleet import Fleet, watch_fleet
from agent.plugin.kubectl import Kubectl
from agent.plugin.progress import (
    ANSWER_WITHIN,
    ASKED,
    DONE,
    NO_ANSWER,
    NOT_BEGUN,
    REBOOTED,
    Progress,
    State,
    progress_of,
)
from agent.plugin.status import detail, heading

_LEAST_OUTAGE = 900  # the only API server may be on a node that reboots
_LISTED = 50


def follow(kubectl: Kubectl, fleet: Fleet, terms: Terms) -> None:
    """Returns if every node is done, and raises if the roll ends in any other way."""
    seen_at = answered_at = time.monotonic()
    with live_display() as show, contextlib.closing(watch_fleet(kubectl, fleet)) as fleets:
        for fleet in fleets:
            progress, now = progress_of(fleet, time.time()), time.monotonic()
            if not progress or progress.terms.id != terms.id:
                raise RefusalError("the roll was cancelled")
            _show(show, fleet, progress)
            if fleet.problem:
                _require_sight(fleet, now - seen_at, terms)
                answered_at = now
                continue
            seen_at = now
            if any(progress.steps[name] not in (ASKED, NO_ANSWER) for name in progress.remaining):
                answered_at = now
            if not progress.is_under_way:
                break
            if now > answered_at + ANSWER_WITHIN:
                raise _no_answer(progress)
    if progress and progress.state is State.STOPPED:
        raise _stopped(fleet, progress)
    if progress:
        took = duration(time.time() - terms.started)
        say(f"The roll finished in {took}, with {progress.summary()}.")


def _show(show: Show, fleet: Fleet, progress: Progress) -> None:
    rows = [
        (
            name,
            step,
            detail(node)
            if (node := fleet.nodes.get(name)) and step not in (ASKED, REBOOTED)
            else "",
        )
        for name, step in progress.steps.items()
    ]
    news = {" pause": "The roll is paused" if progress.state is State.PAUSED else ""}
    news[" problem"] = fleet.problem and f"Cannot see the roll, and trying again: {fleet.problem}"
    news |= {name: f"{name} {step}{': ' * bool(more)}{more}" for name, step, more in rows}
    # The nodes that are busy come first, since a terminal may not have room for all.
    rows.sort(key=lambda row: (row[1] in DONE, row[1] in NOT_BEGUN))
    show([*heading(fleet, progress, time.time()), "", *table([("NODE", "STEP", ""), *rows])], news)


def _require_sight(fleet: Fleet, lost_for: float, terms: Terms) -> None:
    if lost_for > max(terms.deadline, _LEAST_OUTAGE):
        hint = "The roll was not cancelled: see 'kubectl nodegrace status'."
        raise ApiError(f"lost sight of the roll for {duration(lost_for)}: {fleet.problem}", hint)


def _no_answer(progress: Progress) -> RefusalError:
    hint = (
        "Look at 'systemctl status nodegrace' there. "
        "Such a node reboots once its agent runs, unless you run 'kubectl nodegrace cancel'."
    )
    return RefusalError(f"there is no answer from {some_of(progress.remaining, _LISTED)}", hint)


def _stopped(fleet: Fleet, progress: Progress) -> RefusalError:
    node, reason = (progress.stop.node, progress.stop.reason) if progress.stop else ("", "")
    advice = f"On {node}, 'journalctl -u nodegrace' has the details."
    if node in (fleet.holders or {}) and not reason.startswith("gave up"):
        advice = f"Look at its console. {how_to_free(node)}"
    flags = ["--if-required"] * progress.terms.if_required
    if len(rest := progress.remaining) > _LISTED:
        rest = ["NODE..."]
        flags.append("# 'status -o json' lists them, in roll.remaining")
    again = " ".join(["kubectl nodegrace reboot", *map(shlex.quote, rest), *flags])
    return RefusalError(
        f"the roll has stopped: {node} {reason}", f"{advice} To go on, run: {again}"
    )
