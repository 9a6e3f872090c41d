"""A node booted with cgroup v1."""

from types import SimpleNamespace

import pytest

from tests.node import shutdown, verdicts
from tests.rig import host
from tests.rig.agent import Agent

pytestmark = pytest.mark.extended


@pytest.fixture(scope="module")
def run(guests):
    run = SimpleNamespace()
    with guests.scenario("cgroup-v1") as node:
        agent = Agent(node)
        shutdown.reboot(node, cgroup=1)
        host.until("the Event", lambda: node.cluster.events("CgroupV1"))
        agent.reload("settings-reloaded")
        node.run("systemctl restart systemd-logind")
        agent.await_lock()
        agent.reload("settings-reloaded")
        run.warnings = node.journal().agent().saying("cgroup v1 detected")
        run.events = node.cluster.events("CgroupV1")
        run.metrics = node.run("cat /run/nodegrace/nodegrace.prom")

        host.until("the kubelet to run on v1", lambda: node.cluster.node_ready(node.boot_id), 240)
        run.statuses = verdicts.check(node)
        with verdicts.trials(node):
            run.strict_kubelet = verdicts.trial(node, failCgroupV1=True)

        agent.write_settings(failCgroupV1=True)
        since = node.now()
        run.strict_start = node.shell.attempt("systemctl restart nodegrace").returncode
        run.strict_locks = node.locks()
        run.refusal = node.journal(since=since).agent().saying("failCgroupV1")

        agent.write_settings()
        shutdown.reboot(node, cgroup=2)
        node.plane.api.delete("/api/v1/namespaces/default/events")
    return run


def test_there_is_one_warning_even_after_a_reload_and_a_logind_restart(run):
    (warning,) = run.warnings
    assert warning["MESSAGE"].startswith("cgroup v1 detected")
    assert "1.35" in warning["MESSAGE"]
    assert warning["PRIORITY"] == "4"


def test_there_is_one_event_on_the_node(run):
    (event,) = run.events
    assert (event["type"], event["involvedObject"]["kind"]) == ("Warning", "Node")
    assert event.get("count", 1) == 1


def test_the_metrics_give_the_version(run):
    assert "\nnodegrace_cgroup_version 1" in run.metrics


def test_fail_cgroup_v1_refuses_to_start_and_says_why(run):
    assert run.strict_start != 0
    assert run.strict_locks == []
    assert run.refusal


def test_check_only_warns_while_the_kubelet_accepts_v1(run):
    assert (run.statuses["cgroup"], run.statuses["cgroup-v2-ready"]) == ("warn", "ok")


def test_check_fails_when_the_kubelet_refuses_v1(run):
    assert run.strict_kubelet.statuses["cgroup"] == "fail"
    assert not run.strict_kubelet.started
    assert "not run on a host using cgroup v1" in run.strict_kubelet.log
