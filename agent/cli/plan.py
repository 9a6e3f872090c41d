"""nodegrace plan"""

import argparse
import asyncio
import sys
from collections.abc import Sequence
from pathlib import Path

from agent.cli.output import print_json, print_table, say, text
from agent.core.cover import HOW_TO_COVER, NO_GRANT, Cover, Means, Prospect, foresee
from agent.core.errors import InputError
from agent.core.plan import Plan, make_plan, reason_for_role
from agent.core.pods import Pod
from agent.core.services import Service
from agent.core.settings import Settings
from agent.core.text import count, seconds, some_of
from agent.host.config import load_settings
from agent.host.paths import Paths
from agent.kube.podjson import read_dump

_GRANT_UNKNOWN = "a dump does not show whether moves are allowed"


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    settings = load_settings(paths, arguments.config)
    if arguments.pods is not None:
        pods, services = _read_dump(arguments.pods, arguments.node)
        plan, means = make_plan(pods, settings), Means(_GRANT_UNKNOWN)
    elif arguments.node:
        raise InputError("--node chooses from a dump", "Give one with --pods.")
    else:
        # This is imported late because it loads every adapter, and a dump needs none of them.
        from agent.cli.survey import survey

        plan, services, means = asyncio.run(survey(paths, settings))
    prospects = foresee(plan, settings, services, means, keeps_budgets=False)
    if arguments.output == "json":
        print_json(_as_json(plan, settings, prospects))
    elif not settings.enabled:
        say("Draining is off: the settings give pods 0s.")
    else:
        _print(plan, settings, prospects)
    return 0


def _read_dump(name: str, node: str | None) -> tuple[list[Pod], Sequence[Service]]:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as stream:
            return read_dump(stream, node)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{name}: {error.message}", error.hint) from error


def _as_json(plan: Plan, settings: Settings, prospects: dict[str, Prospect]) -> dict[str, object]:
    steps = [
        {
            "title": step.title,
            "critical": step.critical,
            "band": step.band.priority,
            "guaranteedSeconds": round(step.guarantee, 3),
            "pods": [
                {
                    "namespace": pod.namespace,
                    "name": pod.name,
                    "role": step.role,
                    "roleReason": reason_for_role(pod, step, settings),
                    "method": step.method(pod),
                    "priority": pod.priority,
                    "ownGraceSeconds": pod.grace,
                    "graceSeconds": step.grace(pod, plan.left_for(step)),
                    "guaranteedSeconds": step.grace(pod, step.guarantee),
                    **_cover_as_json(prospects.get(pod.uid)),
                }
                for pod in step.pods
            ],
        }
        for step in plan.steps
    ]
    available = round(plan.available, 3) if plan.total else 0  # with draining off, no lock is held
    return {"totalSeconds": round(plan.total, 3), "availableSeconds": available, "steps": steps}


def _cover_as_json(prospect: Prospect | None) -> dict[str, object]:
    return {
        "servesUntilReplaced": prospect.services if prospect and prospect.can_wait else [],
        "cover": prospect and prospect.cover,
        "coverReason": prospect.reason if prospect else "",
    }


def _print(plan: Plan, settings: Settings, prospects: dict[str, Prospect]) -> None:
    rows: list[list[object]] = []
    for number, step in enumerate(plan.steps, 1):
        rows.append([text(f"{number} {step.title}", "bold")])
        for pod in step.pods:
            grace = step.grace(pod, plan.left_for(step))
            cut = pod.grace is not None and grace < pod.grace
            rows.append(
                [
                    f"  {pod.ref}",
                    step.method(pod),
                    text(f"{grace}s of {pod.grace}s", "yellow") if cut else f"{grace}s",
                    f"{step.grace(pod, step.guarantee)}s",
                    reason_for_role(pod, step, settings),
                ]
            )
    if rows:
        print_table(["STEP AND POD", "METHOD", "GRACE", "AT LEAST", "WHY THIS ROLE"], rows)
        print()
        say("GRACE: if earlier steps end at once. 'of' shows that the pod asks for more.", "dim")
        say("AT LEAST: if they take all their time.", "dim")
    counts = f"{count(len(rows) - len(plan.steps), 'pod')} in {count(len(plan.steps), 'step')}"
    say(f"{counts}. The host is held for at most {seconds(plan.available)}.")
    _print_prospects(plan, prospects)
    _print_costs(plan)
    if plan.scale < 1:
        say(
            f"logind's limit shrinks the plan to {plan.scale:.0%}. See 'nodegrace check'.", "yellow"
        )


def _print_prospects(plan: Plan, prospects: dict[str, Prospect]) -> None:
    if prospects:
        say("Pods that serve requests:")
    for pod in (pod for step in plan.steps for pod in step.pods):
        if prospect := prospects.get(pod.uid):
            style = "" if prospect.cover is Cover.MOVED else "yellow"
            say(f"  {pod.ref}, for {some_of(prospect.services)}: {prospect.describe()}", style)
    if any(each.no_move == NO_GRANT for each in prospects.values()):
        say(f"{HOW_TO_COVER}.", "yellow")


def _print_costs(plan: Plan) -> None:
    jobs = [pod.ref for step in plan.steps for pod in step.pods if pod.controller == "Job"]
    cut = [pod.ref for pod, _, _ in plan.cuts()]
    if jobs:
        say(f"A shutdown would interrupt the Jobs of {some_of(jobs)}.", "yellow")
    if cut:
        say(f"A shutdown would cut the grace of {some_of(cut)}.", "yellow")
    if jobs or cut:
        say("For a planned reboot use 'nodegrace reboot', which waits for them.", "yellow")
