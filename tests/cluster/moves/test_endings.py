"""However a move ends, the Deployment has its own number of pods, and owns them all."""

import pytest

from tests.cluster.harness.ingress import MARK, Shop, has_controller
from tests.cluster.harness.kubelet import READY_AFTER
from tests.integration.harness.waiting import until
from tests.rig.admission import annotating_webhook

extended = pytest.mark.extended


@pytest.fixture
async def shop(granted):
    return await Shop.open(granted)


async def in_mid_move(shop, replicas=1, *flags):
    """A drain has taken the pods out, and their replacements have no room yet."""
    shop.deploy("web", replicas, ready_after=0.2)
    await shop.ready(room=False)
    names = {pod["metadata"]["name"] for pod in shop.pods()}
    command = shop.home.agent.begin("drain", *flags)
    await shop.taken_out(replicas)
    await until("the replacements", lambda: len(shop.pods()) == 2 * replicas, every=0.1)
    return command, names


async def names_left(shop):
    return {pod["metadata"]["name"] for pod in await shop.left_nothing()}


async def lose_power(shop):
    await shop.home.agent.process.kill()
    shop.home.agent.empty_store()
    await shop.home.kubelet.lose_power()


async def boot(shop):
    shop.home.scratch.new_boot()
    shop.home.kubelet.start()
    await shop.home.agent.start()


@extended
async def test_resume_has_put_the_pods_back_when_it_returns(shop):
    _, names = await in_mid_move(shop, 2)
    assert (await shop.home.agent.command("resume")).status == 0
    own = [pod for pod in shop.pods() if pod["metadata"]["name"] in names]
    assert [(has_controller(each), MARK in each["metadata"]["annotations"]) for each in own] == [
        (True, False)
    ] * 2
    assert await names_left(shop) == names


@extended
async def test_the_removal_of_the_package_needs_no_agent_to_put_a_pod_back(shop):
    _, names = await in_mid_move(shop)
    await shop.home.agent.process.kill()
    assert (await shop.home.agent.command("resume", "--direct")).status == 0
    assert await names_left(shop) == names


@extended
async def test_an_agent_that_crashes_goes_on_with_the_move(shop):
    command, _ = await in_mid_move(shop)
    await shop.home.agent.process.kill()
    await shop.home.agent.start()
    shop.set_room(True)
    assert (await command.wait(), await shop.covers()) == (0, {"web": ("moved", "")})
    await shop.left_nothing()


@extended
async def test_after_a_power_cut_the_pod_is_put_back(shop):
    _, names = await in_mid_move(shop)
    await lose_power(shop)
    await boot(shop)
    # Neither pod is ready yet, so the ReplicaSet may keep either.
    assert (len(await names_left(shop)), len(names)) == (1, 1)


async def test_after_a_power_cut_a_replacement_that_serves_is_kept(shop):
    _, names = await in_mid_move(shop)
    await lose_power(shop)
    shop.set_room(True)
    await until("the replacement", shop.serving_away, every=0.1)
    await boot(shop)
    assert await names_left(shop) == set(shop.away.ready_pods()) != names
    assert "deleted, since" in shop.home.journal.said("pod-move-ended")[0]


@extended
@pytest.mark.parametrize("ending", ["it goes on", "resume"])
@pytest.mark.parametrize("change", ["rolled", "scaled up", "scaled down", "scaled to 0", "deleted"])
async def test_a_deployment_that_changes_in_mid_move(shop, change, ending):
    shop.home.configure(replacementWait="2s")
    shop.home.agent.reload()
    command, names = await in_mid_move(shop, 2)
    if ending == "resume":
        await shop.home.agent.process.kill()
    number = shop.replicas["web"] = {"rolled": 2, "scaled up": 3, "scaled down": 1}.get(change, 0)
    if change == "deleted":
        shop.api.delete(shop.deployment("web"), propagationPolicy="Background")
        await until("the others to go", lambda: len(shop.pods()) <= 2, every=0.1)
    else:
        newer = {"template": {"metadata": {"annotations": {READY_AFTER: "0.3"}}}}
        spec = newer | {"revisionHistoryLimit": 0} if change == "rolled" else {"replicas": number}
        shop.api.patch(shop.deployment("web"), {"spec": spec})
    shop.set_room(True)
    if ending == "resume":
        await until("the new pods", lambda: shop.serving_away() == number, every=0.2)
        assert (await shop.home.agent.command("resume", "--direct")).status == 0
    else:
        assert await command.wait() == 0, command.output.read_text()
    assert names.isdisjoint(await names_left(shop))


@extended
async def test_a_webhook_that_gets_the_patch_refused_leaves_the_freeze(shop):
    shop.deploy("web")
    await shop.ready()
    async with annotating_webhook(shop.site.plane, shop.site.namespace):
        done = await shop.home.agent.command("drain")
    [(cover, reason)] = (await shop.covers()).values()
    assert (done.status, cover) == (0, "kept-running")
    assert "a move changes nothing but a label" in reason
    await shop.left_nothing()


async def limit_pods(shop, most):
    path = f"/api/v1/{shop.space}/resourcequotas"
    shop.api.create(path, {"metadata": {"name": "pods"}, "spec": {"hard": {"pods": str(most)}}})
    await until("the quota", lambda: shop.api.get(f"{path}/pods")["status"].get("used"), 0.1)


@extended
async def test_under_a_quota_that_forbids_one_more_pod_it_is_put_back_and_evicted(shop):
    shop.home.configure(replacementWait="3s")
    shop.home.agent.reload()
    shop.deploy("web", ready_after=0.2)
    await shop.site.budget("web", maxUnavailable=1)
    await shop.ready()
    await limit_pods(shop, 1)
    done = await shop.home.agent.command("drain", "--no-keep-budgets")
    [pod] = (await shop.home.report()).values()
    assert (done.status, pod["budgetOverridden"], pod["cover"]) == (0, False, "not-covered")
    await shop.left_nothing()


@extended
async def test_under_a_quota_with_room_for_one_the_replicas_go_one_by_one(shop):
    shop.deploy("web", 3, ready_after=0.2)
    await shop.ready()
    await limit_pods(shop, 4)
    async with shop.under_requests() as answers:
        assert (await shop.home.agent.command("drain")).status == 0
    assert set(answers["web"]) == {"home", "away"}
    assert {pod["cover"] for pod in (await shop.home.report()).values()} == {"moved"}
    await shop.left_nothing()


@extended
async def test_remove_adopts_a_pod_that_is_out_and_names_one_that_has_no_replica_set(shop):
    shop.deploy("gone", ready_after=0.2)
    shop.deploy("web", ready_after=0.2)
    await shop.ready(room=False)
    gone, web = sorted(pod["metadata"]["name"] for pod in shop.pods())
    shop.home.agent.begin("drain")
    await shop.taken_out(2)
    await shop.home.agent.process.kill()
    # Under an older policy, a pod that is out has no owner at all.
    shop.api.patch(f"/api/v1/{shop.space}/pods/{gone}", {"metadata": {"ownerReferences": None}})
    shop.api.delete(shop.deployment("gone"), propagationPolicy="Foreground")
    await until("its end", lambda: not shop.api.find(shop.deployment("gone")), every=0.1)
    done = await shop.site.kubectl("nodegrace", "setup", "--remove")
    assert (done.returncode, gone in done.stderr, web in done.stderr) == (1, True, False)
    assert f"/{web} back in its ReplicaSet" in done.stdout
    shop.api.delete(f"/api/v1/{shop.space}/pods/{gone}")
    shop.replicas["gone"] = 0
    assert await names_left(shop) == {web}
