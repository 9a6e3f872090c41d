"""Drains with an API server that is slow, gone, or says no."""

import os
import re

import pytest

from agent.host.network.routes import why_unreachable
from tests.integration.harness import pods
from tests.integration.harness.promises import assert_drained_in_order
from tests.integration.harness.waiting import until
from tests.integration.harness.wire import PORT
from tests.rig import admission, cluster, host
from tests.rig.api import ApiError
from tests.rig.network import Network

FAR_END = "198.18.8.1"
LINK_FAULTS = {
    # A new connection fails by itself. An open one hears nothing, and then netlink tells.
    "route": ("near", "address flush dev uplink", f"Network is unreachable|no route to {FAR_END}"),
    "carrier": ("far", "link set switch down", f"uplink, the link to {FAR_END}, has no carrier"),
}


async def methods(node):
    return {pod["method"] for pod in (await node.report()).values()}


@pytest.mark.parametrize(
    ("fault", "reason"),
    [("refused", "refused"), ("silent", "has not answered"), ("expired", "credentials")],
)
async def test_without_the_api_the_pods_stop_in_place_and_in_order(node, fault, reason):
    """talos#9582"""
    containers = await node.run_all(pods.mixed())
    await node.protect()
    if fault == "refused":
        await node.wire.refuse()
    elif fault == "silent":
        node.wire.silent = True
    else:
        node.issue_certificate(days=-1)
    await node.shut_down()
    assert_drained_in_order(node, containers)
    [loss] = node.journal.said("api-lost")
    assert reason in loss
    assert await methods(node) == {"stop"}


async def test_an_api_that_was_down_before_the_start_leaves_the_saved_priorities(node):
    containers = await node.run_all(pods.mixed())
    await node.protect()
    await until("the saved list", node.scratch("/var/lib/nodegrace/pods.json").exists)
    await node.agent.stop()
    await node.wire.refuse()
    await node.agent.start()
    await node.agent.shows("no API server")
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert [pod["step"] for pod in (await node.report()).values()] == [1, 2, 3, 4]


@pytest.mark.extended
async def test_with_no_api_and_no_saved_list_the_runtime_shows_the_pods(node):
    labels = {"labels": {"pod-template-generation": "1"}}
    containers = await node.run_all([pods.bare("bare"), pods.daemon("logs", metadata=labels)])
    await node.wire.refuse()
    await node.agent.start()
    await node.shut_down()
    assert_drained_in_order(node, containers)
    assert [pod["role"] for pod in (await node.report()).values()] == ["workload", "service"]


@pytest.mark.extended
async def test_a_slow_api_is_told_of_a_killed_pod_before_the_lock_goes(node):
    """kubernetes#110755"""
    web = await node.run(pods.replica("web", grace=4), stubborn=True)
    await node.protect()
    node.wire.delay = 2
    await node.shut_down()
    await node.agent.process.kill()
    assert (len(web.signals), web.process.status, node.left_running) == (1, 137, [])
    assert await node.cluster.pods() == {}
    assert [event["reason"] for event in await node.cluster.events(node.name)] == [
        "KilledForNodeShutdown"
    ]
    assert node.journal.said("api-lost") == []


async def test_403_for_a_pod_that_is_already_deleted_is_neither_failure_nor_success(node):
    """kubernetes#131241"""
    web = await node.run(pods.replica("web"), stubborn=True)
    dns = await node.run(pods.critical("dns"))
    await node.protect()
    with node.wire.lagging():
        await node.cluster.request("DELETE", f"{node.cluster.pods_path}/web?gracePeriodSeconds=0")
        await node.logind.announce()
        await until("the eviction", lambda: node.cluster.requests("create pods/eviction"))
    await node.journal.awaits("pod-stopping", "web")
    assert node.cluster.requests("create pods/eviction")[0].status in (403, 404)
    assert (await node.report())["web"]["outcome"] == "unknown"
    web.finish()
    await node.released()
    assert_drained_in_order(node, [web, dns])
    assert node.journal.warnings() == []


