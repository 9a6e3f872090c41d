"""etcd is guarded by asking etcd, in a cluster that has no set-up."""

import asyncio
import base64
import signal

import pytest

from tests.cluster.harness.etcd import LAYOUTS, Etcd
from tests.integration.harness.waiting import until

KEY = {"key": base64.b64encode(b"/nodegrace/reboot").decode()}


async def hosts_of(site, etcd, layouts=("kubeadm", "kubespray", "k3s")):
    for member, layout in zip(etcd.members, layouts, strict=False):
        await (await site.add("plane")).host(member, layout, etcd)
    return site.machines


async def lease_holder(etcd):
    found = await etcd.ask(etcd.members[-1], "kv/range", KEY)
    return base64.b64decode(found["kvs"][0]["value"]).decode() if "kvs" in found else None


async def test_with_one_member_down_only_that_members_node_reboots(site, etcd):
    first, second, sick = await hosts_of(site, etcd)
    await site.start()
    await sick.member.stop()
    commands = [machine.reboot("--deadline", "8s") for machine in (first, second)]
    await first.agent.shows("waiting for the etcd member m3")
    assert "remove it from etcd" in (await first.status())["remedy"]
    assert [await command.wait() for command in commands] == [1, 1]
    assert all("the etcd member m3" in command.output.read_text() for command in commands)
    assert "the etcd member m3" in await second.warning_event("DrainGaveUp")
    assert first.logind.asked_for == second.logind.asked_for == []
    assert not [each for each in first.cluster.requests() if each.what == "patch nodes"]
    assert await sick.reboot().wait() == 0


async def test_of_two_that_ask_together_one_goes_and_the_other_follows_its_recovery(site, etcd):
    pair = await hosts_of(site, etcd, ("rke2", "unit"))
    for machine in pair:
        machine.may_boot.clear()
    await site.start()
    commands = [machine.reboot() for machine in pair]
    [first] = await until("a reboot", lambda: [each for each in pair if each.down_at])
    [second] = set(pair) - {first}
    await second.agent.shows(f"the etcd member {first.member.name}")
    assert (second.logind.asked_for, await lease_holder(etcd)) == ([], first.name)
    assert "cannot see the other nodes" in commands[pair.index(first)].output.read_text()
    for machine in pair:
        machine.may_boot.set()
    await second.back()
    await etcd.healthy()

    async def is_free():
        return not await lease_holder(etcd)

    await until("the lease to be given back", is_free, every=0.2)
    assert [await command.wait() for command in commands] == [0, 0]


@pytest.mark.extended
@pytest.mark.parametrize("layout", LAYOUTS)
async def test_each_layout_is_found_and_a_member_that_hangs_is_named(site, etcd, layout):
    [machine] = await hosts_of(site, etcd, [layout])
    assert (await machine.dry_run())["waitingFor"] == []
    etcd.members[1].process.signal(signal.SIGSTOP)
    await etcd.healthy(etcd.members[0], etcd.members[2])
    [what] = (await machine.dry_run())["waitingFor"]
    assert what == f"the etcd member m2 ({etcd.members[1].url} did not answer in time)"


@pytest.mark.extended
async def test_a_member_that_fails_during_the_drain_stops_the_reboot(site, etcd):
    [machine] = await hosts_of(site, etcd, ["kubeadm"])
    machine.logind.others = [["shutdown", "apt", "upgrading", "block", 0, 1]]
    await site.start()
    machine.reboot()
    await machine.agent.shows("the shutdown lock of apt")
    assert await lease_holder(etcd) == machine.name
    await etcd.members[1].stop()
    machine.logind.others = []
    await machine.agent.shows("the etcd member m2")
    assert (machine.logind.asked_for, await lease_holder(etcd)) == ([], None)
    etcd.members[1].process.start()
    await machine.back()


@pytest.mark.extended
async def test_neither_now_nor_a_shutdown_is_held_up(site, etcd):
    first, second = await hosts_of(site, etcd, ["kubeadm", "k3s"])
    await site.start()
    await etcd.members[2].stop()
    assert await first.reboot("--now").wait() == 0
    await second.logind.announce()
    await asyncio.gather(first.back(), second.back())


@pytest.mark.extended
async def test_a_reboot_that_gives_up_gives_the_lease_back(site, etcd):
    [machine] = await hosts_of(site, etcd, ["kubespray"])
    machine.logind.others = [["shutdown", "apt", "upgrading", "block", 0, 1]]
    await site.start()
    command = machine.reboot()
    await machine.agent.shows("the shutdown lock of apt")
    await machine.agent.process.kill()
    await machine.agent.start()
    assert await lease_holder(etcd) == machine.name
    assert (await machine.agent.command("resume")).status == 0
    assert await command.wait() == 1

    async def is_free():
        return not await lease_holder(etcd)

    await until("the lease to be given back", is_free, every=0.2)


@pytest.mark.extended
@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("/etc/kubernetes/manifests/etcd.yaml", "spec: {}", "its configuration cannot be read"),
        ("/etc/kubeadm/pki/etcd/m1.key", "", "cannot use its certificates"),
    ],
)
async def test_a_member_that_cannot_be_asked_is_a_reason_to_wait(site, etcd, file, text, said):
    [machine] = await hosts_of(site, etcd, ["kubeadm"])
    machine.scratch.write(file, text)
    [what] = (await machine.dry_run())["waitingFor"]
    assert what.startswith(f"the etcd member on this host ({said}")


@pytest.mark.extended
@pytest.mark.parametrize(("size", "refused"), [(1, False), (2, True)])
async def test_a_lone_member_may_go_and_one_of_two_is_refused(site, size, refused):
    with Etcd(size) as etcd:
        await etcd.healthy()
        [machine] = await hosts_of(site, etcd, ["kubeadm"])
        found = await machine.dry_run()
        assert (found["waitingFor"], "two members" in str(found["refusals"])) == ([], refused)
