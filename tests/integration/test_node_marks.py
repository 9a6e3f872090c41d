"""Disruption budgets, and what the agent sets on the Node and later takes off."""

import pytest

from tests.integration.harness import pods
from tests.integration.harness.waiting import until

EXCLUSION = "node.kubernetes.io/exclude-from-external-load-balancers"


async def administer(node, unschedulable):
    patch = {"spec": {"unschedulable": unschedulable}}
    await node.cluster.request("PATCH", node.cluster.node_path, patch)


@pytest.mark.extended
async def test_a_budget_is_honoured_until_it_allows_the_eviction(node):
    web = await node.run(pods.replica("web"))
    await node.cluster.budget("one", "web", allowed=0)
    await node.protect()
    await node.logind.announce()
    await node.journal.awaits("budget-waiting")
    assert web.signals == []
    await node.cluster.budget("one", "web", allowed=1)
    await node.released()
    assert web.stopped_gracefully
    assert node.cluster.requests("create pods/eviction")[-1].status == 201
    assert node.journal.said("budget-overridden") == []


@pytest.mark.parametrize(
    ("budgets", "refusal"),
    [pytest.param({"a": 0}, 429, id="unmeetable"), pytest.param({"a": 1, "b": 1}, 500, id="two")],
)
async def test_a_budget_that_never_allows_it_costs_the_pod_no_grace(node, budgets, refusal):
    """kured#63, karpenter#2350"""
    node.configure(shutdownGracePeriod="9s", shutdownGracePeriodCriticalPods="0s")
    web = await node.run(pods.replica("web", grace=5), stubborn=True)
    for name, allowed in budgets.items():
        await node.cluster.budget(name, "web", allowed)
    await node.protect()
    await node.logind.announce()
    await until("SIGTERM", lambda: web.signals)
    pod = (await node.cluster.pods())["web"]
    assert pod["metadata"]["deletionGracePeriodSeconds"] == 5
    assert "DisruptionTarget" in [each["type"] for each in pod["status"]["conditions"]]
    assert {each.status for each in node.cluster.requests("create pods/eviction")} == {refusal}
    web.finish()
    await node.released()
    assert web.stopped_gracefully
    assert (await node.report())["web"]["budgetOverridden"]
    assert f"budget overridden for {node.name}/web" in await node.journal.awaits("drain-finished")


async def test_the_cordon_is_lifted_however_late_the_api_returns(node):
    """kured#63, karpenter#2350"""
    node.configure(logging={"verbosity": 2})
    await node.protect()
    await node.shut_down()
    await node.power_cycle()
    await node.wire.refuse()
    await node.agent.start()

    def retries():
        return sum("Trying again" in entry["MESSAGE"] for entry in node.journal.entries)

    await until("failed attempts", lambda: retries() >= 4)
    assert await node.cluster.cordoned()
    await node.wire.listen(node.network)
    await node.returned()
    assert "cordon" in await node.journal.awaits("node-returned")


@pytest.mark.parametrize("when", ["before", "while it is down"])
async def test_an_administrators_cordon_stays(node, when):
    """talos#13802"""
    await administer(node, when == "before")
    await node.protect()
    await node.shut_down()
    await node.power_cycle()
    if when != "before":
        await administer(node, False)
        await administer(node, True)
    await node.agent.start()
    await node.journal.awaits("node-returned")
    assert await node.cluster.marks() == {"unschedulable"}


async def test_load_balancers_get_their_label_and_time_before_the_first_eviction(node):
    """aws-node-termination-handler#858"""
    node.configure(excludeFromLoadBalancers=True, loadBalancerSettleTime="1s")
    await node.run(pods.replica("web"))
    await node.protect()
    await node.shut_down()
    [labelling] = [each for each in node.cluster.requests("patch") if EXCLUSION in str(each.body)]
    [eviction] = node.cluster.requests("create pods/eviction")
    assert eviction.at - labelling.at >= 1
    assert EXCLUSION in await node.cluster.marks()
    await node.power_cycle()
    await node.agent.start()
    await node.returned()


@pytest.mark.extended
async def test_somebody_elses_load_balancer_label_stays(node):
    node.configure(excludeFromLoadBalancers=True)
    patch = {"metadata": {"labels": {EXCLUSION: ""}}}
    await node.cluster.request("PATCH", node.cluster.node_path, patch)
    await node.protect()
    await node.shut_down()
    await node.logind.announce(active=False)
    await node.journal.awaits("node-returned", "cordon")
    assert await node.cluster.marks() == {EXCLUSION}


async def test_after_the_boot_the_cordon_stays_until_the_kubelet_has_reported_in(node):
    async def report_in():
        boot_id = node.scratch("/proc/sys/kernel/random/boot_id").read_text().strip()
        status = {"status": {"nodeInfo": {"bootID": boot_id}}}
        await node.cluster.request("PATCH", f"{node.cluster.node_path}/status", status)

    await report_in()
    await node.protect()
    await node.shut_down()
    await node.power_cycle()
    asked = len(node.cluster.requests("get nodes"))
    await node.agent.start()
    await until("several looks", lambda: len(node.cluster.requests("get nodes")) > asked + 3)
    assert await node.cluster.cordoned()
    await report_in()
    await node.returned()
