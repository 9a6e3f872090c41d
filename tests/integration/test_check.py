"""`nodegrace check` against a real API server and a real bus."""

import asyncio
import contextlib
import os

import pytest
from dbus_next import Variant

from agent.host.network.networkmanager import NAME as NETWORK_MANAGER
from tests.integration.harness import pods
from tests.integration.harness.bus import Peer
from tests.integration.harness.kubelet import KUBECONFIG
from tests.integration.harness.waiting import until
from tests.rig import binaries, host
from tests.unit.checks.hosts import CONFIG, PROGRAM, Host

ALPHA = "node.alpha.kubernetes.io/unreachable"
OLD_TOLERATION = {"key": ALPHA, "operator": "Exists", "effect": "NoExecute"}
RBAC = "/apis/rbac.authorization.k8s.io/v1"
WRITES = {
    "patch nodes",
    "patch nodes/status",
    "create events",
    "patch pods/status",
    "create pods/eviction",
    "delete pods",
}


async def check(node, wrapper=()):
    """The findings by id. The exit status must agree with them."""
    done = await node.agent.command("check", "-o", "json", wrapper=wrapper)
    found = {finding["id"]: finding for finding in done.json()["checks"]}
    assert done.status == bool(having(found, "fail")), done.output
    return found


def having(found, status):
    return {name for name, finding in found.items() if finding["status"] == status}


async def snapshot(node):
    budgets = f"/apis/policy/v1/namespaces/{node.name}/poddisruptionbudgets"
    return [
        await node.cluster.node(),
        await node.cluster.pods(),
        await node.cluster.events(),
        await node.cluster.events(node.name),
        (await node.cluster.request("GET", budgets))["items"],
    ]


async def apply_fix(node, finding):
    """As an administrator would, by pasting it into a shell."""
    environment = {
        "PATH": f"{binaries.kubernetes('kubectl').parent}:{os.defpath}",
        "KUBECONFIG": str(node.plane.admin_kubeconfig),
        "HOME": str(node.scratch.root),
    }
    script = ("bash", "-e", "-o", "pipefail", "-c", finding["fix"])
    await asyncio.to_thread(host.run, *script, env=environment)


async def test_a_protected_node_passes(node):
    await node.run(pods.replica("web"))
    await node.protect()
    found = await check(node)
    assert having(found, "fail") | having(found, "warn") == {"setup"}  # it is the cluster's
    protection = list(found)[: list(found).index("cgroup")]
    assert having(found, "ok") >= set(protection)


async def test_without_the_agent_the_node_is_not_protected(node):
    found = await check(node)
    assert having(found, "fail") == {"agent", "lock"}
    assert "5s (its default)" in found["logind-limit"]["message"]
    assert "the node has no pod" in found["permissions"]["message"]


async def test_the_dry_runs_are_accepted_and_change_nothing(node):
    node.configure(excludeFromLoadBalancers=True)
    await node.run(pods.replica("web"))
    await node.cluster.budget("roomy", "web", allowed=1)
    before = await snapshot(node)
    assert (await check(node))["permissions"]["status"] == "ok"

    def accepted():
        return {request.what for request in node.cluster.requests() if request.status < 300}

    await until("the audit log to show every write", lambda: accepted() >= WRITES)
    assert await snapshot(node) == before
    assert node.running() == ["web"]


@pytest.mark.parametrize("budgets", [["strict"], ["one", "two"]])
async def test_a_budget_that_forbids_the_eviction_is_no_missing_permission(node, budgets):
    await node.run(pods.replica("web"))
    for name in budgets:
        await node.cluster.budget(name, "web", allowed=0)
    assert (await check(node))["permissions"]["status"] == "ok"
    [eviction] = await until("the eviction", lambda: node.cluster.requests("create pods/eviction"))
    assert eviction.status in (429, 500)


