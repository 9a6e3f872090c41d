"""Roll through a small cluster under requests, as its administrator would.

The control plane, kubectl, Traefik and the agents are real. The hosts and kubelets are stand-ins.
"""

import asyncio
import shlex
import sys

from tests.cluster.harness.fleet import Fleet
from tests.cluster.harness.site import Site, kubectl_command
from tests.integration.harness.cluster import audited_plane
from tests.rig import host

SIZE, BOOTS_IN = 6, 10


async def show(site, *arguments):
    """The command prints to this terminal itself, so its live display shows."""
    print(f"\n$ kubectl nodegrace {shlex.join(arguments)}", flush=True)
    argv = [*kubectl_command(site.plane), "nodegrace", *arguments]
    command = await asyncio.create_subprocess_exec(*argv)
    try:
        return await asyncio.wait_for(command.wait(), 900)
    finally:
        if command.returncode is None:
            command.kill()
            await command.wait()


async def roll(plane):
    async with Site(plane) as site:
        host.say(f"starting {SIZE} nodes, and two Deployments behind Traefik")
        fleet = await Fleet.open(site, SIZE)
        needy = sorted(site.machines, key=lambda each: len(each.ready_pods()))[1:]
        host.say(f"an update leaves /run/reboot-required on {len(needy)} of them")
        for machine in needy:
            machine.off_for = BOOTS_IN
            machine.require_reboot()
            machine.agent.reload()  # or the flag would take up to 30 s to show
        for machine in needy:
            await machine.publishes(rebootRequired=True)
        await show(site, "status")
        async with fleet.under_requests() as answers:
            status = await show(site, "reboot", "--all", "--if-required", "--reason", "new kernel")
        await show(site, "status")
        print()
        for name, each in answers.items():
            replicas, failed = fleet.replicas[name], each.count(None)
            print(f"{name} (replicas: {replicas}): {failed} of {len(each)} requests failed")
        return status or any(None in each for each in answers.values())


def main():
    host.say("starting a control plane")
    with audited_plane(controllers=True, scheduler=True) as plane:
        return asyncio.run(roll(plane))


if __name__ == "__main__":
    sys.exit(int(main()))
