"""A planned reboot beside the operators that guard their pods. A few lines stand in for each."""

import asyncio
import base64
import contextlib
import re
import shlex
import ssl

import pytest
from aiohttp import web

from tests.integration.harness.waiting import cancel, until
from tests.rig.api import ApiError

extended = pytest.mark.extended
CRITICAL = {"priorityClassName": "system-cluster-critical"}
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
VOLUME = {"volumes": [{"name": "data", "nfs": {"server": "192.0.2.1", "path": "/"}}]}


@pytest.fixture
async def home(site):
    """Every pod starts here, beside a bystander, until `ready` adds a second machine."""
    machine = await site.add("home")
    await site.set_up()
    await site.start()
    site.deploy("Deployment", "bystander")
    return machine


async def ready(site, number):
    await site.has_ready(number)
    await site.machines[0].agent.shows(f"Protecting {number} pod")
    return await site.add("spare")


def pinned_to(machine):
    return {"nodeName": machine.name}


def set_budget(site, name, **spec):
    path = f"/apis/policy/v1/namespaces/{site.namespace}/poddisruptionbudgets/{name}"
    site.api.patch(path, {"spec": spec})


def operate(site, condition, action):
    """An operator that acts once, when it sees `condition`."""

    async def run():
        await until("the operator's cue", condition, every=0.1)
        action()

    site.push_async_callback(cancel, asyncio.create_task(run()))


async def order_of_leaving(home, command):
    """The workloads in the order in which they stop being ready here, until the command ends."""
    before, left = {name.split("-")[0] for name in home.ready_pods()}, []

    def note():
        here = {name.split("-")[0] for name in home.ready_pods()}
        left.extend(sorted(before - here - set(left)))
        return not command.running

    await until("the command to end", note, every=0.02, patience=120)
    assert await command.wait() == 0, command.output.read_text()
    return left


@contextlib.asynccontextmanager
async def eviction_webhook(site, judge):
    """`judge` gets each eviction's pod and whether it is real, and returns whether to allow it."""

    async def review(request):
        body = await request.json()
        asked = body.pop("request")
        is_dry = asked["dryRun"] or asked["object"].get("deleteOptions", {}).get("dryRun")
        answer = {"uid": asked["uid"], "allowed": judge(asked["name"], not is_dry)}
        called.set()
        return web.json_response(body | {"response": answer})

    called, identity = asyncio.Event(), site.plane.pki.issue("guard", "/CN=g", address="127.0.0.1")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity.certificate, identity.key)
    (app := web.Application()).router.add_post("/", review)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
    authority = base64.b64encode(site.plane.pki.ca.certificate.read_bytes()).decode()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    address = f"https://127.0.0.1:{runner.addresses[0][1]}/"
    hook = {
        "name": "guard.test.invalid",
        "clientConfig": {"url": address, "caBundle": authority},
        "rules": [rule | {"resources": ["pods/eviction"]}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "NoneOnDryRun",
    }
    trial = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "none"}}

    async def applies():
        path = f"/api/v1/namespaces/{site.namespace}/pods/none/eviction?dryRun=All"
        with contextlib.suppress(ApiError):  # there is no such pod
            await asyncio.to_thread(site.api.create, path, trial)
        return called.is_set()

    try:
        site.api.create(WEBHOOKS, {"metadata": {"name": "guard"}, "webhooks": [hook]})
        await until("the webhook", applies, every=0.1)
        yield
    finally:
        site.api.delete(f"{WEBHOOKS}/guard")
        await runner.cleanup()


@pytest.mark.parametrize(
    "kind",
    ["regular", pytest.param("critical", marks=extended), pytest.param("pinned", marks=extended)],
)
async def test_a_budget_that_never_opens_evicts_nothing_and_its_remedy_works(site, home, kind):
    spec = {"regular": {}, "critical": CRITICAL, "pinned": pinned_to(home)}[kind]
    site.deploy("StatefulSet", "db", **spec)
    await site.budget("db", maxUnavailable=0)
    await ready(site, 2)
    before = set(home.ready_pods())
    command = home.reboot("--deadline=4s")
    assert (await command.wait(), set(home.ready_pods())) == (1, before)
    said = command.output.read_text()
    assert f"The budget {site.namespace}/db can never open" in said
    pasted = shlex.split(re.search(r"\(kubectl ([^()]* patch pdb [^()]*)\)", said)[1])
    assert (await site.kubectl(*pasted)).returncode == 0

    async def is_clear():
        return not (await home.dry_run())["waitingFor"]

    await until("the budget to open", is_clear)