async def use_rights(node, *rules):
    """Credentials that are not a node's, and have these rules alone."""
    user = f"user-of-{node.name}"
    role = {"metadata": {"name": user}, "rules": [{"apiGroups": [""], **rule} for rule in rules]}
    binding = {
        "metadata": {"name": user},
        "roleRef": {"kind": "ClusterRole", "name": user},
        "subjects": [{"kind": "User", "name": user}],
    }
    await node.cluster.request("POST", f"{RBAC}/clusterroles", role)
    await node.cluster.request("POST", f"{RBAC}/clusterrolebindings", binding)
    issued = node.plane.pki.issue(user, f"/CN={user}")
    node.write_kubeconfig(
        {"client-certificate": str(issued.certificate), "client-key": str(issued.key)}
    )

    async def in_force():
        asked = {"user": user, "resourceAttributes": {"verb": "list", "resource": "pods"}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return (await node.cluster.request("POST", reviews, {"spec": asked}))["status"]["allowed"]

    await until("the role to take effect", in_force)


async def test_each_missing_permission_is_named(node):
    await node.run(pods.replica("web"))
    await use_rights(node, {"resources": ["pods"], "verbs": ["list"]})
    finding = (await check(node))["permissions"]
    assert finding["status"] == "fail"
    assert finding["message"].startswith(
        "not allowed to watch pods, read the Node, set the Node's condition, post Events, "
        "set pods' conditions, cordon the Node, evict pods, delete pods: "
    )


async def test_a_node_that_evicts_nothing_needs_no_right_to(node):
    await node.run(pods.replica("web"))
    await use_rights(
        node,
        {"resources": ["pods", "nodes"], "verbs": ["get", "list", "watch"]},
        {"resources": ["pods/status", "nodes/status", "events"], "verbs": ["create", "patch"]},
    )
    refused = "not allowed to cordon the Node, evict pods, delete pods: "
    assert (await check(node))["permissions"]["message"].startswith(refused)
    node.configure(evict=False)
    assert (await check(node))["permissions"]["status"] == "ok"


async def test_an_expired_certificate_fails_and_what_needs_the_api_is_skipped(node):
    node.write_kubeconfig(node.issue_certificate(days=-1))
    found = await check(node)
    assert (found["api"]["status"], found["route"]["status"]) == ("fail", "ok")
    assert "expired" in found["api"]["fix"]
    assert having(found, "skip") >= {"permissions", "pod-grace", "lost-pods", "alpha-taints"}


async def test_no_route_and_no_runtime_are_told_apart(node):
    node.write_kubeconfig(node.user, server="https://192.0.2.1:6443")
    await node.runtime.stop()
    found = await check(node)
    assert having(found, "fail") >= {"api", "route", "runtime"}
    assert found["route"]["message"] == "there is no route to 192.0.2.1"


async def test_what_is_closed_to_the_user_is_skipped(node):
    await node.protect()
    for closed in (KUBECONFIG, "/run/containerd/containerd.sock"):
        node.scratch(closed).chmod(0)
    # Root without its capabilities: it obeys modes, and can still read the checkout.
    found = await check(node, wrapper=("setpriv", "--bounding-set=-all", "--inh-caps=-all"))
    assert having(found, "fail") == set()
    assert found["lock"]["status"] == "ok"
    for name in ("api", "permissions", "runtime"):
        assert (found[name]["status"], found[name]["fix"]) == ("skip", "Run this as root.")


async def test_pods_are_judged_as_the_api_server_has_them(node):
    cni = {"metadata": {"labels": {"k8s-app": "cilium"}}, "hostNetwork": True}
    once = pods.bare("once", restartPolicy="Never")
    await node.run_all([pods.replica("db", grace=600), once, pods.daemon("cni", **cni)])
    await node.run(pods.critical("dns", grace=1))
    await node.cluster.run_pod(pods.bare("done", restartPolicy="Never"))
    await node.cluster.set_phase("done", "Succeeded")
    found = await check(node)
    assert f"{node.name}/db (" in found["pod-grace"]["message"]
    assert f"{node.name}/once (" in found["lost-pods"]["message"]
    assert "/done" not in found["lost-pods"]["message"]
    assert found["stop-order"]["message"].endswith(f"/cni does not outlive {node.name}/dns")


async def test_the_commands_mend_a_bare_pod_and_the_node(node):
    await node.run(pods.bare("patient", tolerations=[OLD_TOLERATION]))
    await node.run(pods.bare("hasty", tolerations=[OLD_TOLERATION | {"tolerationSeconds": 20}]))
    kept = {"key": "dedicated", "effect": "NoSchedule"}
    taints = [{"key": ALPHA, "effect": "NoExecute"}, kept]
    await node.cluster.request("PATCH", node.cluster.node_path, {"spec": {"taints": taints}})
    found = await check(node)
    for name in ("alpha-tolerations", "alpha-taints"):
        assert found[name]["status"] == "warn"
        await apply_fix(node, found[name])
    assert having(await check(node), "ok") >= {"alpha-tolerations", "alpha-taints"}
    assert (await node.cluster.node())["spec"]["taints"] == [kept]


async def test_the_command_mends_a_deployments_template(node):
    pod = pods.replica("web-5d4f-x", tolerations=[OLD_TOLERATION])
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod["spec"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    path = f"/apis/apps/v1/namespaces/{node.name}/deployments"
    await node.cluster.request("POST", path, {"metadata": {"name": "web"}, "spec": spec})
    pod["metadata"]["labels"]["pod-template-hash"] = "5d4f"
    pod["metadata"]["ownerReferences"][0]["name"] = "web-5d4f"
    await node.run(pod)
    await apply_fix(node, (await check(node))["alpha-tolerations"])
    mended = (await node.cluster.request("GET", f"{path}/web"))["spec"]["template"]["spec"]
    assert mended["tolerations"] == [OLD_TOLERATION | {"key": "node.kubernetes.io/unreachable"}]


async def test_the_kubelet_is_judged_by_the_flags_that_its_unit_will_give_it(node):
    start = [PROGRAM, [PROGRAM, f"--config={CONFIG}", "$MORE"], False, 0, 0, 0, 0, 0, 0, 0]
    unit = {
        "LoadState": Variant("s", "loaded"),
        "UnitFileState": Variant("s", "enabled"),
        "NeedDaemonReload": Variant("b", False),
        "ExecStart": Variant("a(sasbttttuii)", [start]),
        "EnvironmentFiles": Variant("a(sb)", [["/etc/default/kubelet", True]]),
    }
    node.systemd.do_getall = lambda _: ("a{sv}", [unit])
    Host(node.scratch.root).write("/etc/default/kubelet", "MORE=--cpu-manager-policy=dynamic\n")
    found = await check(node)
    assert having(found, "fail") == {"agent", "lock", "cpu-manager"}
    assert "the flag --cpu-manager-policy" in found["cpu-manager"]["fix"]


class NetworkManager(Peer):
    """One active connection for each value of down-on-poweroff."""

    name = NETWORK_MANAGER
    CHOICES = (("yes", 1), ("no", 0), ("default", None))

    def do_get(self, call):
        if call.body[1] == "ActiveConnections":
            return "v", [Variant("ao", [f"/active/{name}" for name, _ in self.CHOICES])]
        return "v", [Variant("o", call.path.replace("active", "profile"))]

    def do_getsettings(self, call):
        name = call.path.removeprefix("/profile/")
        own = {"id": Variant("s", name), "uuid": Variant("s", f"uuid-{name}")}
        if (choice := dict(self.CHOICES)[name]) is not None:
            own["down-on-poweroff"] = Variant("i", choice)
        return "a{sa{sv}}", [{"connection": own}]


async def test_down_on_poweroff_is_read_from_each_profile_and_then_from_the_defaults(node):
    async def taken_down():
        message = (await check(node))["network-manager"]["message"]
        return message.partition(" takes ")[2].partition(" down ")[0]

    await node.stop_bus()
    rules = f'<allow own="{NETWORK_MANAGER}"/><allow send_destination="{NETWORK_MANAGER}"/>'
    node.bus.policy += f'<policy context="default">{rules}</policy>'
    await node.start_bus()
    async with contextlib.AsyncExitStack() as stack:
        manager = NetworkManager(node.bus)
        await manager.connect()
        stack.push_async_callback(manager.disconnect)
        setting = "[connection]\nconnection.down-on-poweroff="
        node.scratch.write("/usr/lib/NetworkManager/conf.d/z.conf", f"{setting}1\n")
        assert await taken_down() == "yes, default"
        node.scratch.write("/etc/NetworkManager/conf.d/a.conf", f"{setting}0\n")
        assert await taken_down() == "yes"
