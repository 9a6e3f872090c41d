"""nodegrace plan"""

import argparse
import asyncio
import sys
from pathlib import Path

from agent.cli.output import print_json, print_table, say, text
from agent.core.errors import InputError
from agent.core.plan import Plan, make_plan, reason_for_role
from agent.core.pods import Pod
from agent.core.services import Service, covered_services
from agent.core.settings import Settings
from agent.core.text import count, seconds, some_of
from agent.host.config import load_settings
from agent.host.paths import Paths
from agent.kube.podjson import read_dump


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    settings = load_settings(paths, arguments.config)
    if arguments.pods is not None:
        pods, services = _read_dump(arguments.pods, arguments.node)
        plan = make_plan(pods, settings)
    elif arguments.node:
        raise InputError("--node chooses from a dump", "Give one with --pods.")
    else:
        # This is imported late because it loads every adapter, and a dump needs none of them.
        from agent.cli.survey import survey

        plan, services = asyncio.run(survey(paths, settings))
    covered = {
        pod.uid: names
        for step in plan.steps
        for pod in step.pods
        if pod.uid in step.to_evict and settings.replacement_wait
        if (names := covered_services(pod, services))
    }
    if arguments.output == "json":
        print_json(_as_json(plan, settings, covered))
    elif not settings.enabled:
        say("Draining is off: the settings give pods 0s.")
    else:
        _print(plan, settings, covered)
    return 0


def _read_dump(name: str, node: str | None) -> tuple[list[Pod], list[Service]]:
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as stream:
            return read_dump(stream, node)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}") from error
    except InputError as error:
        raise InputError(f"{name}: {error.message}", error.hint) from error


def _as_json(plan: Plan, settings: Settings, covered: dict[str, list[str]]) -> dict[str, object]:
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
                    "servesUntilReplaced": covered.get(pod.uid, []),
                }
                for pod in step.pods
            ],
        }
        for step in plan.steps
    ]
    available = round(plan.available, 3) if plan.total else 0  # with draining off, no lock is held
    return {"totalSeconds": round(plan.total, 3), "availableSeconds": available, "steps": steps}


def _print(plan: Plan, settings: Settings, covered: dict[str, list[str]]) -> None:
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
                    *([some_of(covered[pod.uid])] if pod.uid in covered else []),
                ]
            )
    if rows:
        serves = ["SERVES"] if covered else []
        print_table(["STEP AND POD", "METHOD", "GRACE", "AT LEAST", "WHY THIS ROLE", *serves], rows)
        print()
        say("GRACE: if earlier steps end at once. 'of' shows that the pod asks for more.", "dim")
        say("AT LEAST: if they take all their time.", "dim")
    if covered:
        say("SERVES: it goes on serving these Services until another node does.", "dim")
    counts = f"{count(len(rows) - len(plan.steps), 'pod')} in {count(len(plan.steps), 'step')}"
    say(f"{counts}. The host is held for at most {seconds(plan.available)}.")
    _print_costs(plan)
    if plan.scale < 1:
        say(
            f"logind's limit shrinks the plan to {plan.scale:.0%}. See 'nodegrace check'.", "yellow"
        )


def _print_costs(plan: Plan) -> None:
    jobs = [pod.ref for step in plan.steps for pod in step.pods if pod.controller == "Job"]
    cut = [pod.ref for pod, _, _ in plan.cuts()]
    if jobs:
        say(f"A shutdown would interrupt the Jobs of {some_of(jobs)}.", "yellow")
    if cut:
        say(f"A shutdown would cut the grace of {some_of(cut)}.", "yellow")
    if jobs or cut:
        say("For a planned reboot use 'nodegrace reboot', which waits for them.", "yellow")
