"""The node that the native benchmarks load, and the gauges on its agent."""

import contextlib
import os

from tests.integration.harness import pods
from tests.integration.harness.node import Node
from tests.integration.harness.waiting import until

SLEEPER = ["sleep", "infinity"]  # it ends at SIGTERM, so that all the time is overhead


def manifest(number):
    """Nine in ten are evicted. Each is some kilobytes of JSON, as a real one is."""
    kind = pods.replica if number % 10 else (pods.daemon if number % 20 else pods.critical)
    environment = [{"name": f"SETTING_{n}", "value": "x" * 40} for n in range(20)]
    labels = {f"example.com/label-{n}": f"value-{number}" for n in range(6)}
    return kind(f"pod-{number}", container={"env": environment}, metadata={"labels": labels})


@contextlib.asynccontextmanager
async def loaded_node(plane, program, size):
    async with Node(plane) as node:
        node.agent.program = program
        await node.run_all(map(manifest, range(size)), argv=SLEEPER)
        await node.protect()
        await tracking(node)
        yield node
        if failures := node.agent.stderr.read_text():
            raise RuntimeError(f"the agent failed:\n{failures}")


async def tracking(node):
    """Wait until the agent holds a pidfd for each running container, and for no other."""
    running = len(node.running())
    await until("the pidfds", lambda: sum("pidfd" in each for each in descriptors(node)) == running)


def descriptors(node):
    found = []
    for link in (node.agent.process.proc / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            found.append(str(link.readlink()))
    return found


def mebibytes(node, gauge="VmRSS"):
    status = (node.agent.process.proc / "status").read_text()
    return int(status.partition(f"{gauge}:")[2].split()[0]) / 1024


def cpu_seconds(node):
    fields = (node.agent.process.proc / "stat").read_text().rpartition(") ")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def print_table(heads, rows):
    for row in (heads, ["-" * (len(head) - 1) + ":" for head in heads], *rows):
        cells = (f"{cell:>{len(head)}}" for cell, head in zip(row, heads, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
