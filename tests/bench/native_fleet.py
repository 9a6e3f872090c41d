"""How long `kubectl nodegrace status` takes in a large cluster, and what an idle agent costs."""

import asyncio
import concurrent.futures
import json
import statistics
import subprocess
import time
import uuid

from agent import __version__
from agent.core import flat
from agent.core.published import STATUS_MARK, Published
from agent.core.rolls import Roll, Terms
from tests.bench.native_node import loaded_node, mebibytes, print_table
from tests.cluster.harness.site import POLICY, kubectl_command
from tests.integration.harness import lock
from tests.rig import host

SIZES, RUNS = (1250, 2500, 5000), 3
PODS, QUIET, MOST_MEBIBYTES = 110, 120, 56
CONDITIONS = "MemoryPressure", "DiskPressure", "PIDPressure", "Ready"


def node_object(number, boot_id):
    """It is about as large as a cloud's Node, which lists its images."""
    name = f"ip-10-0-{number // 250}-{number % 250}.region-1.compute.internal"
    said = Published(__version__, boot_id, "protected", protected=True, phase="idle")
    labels = {f"example.com/label-{n}": f"value-{number}" for n in range(15)}
    images = [
        {"names": [f"example.com/app-{n}@sha256:{n:064}", f"example.com/app-{n}:1"], "sizeBytes": n}
        for n in range(25)
    ]
    conditions = [
        {"type": kind, "status": str(kind == "Ready"), "reason": kind, "message": "as it should be"}
        for kind in CONDITIONS
    ]
    return {
        "metadata": {
            "name": name,
            "labels": labels,
            "annotations": {STATUS_MARK: flat.encode(said)},
        },
        "status": {"nodeInfo": {"bootID": boot_id}, "conditions": conditions, "images": images},
    }


def seconds_of(plane, *arguments):
    began_at = time.monotonic()
    argv = [*kubectl_command(plane), *arguments]
    done = subprocess.run(argv, capture_output=True, timeout=600, check=True)
    return time.monotonic() - began_at, done.stdout


def time_status(plane, size):
    """The medians of kubectl's own list, of the table and of the JSON. They run in turn."""
    commands = (
        ("get", "nodes", "-ojson"),
        ("nodegrace", "status"),
        ("nodegrace", "status", "-ojson"),
    )
    runs = [[seconds_of(plane, *command) for command in commands] for _ in range(RUNS)]
    shown = json.loads(runs[-1][-1][1])
    if (len(shown["nodes"]), shown["roll"]["nodes"]) != (size, size):
        raise RuntimeError("the status does not show every node")
    return [statistics.median(took for took, _ in each) for each in zip(*runs, strict=True)]


def grow_and_time(plane):
    times, boots = {}, {}
    for size in SIZES:
        host.say(f"making {size} Nodes")
        fresh = [node_object(number, str(uuid.uuid4())) for number in range(len(boots), size)]
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda each: plane.api.create("/api/v1/nodes", each), fresh))
        boots |= {each["metadata"]["name"]: each["status"]["nodeInfo"]["bootID"] for each in fresh}
        roll = Roll.of(Terms("bench", int(time.time()), 3600), boots)
        plane.api.patch(POLICY, {"data": {"roll": roll.text}})
        times[size] = time_status(plane, size)
    return times


async def idle_cost(plane, program):
    async with loaded_node(plane, program, PODS) as node:
        await node.publishes(isSetUp=True)
        await asyncio.sleep(5)
        before = len(node.cluster.requests())
        host.say(f"watching an idle agent for {QUIET} s")
        await asyncio.sleep(QUIET)
        asked = [each.what for each in node.cluster.requests()[before:]]
        plane.api.delete(node.cluster.node_path)
        return mebibytes(node), asked


async def run(plane, program):
    plane.api.delete("/api/v1/nodes")
    made = lock.apply(plane.api)
    try:
        idle = {"no roll": await idle_cost(plane, program)}
        times = await asyncio.to_thread(grow_and_time, plane)
        idle[f"a roll of {SIZES[-1]:,} others"] = await idle_cost(plane, program)
    finally:
        for path in made:
            plane.api.delete(path)
    heads = ["Nodes", "get nodes -o json (s)", "status (s)", "status -o json (s)", "Ratio"]
    ratios = {size: max(own) / plain for size, (plain, *own) in times.items()}
    rows = [[size, *(f"{each:.2f}" for each in (*times[size], ratios[size]))] for size in SIZES]
    print_table(heads, rows)
    rows = [
        [when, f"{size:.1f}", ", ".join(asked) or "none"] for when, (size, asked) in idle.items()
    ]
    print_table([f"An idle agent with {PODS} pods, and", "MiB", f"Requests in {QUIET} s"], rows)
    first, *_, last = (max(own) / size for size, (_, *own) in times.items())
    return {
        "status takes at most twice as long as kubectl get nodes": max(ratios.values()) <= 2,
        "status grows linearly: its time for each node rises by 25% at most": last <= 1.25 * first,
        f"an idle agent stays under {MOST_MEBIBYTES} MiB": all(
            size < MOST_MEBIBYTES for size, _ in idle.values()
        ),
        "an idle agent writes nothing": all(
            what.startswith("watch") for _, asked in idle.values() for what in asked
        ),
    }