@extended
async def test_three_pinned_pods_do_not_stop_together_under_a_budget_of_one(site, home):
    site.deploy("Deployment", "trio", replicas=3, **pinned_to(home))
    await site.budget("trio", maxUnavailable=1)
    await ready(site, 4)
    command = home.reboot("--deadline=8s")
    assert (await command.wait(), len(home.ready_pods("trio"))) == (1, 3)
    assert f"{site.namespace}/trio can never let 3 pods stop" in command.output.read_text()
    assert home.logind.asked_for == []


async def test_a_budget_that_opens_on_the_cordon(site, home):
    site.deploy("StatefulSet", "db")
    await site.budget("db", maxUnavailable=0)
    await ready(site, 2)
    command = home.reboot()

    def is_refused_under_a_cordon():
        is_cordoned = site.api.get(home.cluster.node_path)["spec"].get("unschedulable")
        return is_cordoned and home.journal.said("budget-waiting")

    operate(site, is_refused_under_a_cordon, lambda: set_budget(site, "db", maxUnavailable=1))
    assert await order_of_leaving(home, command) == ["db", "bystander"]


@extended
async def test_a_budget_that_opens_once_the_volumes_have_left(site, home):
    site.deploy("StatefulSet", "db", **VOLUME)
    site.deploy("Deployment", "engine", **pinned_to(home))
    await site.budget("engine", minAvailable=1)
    spare = await ready(site, 3)
    operate(
        site, lambda: spare.ready_pods("db"), lambda: set_budget(site, "engine", minAvailable=0)
    )
    assert (await order_of_leaving(home, home.reboot()))[:2] == ["db", "bystander"]


@extended
async def test_a_budget_that_closes_while_the_last_node_rebalances(site, home):
    site.deploy("Deployment", "osd0", **pinned_to(home))
    await site.has_ready(2)
    second = await site.add("second")
    await site.start()
    site.deploy("Deployment", "osd1", **pinned_to(second))
    await site.has_ready(3)
    await site.budget("osd1", maxUnavailable=1)
    operate(site, lambda: home.down_at, lambda: set_budget(site, "osd1", maxUnavailable=0))
    assert await home.reboot().wait() == 0
    await home.back()
    await until("the first turn to end", lambda: not site.holders(), every=0.2, patience=120)
    command = second.reboot()
    await second.agent.shows("disruption budget osd1")
    assert (second.logind.asked_for, len(second.ready_pods())) == ([], 2)
    set_budget(site, "osd1", maxUnavailable=1)
    assert await command.wait() == 0


@extended
@pytest.mark.parametrize("spec", [{}, CRITICAL], ids=["regular", "critical"])
async def test_a_webhook_whose_operator_restarts_the_pod(site, home, spec):
    site.deploy("StatefulSet", "broker", **spec)
    spare = await ready(site, 2)
    noticed = []

    def judge(name, is_real):
        if name == "broker-0" and is_real:
            noticed.append(name)
        return name != "broker-0"

    pod = f"/api/v1/namespaces/{site.namespace}/pods/broker-0"
    async with eviction_webhook(site, judge):
        operate(site, lambda: noticed, lambda: site.api.delete(pod))
        assert await order_of_leaving(home, home.reboot()) == ["broker", "bystander"]
    await until("the broker", lambda: spare.ready_pods("broker"))


async def test_a_webhook_that_relents_after_the_dry_run_ends_no_work(site, home):
    site.run_job("batch", 600)
    await ready(site, 2)
    asked = []

    def judge(name, is_real):
        asked.extend([name] * bool(is_real))
        return bool(is_real)

    async with eviction_webhook(site, judge):
        home.reboot()
        await until("a second real eviction", lambda: len(asked) > 1, every=0.2)
    pod = site.api.get(f"/api/v1/namespaces/{site.namespace}/pods/{asked[0]}")
    assert (asked[0].startswith("batch-"), "deletionTimestamp" in pod["metadata"]) == (True, False)
    assert "DisruptionTarget" not in [each["type"] for each in pod["status"]["conditions"]]
