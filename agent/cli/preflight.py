"""Before a planned reboot: whether the kubelet will come back, and what would hold it up."""

import argparse
import asyncio

from agent.checks.questions import COMING_BACK
from agent.checks.verdict import Status, judge
from agent.cli.check import gather_facts
from agent.cli.output import print_json, say
from agent.core.errors import HostError
from agent.core.modes import DEFAULT_PATIENCE
from agent.core.settings import Settings
from agent.daemon.node.adapters import visit
from agent.daemon.requests.obstacles import Obstacles
from agent.daemon.services import HostServices
from agent.host.paths import Paths
from agent.kube.watch import list_pods


def require_kubelet_to_return(paths: Paths, arguments: argparse.Namespace) -> Settings:
    facts = gather_facts(paths, arguments.config, host_only=True)
    verdicts = {} if arguments.skip_check or arguments.now else judge(COMING_BACK, facts)
    if failures := [each.message for each in verdicts.values() if each.status is Status.FAIL]:
        hint = "Run 'nodegrace check' for the fix, or add --skip-check."
        raise HostError(f"the kubelet would not come back: {'; '.join(failures)}", hint)
    return facts.settings


def dry_run(paths: Paths, arguments: argparse.Namespace, deadline: float | None) -> int:
    settings = require_kubelet_to_return(paths, arguments)
    refusals, found = list[str](), list[str]()
    if not arguments.now:
        limit, in_place = deadline or DEFAULT_PATIENCE, arguments.in_place
        refusals, found = asyncio.run(_look(paths, settings, limit, in_place=in_place))
    if arguments.output == "json":
        print_json({"result": "dry-run", "waitingFor": found, "refusals": refusals})
        return int(bool(refusals))
    for each in refusals:
        say(f"A {arguments.command} now would be refused: {each}.", "red")
    if found or not refusals:
        say(f"A {arguments.command} now would wait for{':' if found else ' nothing.'}")
    for each in found:
        say(f"  {each}")
    return int(bool(refusals))


async def _look(
    paths: Paths, settings: Settings, deadline: float, *, in_place: bool
) -> tuple[list[str], list[str]]:
    """Why it would be refused, and what it would wait for."""
    async with visit(host := HostServices(paths), settings) as adapters:
        obstacles = Obstacles(settings, host.logind, in_place=in_place)
        holders = await adapters.slots.holders() if obstacles.slots else {}
        rivals = await adapters.slots.rivals(holders)
        pods, _ = await list_pods(adapters.client)
        found = obstacles.slot(rivals) + await obstacles.on_node(adapters.cluster, pods)
        return obstacles.refusals(pods, deadline), found
