"""kubectl nodegrace status"""

import argparse
import contextlib
import json
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from agent.core.errors import InputError
from agent.core.rolls import ROLL, is_paused
from agent.core.text import count
from agent.core.turns import SETUP, max_unavailable
from agent.plugin.display import age, live_display, say, table
from agent.plugin.fleet import Agent, Fleet, Node, read_fleet, watch_fleet
from agent.plugin.kubectl import Kubectl
from agent.plugin.progress import Progress, progress_of

_HEADINGS = "NODE", "AGENT", "PROTECTED", "REBOOT", "PHASE", "ROLL", "LAST", "DETAIL"


def run(kubectl: Kubectl, arguments: argparse.Namespace) -> None:
    if arguments.watch:
        kubectl.pin_context()
    fleet, at = read_fleet(kubectl, arguments.selector), time.time()
    if arguments.watch:
        with contextlib.closing(watch_fleet(kubectl, fleet, arguments.selector)) as fleets:
            (_watch_json if arguments.output == "json" else _watch_table)(fleets)
    elif arguments.output == "json":
        print(json.dumps(_as_json(fleet, at), indent=2))
    else:
        for line in _screen(fleet, progress_of(fleet, at), fleet.selection(), at):
            say(line)


def heading(fleet: Fleet, progress: Progress | None, at: float) -> list[str]:
    slots = [
        f"{name} ({age(slot.since, at) if slot.since else 'written by hand'})"
        for name, slot in sorted((fleet.holders or {}).items())
    ]
    lines = [f"Policy: {_policy(fleet)}", f"Slots:  {', '.join(slots) or 'none held'}"]
    if progress:
        reason = f" ({progress.terms.reason})" if progress.terms.reason else ""
        began = f"started {age(progress.terms.started, at)} ago{reason}"
        lines.append(f"Roll:   {progress.state}, {began}; {progress.summary()}")
    else:
        lines.append(f"Roll:   {'cannot be read' if ROLL in (fleet.policy or {}) else 'none'}")
    if progress and progress.stop:
        lines.append(f"        {progress.stop.node} {progress.stop.reason}")
    return lines + [f"This may be out of date: {fleet.problem}"] * bool(fleet.problem)


def detail(node: Node) -> str:
    """What the node waits for, or else what went wrong last time."""
    said = node.said
    if said.waiting_for and node.agent is Agent.RUNNING:
        return f"waiting for {said.waiting_for}. {said.remedy}".rstrip(". ")
    if said.roll_outcome == "gave-up":
        return said.roll_reason
    return said.last_message if said.last_result != "completed" and said.phase == "idle" else ""


def _policy(fleet: Fleet) -> str:
    if not fleet.is_set_up:
        return f"none. Run '{SETUP}', so that the nodes take turns."
    try:
        most = f"{count(max_unavailable(None, fleet.policy or {}), 'node')} at a time"
    except InputError as error:
        most = str(error).rstrip(".")
    return most + "; paused until 'kubectl nodegrace unpause'" * is_paused(fleet.policy)


def _screen(fleet: Fleet, progress: Progress | None, nodes: list[Node], at: float) -> list[str]:
    rows = [_row(node, progress, at) for node in nodes]
    below = table([_HEADINGS, *rows]) if rows else ["No Nodes were found."]
    return [*heading(fleet, progress, at), "", *below]


def _row(node: Node, progress: Progress | None, at: float | None) -> list[str]:
    """Without `at` it has no age, and so changes only when the node does."""
    said, step = node.said, progress.steps.get(node.name, "-") if progress else "-"
    last = f"{said.last_request} {said.last_result}" if said.last_result else "-"
    if at and said.last_result:
        last += f", {age(said.last_started, at)} ago"
    if node.agent is Agent.RUNNING:
        protected = "yes" if said.protected else f"no ({said.state})"
        state = [said.version, protected, "required" if said.reboot_required else "no", said.phase]
    elif node.agent is Agent.STALE:
        state = [f"{said.version} (stale)", "?", "?", f"{said.phase}?"]
    else:
        state = [f"{said.version} ({node.agent})" if said.version else node.agent, "no", "?", "-"]
    return [node.name, *state, step, last, detail(node)]


def _watch_table(fleets: Iterable[Fleet]) -> None:
    with live_display() as show:
        for fleet in fleets:
            progress, nodes = progress_of(fleet, at := time.time()), fleet.selection()
            holders = ", ".join(sorted(fleet.holders or {})) or "none held"
            news = {" policy": f"Policy: {_policy(fleet)}", " slots": f"Slots: {holders}"}
            news[" roll"] = f"Roll: {progress.state if progress else 'none'}"
            news[" problem"] = fleet.problem and f"This may be out of date: {fleet.problem}"
            news[" headings"] = "  ".join(_HEADINGS)
            news |= {node.name: "  ".join(_row(node, progress, None)).rstrip() for node in nodes}
            nodes.sort(key=lambda node: node.said.phase in ("idle", "queued", ""))  # if few fit
            show(_screen(fleet, progress, nodes, at), news)


def _watch_json(fleets: Iterable[Fleet]) -> None:
    printed = ""
    for fleet in fleets:
        if printed != (printed := json.dumps(_as_json(fleet, time.time()))):
            print(printed, flush=True)


def _as_json(fleet: Fleet, at: float) -> dict[str, Any]:
    progress, most = progress_of(fleet, at), None
    with contextlib.suppress(InputError):
        most = max_unavailable(None, fleet.policy or {}) if fleet.is_set_up else None
    holders = sorted((fleet.holders or {}).items())
    return {
        "policy": {
            "setUp": fleet.is_set_up,
            "maxUnavailable": most,
            "paused": is_paused(fleet.policy),
        },
        "slots": [{"node": name, "since": _time(slot.since)} for name, slot in holders],
        "roll": progress and _roll_as_json(progress),
        "nodes": [_node_as_json(node, progress) for node in fleet.selection()],
        "problem": fleet.problem,
    }


def _roll_as_json(progress: Progress) -> dict[str, Any]:
    terms, stop = progress.terms, progress.stop
    return {
        "id": terms.id,
        "state": progress.state,
        "started": _time(terms.started),
        "reason": terms.reason,
        "ifRequired": terms.if_required,
        "deadlineSeconds": terms.deadline,
        "nodes": len(progress.steps),
        "remaining": progress.remaining,
        "stoppedBy": stop and {"node": stop.node, "reason": stop.reason},
    }


def _node_as_json(node: Node, progress: Progress | None) -> dict[str, Any]:
    said, is_running = node.said, node.agent is Agent.RUNNING
    last = {
        "request": said.last_request,
        "result": said.last_result,
        "message": said.last_message,
        "started": _time(said.last_started),
    }
    return {
        "name": node.name,
        "ready": node.ready,
        "cordoned": node.cordoned,
        "agent": node.agent,
        "version": said.version,
        "state": said.state,
        "protected": is_running and said.protected,
        "rebootRequired": said.reboot_required if is_running else None,
        "phase": said.phase,
        "request": said.request,
        "waitingFor": said.waiting_for,
        "remedy": said.remedy,
        "roll": progress and progress.steps.get(node.name),
        "last": last if said.last_result else None,
    }


def _time(since: float) -> str | None:
    """A node wrote the number, and so it may be no date at all."""
    return f"{datetime.fromtimestamp(since, UTC):%Y-%m-%dT%H:%M:%SZ}" if 0 < since < 2**34 else None
