"""The time from a notice's appearing to the first SIGTERM, and to the end of the drain."""

import asyncio
import time

from tests.bench.native_node import mebibytes, print_table
from tests.integration.harness import pods
from tests.integration.harness.clouds import serving
from tests.integration.harness.node import Node
from tests.integration.harness.waiting import until
from tests.rig.clouds import MACHINE

WARNING = 30
PHASES = (0.05, 0.35, 0.7)  # how long after a poll the notice appears
NOTICES = {
    "aws": lambda due: {"spot": due},
    "gce": lambda _: {"preempted": "TRUE"},
    "azure": lambda due: {"events": [("Preempt", MACHINE, due)]},
}


async def drain(plane, program, cloud, phase):
    """One pod ignores its signal, so that the drain needs all the time that it may take."""
    async with Node(plane) as node:
        with serving(node.network.entered) as clouds:
            node.agent.program = program
            node.configure(notices={cloud: {"endpoint": clouds.endpoint}})
            containers = await node.run_all(pods.mixed())
            await node.run(pods.bare("stubborn", grace=600), stubborn=True)
            await node.protect()
            await until("a poll", lambda: len(clouds.seen) > 3, every=0.005)
            await asyncio.sleep(phase)
            resident, appeared = mebibytes(node), time.time()
            clouds.set(**NOTICES[cloud](appeared + WARNING))
            await node.agent.shows("Drained")
            if node.running():
                raise RuntimeError(f"{node.running()} still run")
            first = min(each.signalled_at for each in containers)
            return first - appeared, time.time() - appeared, resident


async def run(plane, program):
    worst = {}
    for cloud in NOTICES:
        runs = [await drain(plane, program, cloud, phase) for phase in PHASES]
        worst[cloud] = [max(figure) for figure in zip(*runs, strict=True)]
    print_table(
        ["Cloud", "Notice to first SIGTERM (s)", "Notice to drained (s)", "Idle (MiB)"],
        [[cloud, *(f"{figure:.1f}" for figure in row)] for cloud, row in worst.items()],
    )
    return {
        "the first SIGTERM within 3 s of a notice": all(row[0] <= 3 for row in worst.values()),
        "all over by the notice's time": all(row[1] < WARNING for row in worst.values()),
    }
