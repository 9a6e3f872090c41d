"""An operator's first day: check, plan, drain, resume, reboot and report, on a new install."""

import json
from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import TRIO
from tests.rig import cluster
from tests.rig.agent import BUS_OBJECT, Agent

pytestmark = pytest.mark.extended

NOBODY = "setpriv --reuid=nobody --regid=nogroup --clear-groups"
HOOK_LOG = "/var/log/hooks"
STAGES = ("pre-drain", "post-drain", "resume")
EXCLUDED = "node.kubernetes.io/exclude-from-external-load-balancers"


def add_hooks(node):
    for stage in STAGES:
        script = f"#!/bin/sh\necho {stage} >>{HOOK_LOG}\n"
        node.shell.write(f"/etc/nodegrace/{stage}.d/20-note", script, mode=0o755)
    node.shell.write("/etc/nodegrace/pre-drain.d/10-fail", "#!/bin/sh\nexit 3\n", mode=0o755)


def look_around(node, run):
    agent, since = Agent(node), node.now()
    run.check = node.shell.attempt("nodegrace check -o json")
    run.plan = agent.ask("plan")
    run.status_line = agent.unit("StatusText")
    run.interface = node.run(f"{NOBODY} busctl introspect {BUS_OBJECT}")
    run.status = json.loads(node.run(f"{NOBODY} nodegrace status -o json"))
    run.refused = node.shell.attempt(f"{NOBODY} busctl call {BUS_OBJECT} Drain bt false 0")
    run.disturbances = promises.disturbances(node, since)


def drain_by_hand(node, run):
    since = node.now()
    run.progress = node.run("nodegrace drain")
    run.drained = node.records().since(since)
    run.node_drained = node.cluster.node()
    run.kubelet = node.shell.attempt("systemctl is-active kubelet").stdout.strip()
    run.hook_failures = node.journal(since=since).events("hook-failed")
    node.run("nodegrace resume")
    run.resumed = shutdown.aftermath(node, TRIO)
    run.node_resumed = node.cluster.node()
    run.hooks = node.run(f"cat {HOOK_LOG}").split()


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("operator", TRIO) as node:
        agent = Agent(node)
        node.run("dpkg --purge nodegrace")
        agent.install()
        shutdown.await_agent(node)
        look_around(node, run)

        add_hooks(node)
        agent.configure(excludeFromLoadBalancers=True, loadBalancerSettleTime="1s")
        drain_by_hand(node, run)
        node.run(f"rm /etc/nodegrace/*.d/[12]0-* {HOOK_LOG}")

        shutdown.await_agent(node)
        run.down = shutdown.reboot(node)
        run.report = agent.ask("report")
        run.timeline = node.run("nodegrace report")
        run.explained = node.run("journalctl --catalog --boot -1 EVENT=drain-started")
        run.metrics = node.run("cat /run/nodegrace/nodegrace.prom")
    return run


def test_check_finds_the_node_protected(run):
    checks = {check["id"]: check["status"] for check in json.loads(run.check.stdout)["checks"]}
    assert (checks["cgroup"], checks["mount-table"]) == ("ok", "ok")
    assert run.check.returncode == 0, run.check.stdout


def test_plan_shows_the_order_and_the_methods(run):
    pods = [pod for step in run.plan["steps"] for pod in step["pods"]]
    plan = [(pod["name"].partition("-")[0], pod["method"]) for pod in pods]
    assert plan == [("web", "evict"), ("logs", "stop"), ("monitor", "stop")]


def test_systemctl_status_has_a_line_from_the_agent(run):
    assert "protect" in run.status_line.lower()


def test_anyone_can_read_the_agents_state(run):
    assert (run.status["state"], run.status["lockHeld"]) == ("protected", True)
    assert {".Drain", ".Resume", ".State", ".LockHeld", ".Pods"} <= set(run.interface.split())


def test_only_root_can_drain(run):
    assert run.refused.returncode != 0
    assert "denied" in run.refused.stderr.lower()


def test_looking_changes_nothing(run):
    assert run.disturbances == []


def test_a_drain_by_hand_cordons_and_evicts_and_leaves_the_rest(run):
    assert run.node_drained["spec"].get("unschedulable")
    assert [(record.app, record.event) for record in run.drained] == [
        ("web", "term"),
        ("web", "exit"),
    ]
    assert run.kubelet == "active"
    assert run.drained[0].pod in run.progress


def test_resume_undoes_it(run):
    assert run.resumed == shutdown.RESTORED


def test_the_node_leaves_its_load_balancers_until_it_resumes(run):
    assert EXCLUDED in run.node_drained["metadata"]["labels"]
    assert EXCLUDED not in run.node_resumed["metadata"]["labels"]


def test_hooks_run_in_turn_and_a_failing_one_stops_nothing(run):
    assert run.hooks == list(STAGES)
    assert run.hook_failures.saying("10-fail")


def test_the_report_agrees_with_the_containers(run):
    assert run.report["result"] == "completed"
    reported = {pod["name"]: pod for pod in run.report["pods"]}
    assert len(reported) == len(TRIO)
    for pod in run.down.pods_before:
        name, records = pod["metadata"]["name"], run.down.records.of(cluster.app_of(pod))
        lived = records.first("exit") - records.first("term")
        assert reported[name]["outcome"] == "exited"
        assert lived - 0.1 <= reported[name]["seconds"] <= run.down.held
        assert name in run.timeline


def test_the_catalog_explains_the_drain(run):
    assert "Subject:" in run.explained


def test_the_metrics_file_is_back_after_the_boot(run):
    assert "\nnodegrace_lock_held 1" in run.metrics
    assert "\nnodegrace_cgroup_version 2" in run.metrics
