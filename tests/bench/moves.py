"""Time a drain that moves one lone replica, and one that moves 100, on a real control plane."""

import argparse
import asyncio
import statistics

from tests.bench.native_node import print_table
from tests.cluster.harness.ingress import Shop
from tests.cluster.harness.site import Site
from tests.integration.harness.cluster import audited_plane
from tests.integration.harness.waiting import until

SIZES = 1, 100


async def drain(plane, size, ready_after):
    async with Site(plane) as site:
        await site.set_up("--allow-moves")
        shop = await Shop.open(site)
        for number in range(size):
            shop.deploy(f"web{number}", ready_after=ready_after)
        await until("the pods", lambda: len(site.ready_pods()) == size, 0.5, patience=300)
        await shop.ready()
        # The controllers' clients need this long to have their whole burst of requests again.
        await asyncio.sleep(15)
        command = shop.home.agent.begin("drain")
        await until("the drain", command.ended.is_set, 0.5, patience=600)
        report = (await shop.home.agent.command("report", "-ojson")).json()
        if [pod["cover"] for pod in report["pods"]] != ["moved"] * size:
            raise RuntimeError(f"not every pod was moved:\n{command.output.read_text()}")
        for kind in (
            f"api/v1/{shop.space}/services",
            f"apis/networking.k8s.io/v1/{shop.space}/ingresses",
        ):
            site.api.delete(f"/{kind}")
        return report["seconds"]


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.bench.moves", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--ready-after", type=float, default=5, help="a new pod's start (seconds)")
    parser.add_argument("--qps", type=int, help="for the controller manager, in place of its own")
    options = parser.parse_args()
    flags = [f"--kube-api-{limit}={options.qps}" for limit in ("qps", "burst") if options.qps]
    with audited_plane(controllers=True, scheduler=True, controller_flags=flags) as plane:
        one, many = (
            statistics.median(
                asyncio.run(drain(plane, size, options.ready_after)) for _ in range(options.runs)
            )
            for size in SIZES
        )
    print_table(["One (s)", "100 (s)", "Ratio"], [[f"{n:.1f}" for n in (one, many, many / one)]])
    return int(many > 2 * one)


if __name__ == "__main__":
    raise SystemExit(main())
