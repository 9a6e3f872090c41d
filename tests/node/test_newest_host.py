"""Debian testing, with its containerd, systemd and Python, and gVisor."""

import pytest

from tests.integration.harness import lock
from tests.node import promises, shutdown
from tests.node.apps import TRIO, TRIO_ORDER
from tests.rig import cluster, debian, deploy, gvisor, host
from tests.rig.agent import Agent
from tests.rig.apps import App
from tests.rig.binaries import KUBERNETES, OLDEST_KUBERNETES
from tests.rig.evidence import RECORDS_FOLDER

pytestmark = pytest.mark.extended

GVISOR = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "gvisor"},
    "handler": "runsc",
}
# This runsc takes a new kernel's every network namespace for the host's, and refuses to use it.
ADD_HANDLER = """
echo 'runsc_config = {network = "none"}' >/etc/containerd/runsc.toml
cat >>/etc/containerd/config.toml <<END
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
  runtime_type = "io.containerd.runsc.v1"
  options = {TypeUrl = "io.containerd.runsc.v1.options", ConfigPath = "/etc/containerd/runsc.toml"}
END
systemctl restart containerd
"""
FIRE_THE_TIMER = """
touch /run/reboot-required
mkdir /run/systemd/system/nodegrace-reboot.timer.d
printf '[Timer]\\nOnCalendar=*:*:*\\nRandomizedDelaySec=0\\nAccuracySec=1s\\n' \
    >/run/systemd/system/nodegrace-reboot.timer.d/now.conf
systemctl daemon-reload
systemctl start nodegrace-reboot.timer
"""
SANDBOXED = {"runtime_class": "gvisor", "pod_network": True, "exits_after": 5}


@pytest.mark.parametrize("kubernetes", [OLDEST_KUBERNETES, KUBERNETES])
def test_check_passes_and_the_timers_reboot_drains_in_order_and_comes_back(guests, kubernetes):
    name = f"newest-host-{kubernetes}"
    with guests.scenario(name, TRIO, release=debian.TESTING, kubernetes=kubernetes) as node:
        versions = node.cluster.node()["status"]["nodeInfo"]
        found = {each["id"]: each["status"] for each in Agent(node).ask("check")["checks"]}
        with lock.applied(node.plane):
            down = shutdown.reboot(node, FIRE_THE_TIMER)
            after = shutdown.aftermath(node, TRIO)
            host.until("the slot", lambda: not lock.holders(node.plane), 300, every=1)
    assert versions["containerRuntimeVersion"].startswith("containerd://2.")
    assert versions["kubeletVersion"].startswith(f"v{kubernetes}")
    assert (found["kubelet-config"], "fail" in found.values()) == ("ok", False), found
    promises.assert_stopped_gracefully(down.records, TRIO)
    promises.assert_order(down.records, *TRIO_ORDER)
    promises.assert_nothing_held_systemd(down)
    assert after == shutdown.RESTORED


def events(node, app):
    """gVisor has a boot ID and a clock of its own, so only the order can be read."""
    lines = node.run(f"grep ' {app.name} ' {RECORDS_FOLDER}/log || true").splitlines()
    return [line.split()[-1] for line in lines]


def test_a_gvisor_pod_gets_its_sigterm_and_its_grace_whether_evicted_or_stopped(guests):
    apps = App("evicted", **SANDBOXED), App("stopped", "Pod", **SANDBOXED)
    programs = {"runsc": gvisor.runsc(), "containerd-shim-runsc-v1": gvisor.shim()}
    with guests.scenario("gvisor", release=debian.TESTING) as node, deploy.present(node, GVISOR):

        def ready():
            pods = [pod for pod in node.cluster.pods() if cluster.condition(pod, "Ready")]
            return len(pods) == len(apps) and all(events(node, app) for app in apps)

        for name, program in programs.items():
            node.shell.write(f"/usr/bin/{name}", program.read_bytes(), mode=0o755)
        node.run(ADD_HANDLER)
        deploy.create(node, *(app.manifest() for app in apps))
        late = host.settle(lambda: not ready(), 240, every=1)
        assert not late, [each["message"] for each in node.plane.api.items("/api/v1/events")]
        seen_from_the_host = node.run("ps -e -o comm=").split()
        shutdown.await_agent(node)
        down = shutdown.reboot(node)
        recorded = [events(node, app)[:3] for app in apps]
        report = Agent(node).ask("report")
    assert "recorder" not in seen_from_the_host
    assert recorded == [["start", "term", "exit"]] * 2
    assert [pod["outcome"] for pod in report["pods"]] == ["exited"] * 2
    assert not down.journal.saying("timed out. Killing")


@pytest.mark.parametrize("release", [debian.TESTING, 13])
def test_poweroff_now_gets_past_a_block_lock_and_the_drain_still_runs(guests, release):
    with guests.scenario(f"block-lock-{release}", TRIO, release=release) as node:
        node.run("systemd-run --quiet systemd-inhibit --what=shutdown --who=APT sleep infinity")
        host.until("the lock", lambda: "APT" in str(node.logind("call", "ListInhibitors")))
        manager = "org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager"
        assert node.shell.attempt(f"busctl call {manager} PowerOff b false").returncode
        down = shutdown.reboot(node, "nodegrace poweroff --now --in-place")
        report, after = Agent(node).ask("report"), shutdown.aftermath(node, TRIO)
    promises.assert_stopped_gracefully(down.records, TRIO)
    promises.assert_order(down.records, *TRIO_ORDER)
    assert {pod["method"] for pod in report["pods"]} == {"stop"}
    assert (report["cause"], after) == ("poweroff", shutdown.RESTORED)