@pytest.mark.extended
async def test_110_pods_all_stop_when_api_traffic_is_dropped_in_mid_drain(node):
    """kubernetes#112443"""
    await node.cluster.budget("held", "held", allowed=0)
    held = {"labels": {"app": "held"}}
    early = await node.run_all(pods.replica(f"early-{n}") for n in range(50))
    late = await node.run_all(pods.replica(f"late-{n}", metadata=held) for n in range(59))
    dns = await node.run(pods.critical("dns"))
    await node.protect()
    await node.logind.announce()
    await until("the first evictions", lambda: not any(each.running for each in early))
    assert not any(each.signals for each in late)
    node.wire.silent = True
    await node.released()
    assert all(each.stopped_gracefully for each in (*early, *late, dns))
    assert dns.signalled_at > max(each.signalled_at for each in late)
    report = await node.report()
    assert {(report[each.name]["method"], report[each.name]["outcome"]) for each in late} == {
        ("stop", "exited")
    }


@pytest.fixture
async def cable(node):
    """Moves the API server to the far end of a link. Gives a way to run `ip` at either end."""
    with Network() as far:

        def ip(end, *commands):
            with {"near": node.network, "far": far}[end].entered():
                host.run("ip", "-batch", "-", stdin="\n".join(commands))

        with far.entered():
            handle = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        pair = f"link add uplink type veth peer name switch netns /proc/{os.getpid()}/fd/{handle}"
        ip("near", pair, "address add 198.18.8.2/30 dev uplink", "link set uplink up")
        os.close(handle)
        ip("far", f"address add {FAR_END}/30 dev switch", "link set switch up")
        await node.wire.refuse()
        await node.wire.listen(far, FAR_END)
        node.write_kubeconfig(node.user, f"https://{FAR_END}:{PORT}")
        yield ip


@pytest.mark.extended
@pytest.mark.parametrize("fault", LINK_FAULTS)
async def test_the_kernel_says_why_the_api_is_out_of_reach(node, cable, fault):
    end, command, reason = LINK_FAULTS[fault]
    containers = await node.run_all(pods.mixed())
    await node.protect()
    cable(end, command)
    await node.shut_down()
    assert_drained_in_order(node, containers)
    [loss] = node.journal.said("api-lost")
    assert re.search(reason, loss)


@pytest.mark.parametrize("fault", LINK_FAULTS)
async def test_a_link_that_drops_in_mid_drain_switches_to_stopping_in_place(node, cable, fault):
    end, command, reason = LINK_FAULTS[fault]
    web = await node.run(pods.replica("web"), stubborn=True)
    bare = await node.run(pods.bare("bare"))
    await node.protect()
    await node.logind.announce()
    await until("SIGTERM", lambda: web.signals)
    cable(end, command)
    web.finish()
    await node.released()
    assert_drained_in_order(node, [web, bare])
    assert re.search(reason, await node.journal.awaits("api-lost"))


@pytest.mark.usefixtures("cable")
async def test_netlink_tells_a_missing_route_from_a_working_one(node):
    await node.protect()  # by then the link is up
    with node.network.entered():
        verdicts = [await why_unreachable(each) for each in (FAR_END, "127.0.0.1", "198.18.9.1")]
    assert verdicts == [None, None, "there is no route to 198.18.9.1"]


async def test_a_policys_denial_is_waited_out_with_the_kubelet_running(node):
    guarded, web = await node.run_all([pods.replica("guarded"), pods.replica("web")])
    await node.protect()
    for manifest in admission.deny_eviction("guarded", node.name):
        await node.cluster.request("POST", cluster.collection(manifest), manifest)
    path, body = admission.trial_eviction("guarded", node.name)

    async def denied():
        try:
            await node.cluster.request("POST", path, body)
        except ApiError as error:
            return admission.DENIAL in str(error)

    await until("the policy to apply", denied, every=0.1)
    await node.logind.announce()
    await node.journal.awaits("budget-waiting", admission.DENIAL)
    await node.journal.awaits("pod-exited", "web")
    assert (guarded.signals, node.kubelet.running) == ([], True)
    await node.cluster.request("DELETE", f"{cluster.collection(manifest)}/{node.name}-guarded")
    await node.released()
    assert_drained_in_order(node, [web, guarded])
    assert await methods(node) == {"evict"}


async def test_an_api_that_comes_back_is_used_again(node):
    bare = await node.run(pods.bare("bare"), stubborn=True)
    await node.protect()
    await node.wire.refuse()
    await node.logind.announce()
    await node.journal.awaits("api-lost")
    await node.wire.listen(node.network)
    await until("the cordon", node.cluster.cordoned)
    bare.finish()
    await node.released()
    assert "DrainFinished" in [event["reason"] for event in await node.cluster.events()]
