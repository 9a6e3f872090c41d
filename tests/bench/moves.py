"""Time a drain that moves one lone replica, and one that moves 100, on a real control plane."""

import argparse
import asyncio
import statistics
import time

from tests.bench.native_node import print_table
from tests.cluster.harness.ingress import Shop
from tests.cluster.harness.site import Site
from tests.integration.harness.cluster import audited_plane
from tests.integration.harness.waiting import until

SIZES = 1, 100
REFILL = 15  # seconds until the controllers' clients have their whole burst of requests again


async def replace_with_no_agent(site, shop):
    """Time the controllers alone, which no drain can outrun: delete every pod with one request."""
    await asyncio.sleep(REFILL)
    old = set(site.ready_pods())

    def are_replaced():
        return len(set(site.ready_pods()) - old) == len(old)

    began = time.monotonic()
    await asyncio.to_thread(site.api.delete, f"/api/v1/{shop.space}/pods")
    await until("the replacements", are_replaced, 0.5, patience=300)
    return time.monotonic() - began


async def drain(plane, size, ready_after):
    async with Site(plane) as site:
        await site.set_up("--allow-moves")
        shop = await Shop.open(site)
        for number in range(size):
            shop.deploy(f"web{number}", ready_after=ready_after)
        await until("the pods", lambda: len(site.ready_pods()) == size, 0.5, patience=300)
        await shop.ready()
        await asyncio.sleep(REFILL)
        command = shop.home.agent.begin("drain")
        await until("the drain", command.ended.is_set, 0.5, patience=600)
        report = (await shop.home.agent.command("report", "-ojson")).json()
        if [pod["cover"] for pod in report["pods"]] != ["moved"] * size:
            raise RuntimeError(f"not every pod was moved:\n{command.output.read_text()}")
        alone = await replace_with_no_agent(site, shop)
        for kind in (
            f"api/v1/{shop.space}/services",
            f"apis/networking.k8s.io/v1/{shop.space}/ingresses",
        ):
            site.api.delete(f"/{kind}")
        return report["seconds"], alone


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.moves", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ready-after", type=float, default=5, help="a new pod's start (seconds)")
    parser.add_argument("--qps", type=int, help="for the controller manager, in place of its own")
    options = parser.parse_args()
    flags = [f"--kube-api-{limit}={options.qps}" for limit in ("qps", "burst") if options.qps]
    with audited_plane(controllers=True, scheduler=True, controller_flags=flags) as plane:
        runs = [
            [asyncio.run(drain(plane, size, options.ready_after)) for _ in range(options.runs)]
            for size in SIZES
        ]
    (one, _), (many, alone) = (map(statistics.median, zip(*each, strict=True)) for each in runs)
    heads = ["One (s)", "100 (s)", "Ratio", "100 deleted, with no agent (s)"]
    print_table(heads, [[f"{each:.1f}" for each in (one, many, many / one, alone)]])
    return int(many > 2 * one)


if __name__ == "__main__":
    raise SystemExit(main())
