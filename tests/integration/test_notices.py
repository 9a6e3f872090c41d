"""The clouds' notices, from a mock on loopback. No test names a real metadata address."""

import asyncio
import time

import aiohttp
import pytest

from agent.notices import aws, azure, gce
from agent.notices.metadata import Metadata, MetadataError
from tests.integration.harness import pods
from tests.integration.harness.clouds import serving
from tests.integration.harness.waiting import until
from tests.rig.clouds import MACHINE

DUE = 2_000_000_000


@pytest.fixture
def clouds():
    with serving() as started:
        yield started


@pytest.fixture
async def metadata(clouds):
    async with aiohttp.ClientSession() as session:
        yield Metadata(session, clouds.endpoint)


async def due(reader):
    return [notice.due for notice in await reader()]


async def test_aws_has_no_spot_notice_until_it_has_and_its_token_expires(clouds, metadata):
    spot, *_ = aws.readers(metadata)
    assert await due(spot) == []
    clouds.set(spot=DUE)
    clouds.tokens.clear()
    assert await due(spot) == await due(spot) == [DUE]
    assert len(clouds.tokens) == 1


async def test_aws_events_that_are_over_do_not_count(clouds, metadata):
    states = ("completed", "active", "canceled")
    clouds.set(scheduled=[("system-reboot", state, DUE + n) for n, state in enumerate(states)])
    assert await due(aws.readers(metadata)[1]) == [DUE + 1]


async def test_gce_is_asked_with_a_long_poll_and_a_migration_is_no_notice(clouds, metadata):
    preemption, maintenance = gce.readers(metadata)
    clouds.set(maintenance_event="MIGRATE_ON_HOST_MAINTENANCE")
    assert await due(preemption) == await due(maintenance) == []
    polling = asyncio.create_task(due(preemption))
    await until("the long poll", lambda: "wait_for_change=true" in clouds.seen[-1])
    assert not polling.done()
    began = time.time()
    clouds.set(preempted="TRUE", maintenance_event="TERMINATE_ON_HOST_MAINTENANCE")
    assert began + 30 <= (await polling)[0] <= time.time() + 30
    # The change came between two requests.
    assert began + 60 <= (await due(maintenance))[0] <= time.time() + 60


@pytest.mark.parametrize(
    ("kind", "saw_it_come", "lead_time"),
    [("g2-standard-4", True, 3600), ("g2-standard-4", False, 60), ("g1-small", True, 60)],
)
async def test_gce_gives_an_hour_only_to_a_gpu_machine_that_saw_the_notice_come(
    clouds, metadata, kind, saw_it_come, lead_time
):
    maintenance = gce.readers(metadata)[1]
    assert not saw_it_come or await due(maintenance) == []
    clouds.set(machine_type=f"projects/1/machineTypes/{kind}")
    clouds.set(maintenance_event="TERMINATE_ON_HOST_MAINTENANCE")
    assert await due(maintenance) == [pytest.approx(time.time() + lead_time, abs=20)]


async def test_auto_scalings_termination_is_taken_at_its_shortest(clouds, metadata):
    reader = aws.readers(metadata)[2]
    for state in (None, "InService", "Standby", "Warmed:Running"):
        clouds.set(target_lifecycle_state=state)
        assert await due(reader) == []
    began = time.time()
    clouds.set(target_lifecycle_state="Terminated")
    [at] = await due(reader)
    assert (began + 30 <= at <= time.time() + 30, await due(reader)) == (True, [at])
    clouds.set(garbled=True)
    with pytest.raises(MetadataError, match="cannot be understood"):
        await reader()


async def test_of_the_aws_events_from_before_the_boot_only_a_reboot_is_past(clouds, metadata):
    clouds.set(scheduled=[(code, "active", 1) for code in ("system-reboot", "instance-stop")])
    assert [each.is_past for each in await aws.readers(metadata)[1]()] == [True, False]


@pytest.mark.parametrize(
    ("source", "machines", "ours"),
    [("User", MACHINE, True), ("User", f"{MACHINE} other", False), ("Platform", MACHINE, False)],
)
async def test_only_a_users_event_for_this_machine_alone_can_be_approved(
    clouds, metadata, source, machines, ours
):
    clouds.set(events=[("Reboot", machines, DUE)], source=source)
    [notice] = await azure.readers(metadata)[0]()
    assert bool(notice.approve) is ours


async def test_azure_freezes_and_other_machines_events_do_not_count(clouds, metadata):
    events = [
        ("Freeze", MACHINE, DUE),
        ("Reboot", f"{MACHINE}0", DUE),
        ("Preempt", MACHINE, DUE + 1),
    ]
    clouds.set(events=events)
    assert await due(azure.readers(metadata)[0]) == [DUE + 1]


