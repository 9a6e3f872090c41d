"""Time and memory by the number of pods, and the time from the signal to the first eviction."""

import asyncio
import signal
import statistics
import time

from tests.bench.native_node import cpu_seconds, loaded_node, mebibytes, print_table
from tests.rig import host

SIZES, RUNS = (110, 550, 1100), 3
IDLE = 17  # long enough for the agent to close its idle connections, as on any real node
LINEAR = 1.5  # how much more a pod may cost on the largest node than on the smallest
FIGURES = {
    "resident": ("Idle (MiB)", ".1f"),
    "peak": ("Peak (MiB)", ".1f"),
    "first": ("Signal to first eviction (ms)", ".0f"),
    "drain": ("Signal to release (s)", ".2f"),
    "cpu": ("Agent's CPU (s)", ".2f"),
}


async def drain(plane, program, size):
    host.say(f"draining {size} pods")
    async with loaded_node(plane, program, size) as node:
        await asyncio.sleep(IDLE)
        resident, cpu = mebibytes(node), cpu_seconds(node)
        signalled, signalled_at = time.time(), time.monotonic()
        await node.shut_down()
        endings = {each.process.status for each in node.runtime.containers.values()}
        if endings != {128 + signal.SIGTERM} or node.journal.warnings():
            raise RuntimeError(f"the drain went wrong: {endings}, {node.journal.warnings()[:3]}")
        # As the API server's audit log has it, so after the cordon and the relay.
        first = min(each.at for each in node.cluster.requests("create pods/eviction"))
        return {
            "resident": resident,
            "peak": mebibytes(node, "VmHWM"),
            "first": (first - signalled) * 1000,
            "drain": node.logind.releases[-1] - signalled_at,
            "cpu": cpu_seconds(node) - cpu,
        }


async def run(plane, program):
    found = {}
    for size in SIZES:
        runs = [await drain(plane, program, size) for _ in range(RUNS)]
        found[size] = {name: statistics.median(run[name] for run in runs) for name in FIGURES}
    print_table(
        ["Pods", *(title for title, _ in FIGURES.values())],
        [
            [size, *(format(row[name], form) for name, (_, form) in FIGURES.items())]
            for size, row in found.items()
        ],
    )
    small, middle, large = SIZES

    def in_proportion(name):
        return found[large][name] / large <= LINEAR * found[small][name] / small

    def slope(low, high):
        return (found[high]["peak"] - found[low]["peak"]) / (high - low)

    return {
        f"at most 60 MiB resident with {small} pods": found[small]["resident"] <= 60,
        f"the first eviction within 100 ms with {small} pods": found[small]["first"] <= 100,
        f"the first eviction within 100 ms with {large} pods": found[large]["first"] <= 100,
        "time grows linearly": in_proportion("drain") and in_proportion("cpu"),
        "memory grows linearly": slope(middle, large) <= LINEAR * slope(small, middle),
    }
