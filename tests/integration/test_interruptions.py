"""Drains that are cancelled, or whose agent or power fails."""

import asyncio
import signal

import pytest

from tests.integration.harness import pods
from tests.integration.harness.promises import assert_drained_in_order, assert_untouched
from tests.integration.harness.waiting import until

HOOK = pods.pre_stop(exec={"command": ["flush"]})


async def begin_drain(node):
    """Returns the containers, with the drain waiting for `bare` and the kubelet stopped."""
    web = await node.run(pods.replica("web"))
    bare = await node.run(pods.bare("bare", container=HOOK), stubborn=True)
    dns = await node.run(pods.critical("dns"))
    await node.protect()
    await node.logind.announce()
    await until("SIGTERM", lambda: bare.signals)
    await until("the evicted pod's removal", lambda: node.cluster.requests("delete pods"))
    return web, bare, dns


async def recorded(node, container):
    """Wait for the agent to have noted the signal that it has just sent."""
    progress = node.scratch("/run/nodegrace/drain.jsonl")
    await until("the record", lambda: f'"signalled": ["{container.id}"]' in progress.read_text())


@pytest.mark.parametrize("way", ["signal", "silent"])
async def test_a_cancellation_puts_the_node_back_and_a_second_shutdown_works(node, way):
    """systemd#34554"""
    _, bare, dns = await begin_drain(node)
    assert await node.cluster.cordoned()
    if way == "signal":
        await node.logind.announce(active=False)
    else:
        node.logind.preparing = False
    await node.returned()
    await node.protected()
    assert (bare.running, dns.signals) == (True, [])
    assert (await node.agent.command("report", "-o", "json")).json()["result"] == "cancelled"

    again = await node.run(pods.replica("again"))
    await node.protected()
    bare.finish()  # only now, since the agent counts its object whether it runs or not
    await until("its exit", lambda: not bare.running)
    await node.shut_down()
    assert_drained_in_order(node, [again, dns])
    assert await node.cluster.cordoned()


@pytest.mark.extended
async def test_a_cancellation_after_the_release_takes_a_new_lock(node):
    await node.run_all(pods.mixed())
    await node.protect()
    await node.shut_down()
    await node.logind.announce(active=False)
    await node.returned()
    await until("a new lock", lambda: len(node.logind.locks) == 1)


@pytest.mark.extended
async def test_a_shutdown_that_has_gone_past_logind_is_no_cancellation(node):
    _, bare, dns = await begin_drain(node)
    node.logind.preparing, node.systemd.state = False, "stopping"
    asked = len(node.systemd.calls)
    await until("two polls", lambda: len(node.systemd.calls) >= asked + 2)
    node.agent.process.signal(signal.SIGTERM)
    bare.finish()
    assert await node.agent.process.wait() == 0
    await node.released()
    assert_drained_in_order(node, [bare, dns])
    assert node.journal.said("drain-cancelled") == []


async def test_after_kill_9_the_host_stays_held_and_nothing_is_repeated(node):
    """kubernetes#122674"""
    web, bare, dns = await begin_drain(node)
    await recorded(node, bare)
    began = (await node.agent.command("report", "-o", "json")).json()["startedAt"]
    await node.agent.process.kill()
    await node.agent.start()
    await node.journal.awaits("drain-resumed")
    await node.agent.shows("Draining")
    report = (await node.agent.command("report", "-o", "json")).json()
    assert (report["startedAt"], report["result"]) == (began, "running")
    assert node.logind.releases == []

    bare.finish()
    await node.released()
    assert_drained_in_order(node, [web, bare, dns])
    assert bare.executed == [["flush"]]
    assert len(node.cluster.requests("create pods/eviction")) == 1
    assert len(node.journal.said("drain-started")) == 1


@pytest.mark.extended
async def test_a_shutdown_that_was_cancelled_while_the_agent_was_dead_is_undone(node):
    _, _, dns = await begin_drain(node)
    await node.agent.process.kill()
    await node.logind.announce(active=False)
    await node.agent.start()
    await node.returned()
    await node.protected()
    assert dns.signals == []


async def test_a_cancellation_is_seen_before_a_restarted_agent_stops_anything_more(node):
    _, bare, dns = await begin_drain(node)
    await node.agent.process.kill()
    await node.logind.announce(active=False)
    bare.finish()
    await node.agent.start()
    await node.returned()
    assert dns.signals == []


async def test_power_lost_in_mid_drain_still_ends_in_an_uncordoned_node(node):
    await begin_drain(node)
    await until("the saved report", node.scratch("/var/lib/nodegrace/reports/000001.json").exists)
    await node.power_cycle()
    assert await node.cluster.cordoned()
    await node.agent.start()
    await node.returned()
    assert (await node.agent.command("report", "-o", "json")).json()["result"] == "interrupted"
    assert len(node.journal.said("drain-started")) == 1


@pytest.mark.extended
async def test_an_agent_that_is_told_to_stop_in_mid_drain_still_undoes_a_cancelled_one(node):
    await begin_drain(node)
    node.agent.process.signal(signal.SIGTERM)
    await until("the wait to begin", lambda: "EXTEND_TIMEOUT_USEC" in node.agent.notified)
    await node.logind.announce(active=False)
    assert await node.agent.process.wait() == 0
    assert (node.kubelet.running, await node.cluster.marks()) == (True, set())


async def test_a_shutdown_that_fails_at_once_drains_nothing(node):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    await asyncio.gather(node.logind.announce(), node.logind.announce(active=False))
    assert (await node.agent.command("status", "-o", "json")).json()["state"] == "protected"
    assert_untouched(node, containers)


async def test_a_soft_reboot_puts_the_node_back_and_kills_nothing(node):
    await node.run_all(pods.mixed())
    await node.protect()
    node.systemd.state = "stopping"
    assert await node.agent.stop() == 0
    await node.released()
    node.systemd.state = "running"  # the boot ID and /run stay as they were
    node.kubelet.start()
    again = await node.run(pods.daemon("again"))
    await node.agent.start()
    await node.returned()
    await until("a new lock", lambda: node.logind.locks)
    assert await node.agent.stop() == 0
    assert (again.running, again.signals) == (True, [])


@pytest.mark.parametrize("log", ["", '{"version": 2, "head": {}}'], ids=["empty", "newer"])
async def test_a_drain_whose_log_cannot_be_read_is_undone(node, log):
    await node.protect()
    await node.agent.command("drain", "--all")
    await node.agent.process.kill()
    node.scratch.write("/run/nodegrace/drain.jsonl", log)
    await node.agent.start()
    await node.journal.awaits("degraded", "The log of the last drain cannot be read")
    await node.returned()


@pytest.mark.extended
async def test_a_crash_with_a_bad_settings_file_on_disk_still_ends_the_drain(node):
    containers = _, bare, _ = await begin_drain(node)
    await recorded(node, bare)
    node.configure(shutdownGracePeriod="soon")
    node.scratch("/var/lib/nodegrace/settings.json").unlink()
    await node.agent.process.kill()
    await node.agent.start()
    await node.journal.awaits("drain-resumed")
    bare.finish()
    await node.released()
    assert_drained_in_order(node, containers)
