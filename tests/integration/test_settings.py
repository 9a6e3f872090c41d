"""Settings at a start and at a reload, and the cgroup version."""

import pytest

from tests.integration.harness import pods
from tests.integration.harness.promises import assert_untouched
from tests.integration.harness.waiting import until


@pytest.fixture
def cgroup_v1(node):
    node.scratch("/sys/fs/cgroup/cgroup.controllers").unlink()


async def test_bad_settings_get_one_message_and_exit_78(node):
    node.configure(shutdownGracePeriods="60s")
    node.agent.launch()
    assert await node.agent.process.wait() == 78
    await node.journal.awaits("settings-invalid")
    [message] = node.journal.warnings()
    assert "config.yaml" in message
    assert "shutdownGracePeriods" in message
    assert "READY" not in node.agent.notified
    await node.released()


async def test_an_agent_that_refuses_to_start_still_lifts_its_cordon(node):
    await node.protect()
    await node.shut_down()
    await node.power_cycle()
    node.configure(shutdownGracePeriod="soon")
    node.scratch("/var/lib/nodegrace/settings.json").unlink()
    node.agent.launch()
    assert await node.agent.process.wait() == 78
    assert await node.cluster.marks() == set()
    metrics = node.scratch("/run/nodegrace/nodegrace.prom").read_text()
    assert "\nnodegrace_last_drain_end_time_seconds " in metrics


async def test_a_bad_file_at_boot_leaves_the_node_protected_by_the_last_good_settings(node):
    node.configure(shutdownGracePeriod="200s")
    await node.protect()
    await node.shut_down()
    await node.power_cycle()
    node.configure(shutdownGracePeriod="soon")
    await node.protect()
    await node.journal.awaits("settings-invalid", "Using the last good settings")
    await node.agent.shows("215s; the settings file is bad")
    metrics = node.scratch("/run/nodegrace/nodegrace.prom")
    await until("the metrics", lambda: metrics.exists() and "valid 0.0" in metrics.read_text())
    assert "\nnodegrace_last_drain_end_time_seconds " in metrics.read_text()


async def test_a_reload_takes_good_settings_and_keeps_them_over_bad_ones(node):
    await node.protect()
    node.configure(shutdownGracePeriod="200s")
    node.agent.reload()
    await node.agent.shows("for up to 215s")
    assert node.logind.limit == 215
    node.configure(shutdownGracePeriod="10s", shutdownGracePeriodCriticalPods="20s")
    node.agent.reload()
    await node.journal.awaits("settings-invalid", "Keeping the old settings")
    status = (await node.agent.command("status", "-o", "json")).json()
    assert (status["wantedSeconds"], "config.yaml" in status["settings"]) == (215, True)
    assert (await node.agent.command("run", "--validate")).status == 78
    assert "the last good settings still apply" in (await node.agent.command("check")).output
    assert (node.logind.granted, node.logind.releases) == (1, [])


async def test_0s_turns_draining_off_and_gives_up_the_lock(node):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    node.configure(shutdownGracePeriod="0s")
    node.agent.reload()
    await node.released()
    await node.logind.announce()
    assert (await node.agent.command("status")).status == 1
    node.systemd.state = "stopping"
    assert await node.agent.stop() == 0
    assert_untouched(node, containers)


@pytest.mark.usefixtures("cgroup_v1")
async def test_cgroup_v1_gets_one_warning_and_one_event_a_start(node):
    await node.wire.refuse()  # the Event has to wait for the API server
    await node.agent.start()
    await node.wire.listen(node.network)
    await until("the Event", node.cluster.events)
    node.agent.reload()
    await node.journal.awaits("settings-reloaded")
    await node.logind.restart()
    await until("a new lock", lambda: node.logind.granted == 2)
    await node.agent.stop()
    [warning] = [text for text in node.journal.warnings() if "cgroup" in text]
    assert warning.startswith("cgroup v1 detected")
    assert "1.35" in warning
    [event] = await node.cluster.events()
    assert (event["type"], event["reason"]) == ("Warning", "CgroupV1")


async def test_cgroup_v2_gets_no_word(node):
    node.configure(failCgroupV1=True)
    await node.protect()
    await node.agent.stop()
    assert "cgroup" not in str(node.journal.entries)
    assert await node.cluster.events() == []


@pytest.mark.usefixtures("cgroup_v1")
async def test_fail_cgroup_v1_refuses_to_start(node):
    node.configure(failCgroupV1=True)
    node.agent.launch()
    assert await node.agent.process.wait() == 78
    assert "failCgroupV1" in await node.journal.awaits("settings-invalid")
