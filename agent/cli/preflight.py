"""Before a planned reboot: whether the kubelet will come back, and what would hold it up."""

import argparse
import asyncio
import contextlib

from agent.checks.questions import COMING_BACK
from agent.checks.verdict import Status, judge
from agent.cli.check import gather_facts
from agent.cli.output import print_json, say
from agent.cli.survey import visit
from agent.core.errors import HostError
from agent.core.settings import Settings
from agent.daemon import obstacles
from agent.host.paths import Paths
from agent.host.systemd.logind import Logind
from agent.kube.slots import Slots
from agent.kube.watch import list_pods


def require_kubelet_to_return(paths: Paths, arguments: argparse.Namespace) -> Settings:
    facts = gather_facts(paths, arguments.config, host_only=True)
    verdicts = {} if arguments.skip_check or arguments.now else judge(COMING_BACK, facts)
    if failures := [each.message for each in verdicts.values() if each.status is Status.FAIL]:
        hint = "Run 'nodegrace check' for the fix, or add --skip-check."
        raise HostError(f"the kubelet would not come back: {'; '.join(failures)}", hint)
    return facts.settings


def dry_run(paths: Paths, arguments: argparse.Namespace) -> int:
    settings = require_kubelet_to_return(paths, arguments)
    found = [] if arguments.now else asyncio.run(_obstacles(paths, settings, arguments))
    if arguments.output == "json":
        print_json({"result": "dry-run", "waitingFor": found})
    else:
        say(f"A {arguments.command} now would wait for{':' if found else ' nothing.'}")
        for each in found:
            say(f"  {each}")
    return 0


async def _obstacles(paths: Paths, settings: Settings, arguments: argparse.Namespace) -> list[str]:
    async with visit(paths, settings) as (host, adapters):
        found = []
        if settings.max_unavailable and not arguments.in_place:
            holders = await Slots(adapters.client).holders()
            ours = await adapters.client.node_name() in holders
            if len(holders) >= settings.max_unavailable and not ours:
                found += obstacles.slot(holders)
        pods, _ = await list_pods(adapters.client)
        found += obstacles.unfinished_work(pods)
        if settings.evict and not arguments.in_place:
            found += await obstacles.budgets(adapters.cluster, pods)
        with contextlib.suppress(HostError):
            found += obstacles.locks(await Logind(host.bus).blockers())
        return found
