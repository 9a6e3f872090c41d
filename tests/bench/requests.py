"""Count the requests that fail across a reboot, under each way of emptying the node."""

import argparse
import contextlib
import itertools

from tests.bench import contenders, reboot
from tests.bench.loads import LOADS
from tests.rig import agent, binaries, host, traffic
from tests.rig.node import Node
from tests.rig.peer import Peer

WAYS = ("kubelet", "kubectl drain", "nodegrace", "nodegrace with moves")


def _appoint(node, way):
    """`kubectl drain` leaves no pod for the holder of the lock to stop."""
    contenders.appoint(
        node, "nodegrace" if way.startswith("nodegrace") else "kubelet", LOADS["mixed"]
    )


def _one_run(node, peer, way):
    with traffic.serving(node, peer) as client:
        if way.startswith("nodegrace"):
            agent.Agent(node).await_pods(len(traffic.SERVERS))
        reboot.await_quiet(node, looks=3)
        with client.counting() as answers:
            if way == "kubectl drain":
                with node.network.entered():
                    kubeconfig = f"--kubeconfig={node.plane.admin_kubeconfig}"
                    cache = f"--cache-dir={node.plane.folder}/kubectl"
                    kubectl = binaries.kubernetes("kubectl"), kubeconfig, cache
                    host.run(*kubectl, "drain", node.seat.name, timeout=300)
            node.begin_shutdown()
            node.await_power_off()
        node.boot()
        host.until("a Ready node", lambda: node.cluster.node_ready(node.boot_id), 240)
        node.cluster.set_cordon(False)
    counts = {target: f"{each.count(None)} of {len(each)}" for target, each in answers.items()}
    host.say(f"{way}: {counts}")
    return counts


def table(runs, ways=WAYS):
    targets = list(itertools.product(traffic.ROUTES, (each.name for each in traffic.SERVERS)))
    rows = [("Failed requests", *map(", ".join, targets)), ("---", *["--:"] * len(targets))]
    with Node() as node, Peer(node) as peer:
        for way in ways:
            _appoint(node, way)
            with traffic.moves_allowed(node) if "moves" in way else contextlib.nullcontext():
                counts = [_one_run(node, peer, way) for _ in range(runs)]
            cells = (", ".join(run[target] for run in counts) for target in targets)
            rows.append((way, *cells))
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.bench.requests", description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="for each way (default: 3)")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    options = parser.parse_args()
    print(table(options.runs, options.ways))