async def test_an_azure_event_that_had_started_before_the_boot_drains_nothing(clouds, metadata):
    (reader,) = azure.readers(metadata)
    clouds.set(events=[("Reboot", MACHINE, None)])
    assert [each.is_past for _ in range(2) for each in await reader()] == [True, True]
    clouds.set(events=[("Redeploy", MACHINE, None)])
    assert [each.is_past for each in await reader()] == [False]


@pytest.mark.parametrize("cloud", [aws, gce, azure])
@pytest.mark.parametrize("status", [429, 500])
async def test_a_failure_is_not_taken_for_no_notice(clouds, metadata, cloud, status):
    clouds.set(failing=status)
    for reader in cloud.readers(metadata):
        with pytest.raises(MetadataError) as failure:
            await reader()
        assert failure.value.retry_after == 1


@pytest.mark.parametrize("cloud", [aws, azure])
async def test_nor_is_a_garbled_answer(clouds, metadata, cloud):
    clouds.set(garbled=True)
    with pytest.raises(MetadataError, match="cannot be understood"):
        await cloud.readers(metadata)[0]()


@pytest.fixture
async def warned(node):
    with serving(node.network.entered) as clouds:
        sources = ("aws", "gce", "azure")
        node.configure(notices={name: {"endpoint": clouds.endpoint} for name in sources})
        yield clouds
        await node.agent.stop()


@pytest.mark.parametrize(
    ("notice", "withdrawal"),
    [
        (lambda at: {"spot": at}, {"spot": None}),
        pytest.param(
            lambda _: {"preempted": "TRUE"}, {"preempted": "FALSE"}, marks=pytest.mark.extended
        ),
        pytest.param(
            lambda at: {"events": [("Preempt", MACHINE, at)]},
            {"events": []},
            marks=pytest.mark.extended,
        ),
    ],
    ids=["aws", "gce", "azure"],
)
async def test_a_notice_drains_the_node_and_its_withdrawal_returns_it(
    node, warned, notice, withdrawal
):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    warned.set(**notice(time.time() + 45))
    await node.agent.shows("Drained")
    assert all(each.stopped_gracefully for each in containers)
    report = (await node.agent.command("report", "-o", "json")).json()
    assert (report["trigger"], report["all"]) == ("notice", True)
    assert report["availableSeconds"] < 45
    warned.set(failing=429)
    await node.journal.awaits("degraded", "Cannot read the notices")
    assert await node.cluster.cordoned()
    warned.set(failing=0, **withdrawal)
    await node.returned()


async def test_a_distant_notice_keeps_the_budgets_and_one_days_away_does_nothing(node, warned):
    web, logs = await node.run_all([pods.replica("web"), pods.daemon("logs")])
    warned.set(scheduled=[("system-reboot", "active", time.time() + 3 * 86400)])
    await node.protect()
    await until("two looks", lambda: sum("scheduled" in path for path in warned.seen) > 2)
    assert not node.journal.of("drain-started")
    warned.set(events=[("Redeploy", MACHINE, time.time() + 600)])
    await node.agent.shows("Drained")
    assert (web.stopped_gracefully, logs.running, node.kubelet.running) == (True, True, True)
    assert "keeps the budgets" in node.journal.said("drain-started")[0]


async def test_a_users_azure_event_is_approved_once_every_pod_has_stopped(node, warned):
    web = await node.run(pods.replica("web"))
    logs = await node.run(pods.daemon("logs"), stubborn=True)
    await node.protect()
    warned.set(events=[("Reboot", MACHINE, time.time() + 900)], source="User")
    await until("the last pod's signal", lambda: logs.signals)
    await looks(warned, "scheduledevents")
    assert (web.stopped_gracefully, warned.approved) == (True, [])
    logs.finish()
    await until("the approval", lambda: warned.approved)
    await node.agent.restart(node.systemd)
    await looks(warned, "scheduledevents")
    assert (warned.approved, node.kubelet.running) == ([f"Reboot-{MACHINE}"], False)
    warned.set(events=[])
    await node.returned()


async def looks(clouds, name):
    before = len(clouds.seen)
    await until("two looks", lambda: sum(name in path for path in clouds.seen[before:]) >= 2)


@pytest.mark.extended
async def test_an_event_that_is_long_overdue_gives_the_pods_their_time_and_keeps_the_lease(
    node, warned
):
    leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    await node.cluster.request("POST", leases, {"metadata": {"name": node.name}, "spec": {}})
    await node.run(pods.bare("bare"))
    await node.protect()
    warned.set(scheduled=[("instance-stop", "active", time.time() - 600)])
    await node.agent.shows("Drained")
    report = (await node.agent.command("report", "-o", "json")).json()
    renewals = len(node.cluster.requests("patch leases"))
    await until("the Lease", lambda: len(node.cluster.requests("patch leases")) > renewals + 1)
    assert (report["availableSeconds"], node.kubelet.running) == (135, False)
    warned.set(scheduled=[("instance-stop", "completed", time.time() - 600)])
    await node.returned()
