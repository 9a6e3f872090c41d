"""A shutdown in which nothing goes wrong, and the boot after it."""

import signal

from agent.system.events import Kind
from tests.integration.harness import pods
from tests.integration.harness.promises import assert_drained_in_order, assert_untouched
from tests.integration.harness.waiting import until

CONDITION = "GracefulNodeShutdownInProgress"


async def test_with_no_settings_the_pods_are_drained_and_the_next_boot_puts_the_node_back(node):
    """k3s#8592"""
    containers = await node.run_all(pods.mixed())
    await node.protect()
    [(what, who, _why, mode)] = node.logind.locks
    assert (what, who, mode, node.logind.limit) == ("shutdown", "nodegrace", "delay", 135)

    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert not node.kubelet.running
    assert (await node.cluster.pods()).keys() == {"bare", "logs", "dns"}
    marks = {"unschedulable", "nodegrace.io/cordoned", CONDITION, "Drained"}

    async def has_the_marks():
        return await node.cluster.marks() == marks

    assert CONDITION in await node.cluster.marks()  # this one is there before the lock goes
    await until(f"the marks {marks}", has_the_marks)
    node.systemd.state = "stopping"
    assert await node.agent.stop() == 0

    await node.power_cycle()
    await node.agent.start()
    await node.returned()
    report = await node.report()
    assert {name: (pod["method"], pod["outcome"]) for name, pod in report.items()} == {
        "web": ("evict", "exited"),
        **dict.fromkeys(("bare", "logs", "dns"), ("stop", "exited")),
    }
    assert node.journal.warnings() == []


async def test_the_journal_and_the_events_tell_the_story(node):
    await node.run_all([pods.replica("web", grace=7), pods.bare("once", restartPolicy="Never")])
    await node.protect()
    await node.shut_down()

    story = [entry for entry in node.journal.entries if "EVENT" in entry]
    story = story[story.index(node.journal.of("drain-started")[0]) :]
    web, once = f"{node.name}/web", f"{node.name}/once"
    assert [(entry["EVENT"], entry.get("POD")) for entry in story] == [
        ("drain-started", None),
        *(("step-started", None), ("pod-stopping", web), ("pod-exited", web)),
        ("kubelet-stopped", None),
        *(("step-started", None), ("pod-stopping", once), ("pod-exited", once)),
        *(("drain-finished", None), ("lock-released", None)),
    ]
    assert all(entry["MESSAGE_ID"] == Kind(entry["EVENT"]).message_id for entry in story)

    about_node, about_pods = await node.cluster.events(), await node.cluster.events(node.name)
    assert [event["reason"] for event in about_node] == ["DrainStarted", "DrainFinished"]
    assert {(event["involvedObject"]["name"], event["reason"]) for event in about_pods} == {
        ("web", "StoppedForNodeShutdown"),
        ("once", "StoppedForNodeShutdown"),
    }
    assert {event["source"]["component"] for event in about_node + about_pods} == {"nodegrace"}

    conditions = (await node.cluster.pods())["once"]["status"]["conditions"]
    assert {each["type"]: (each["status"], each["reason"]) for each in conditions} == {
        "Ready": ("False", "NodeShutdown"),
        "DisruptionTarget": ("True", "TerminationByKubelet"),
    }


async def test_an_eviction_names_the_pods_uid_and_its_final_grace(node):
    web = await node.run(pods.replica("web", grace=7))
    await node.protect()
    await node.shut_down()
    [eviction] = node.cluster.requests("create pods/eviction")
    assert eviction.body["deleteOptions"] == {
        "gracePeriodSeconds": 7,
        "preconditions": {"uid": web.uid},
    }
    assert node.cluster.requests("patch nodes")[0].at < eviction.at


async def test_the_kubelet_runs_until_it_has_released_the_volume_of_a_pod_that_has_left(node):
    async def show_in_use(*volumes):
        status = {"status": {"volumesInUse": ["kubernetes.io/iscsi/another", *volumes]}}
        await node.cluster.request("PATCH", f"{node.cluster.node_path}/status", status)

    await node.run(pods.bare("bare"))
    await show_in_use("kubernetes.io/csi/disks^gone")
    await node.protect()
    reads = len(node.cluster.requests("get nodes"))
    await node.logind.announce()
    await until("it to ask again", lambda: len(node.cluster.requests("get nodes")) > reads + 4)
    assert node.kubelet.running
    await show_in_use()
    await node.released()
    assert (node.kubelet.running, node.journal.said("volume-stuck")) == (False, [])


async def test_a_shutdown_that_bypasses_logind_gets_the_same_drain(node):
    """kubernetes#124039"""
    containers = await node.run_all(pods.mixed())
    await node.protect()
    node.systemd.state = "stopping"
    assert await node.agent.stop() == 0
    await node.released()
    assert_drained_in_order(node, containers)
    assert int(node.agent.notified["EXTEND_TIMEOUT_USEC"]) > 30e6  # the unit's TimeoutStopSec
    assert not node.scratch("/run/nodegrace/stopping").exists()


async def test_stopping_the_agent_drains_nothing(node):
    """kubernetes#124039"""
    containers = await node.run_all(pods.mixed())
    await node.protect()
    assert await node.agent.stop() == 0
    await node.released()
    assert_untouched(node, containers)
    assert await node.cluster.marks() == set()


async def test_a_shutdown_that_began_before_the_agent_did_is_drained(node):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    await node.agent.process.kill()
    await node.logind.announce()
    await node.agent.start()
    await node.released()
    assert_drained_in_order(node, containers)


async def test_a_pod_that_arrives_in_mid_drain_is_stopped_too(node):
    web = await node.run(pods.replica("web"), stubborn=True)
    await node.protect()
    await node.logind.announce()
    await until("SIGTERM", lambda: web.signals)
    late = await node.run(pods.daemon("late"))
    web.finish()
    await node.released()
    assert_drained_in_order(node, [web, late])


async def test_a_container_gets_its_images_stop_signal(node):
    proxy = await node.run(pods.bare("proxy"), stop_signal="SIGQUIT")
    await node.protect()
    await node.shut_down()
    assert proxy.signals == [signal.SIGQUIT]


async def test_with_evict_false_every_pod_stops_in_place_and_there_is_no_cordon(node):
    node.configure(evict=False)
    containers = await node.run_all(pods.mixed())
    await node.protect()
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert len(await node.cluster.pods()) == len(containers)
    assert await node.cluster.marks() - {"DrainInProgress", "Drained"} == {CONDITION}
