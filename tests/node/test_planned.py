"""Planned reboots and a spot notice, on the real node."""

import json
from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import LOGS, TRIO, TRIO_ORDER, WEB
from tests.rig import cluster, deploy, host
from tests.rig.agent import Agent
from tests.rig.apps import NEVER, App
from tests.rig.evidence import when

pytestmark = pytest.mark.extended

JOB = App("batch", "Job", finishes=False)
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "keep-web"},
    "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}},
}
PORT = 8169


def begin(node, command):
    """The command is left behind, as by a lost SSH session."""
    node.run(f"systemd-run --quiet --collect nodegrace {command}")
    host.until("the wait", lambda: "batch" in (Agent(node).property("WaitingFor") or ""), 240, 1)


@pytest.fixture(scope="module")
def patient(guests):
    """It waits for a Job, and stays cordoned across the boot."""
    run = SimpleNamespace()
    with guests.scenario("planned", (WEB, LOGS, JOB)) as node:
        begin(node, "reboot --stay-cordoned --reason 'patch night'")
        run.touched_early = [each for each in node.records() if each.event != "start"]

        def finish_the_job():
            # Only PID 1 of the Job's container is told, as its own work would tell it.
            node.run(
                "kill $(grep -laz APP=batch /proc/*/environ | cut -d/ -f3 | sort -n | head -n1)"
            )

        run.down = shutdown.reboot(node, finish_the_job)
        Agent(node).await_event("started")
        node.run("nodegrace wait --timeout 5m", timeout=400)
        run.cordoned_after_boot = node.cluster.cordoned()
        run.job = node.plane.api.get("/apis/batch/v1/namespaces/default/jobs/batch")
        run.report = Agent(node).ask("report")
        node.run("nodegrace resume")
        run.after = shutdown.aftermath(node, (WEB, LOGS))
    return run


def test_a_reboot_waits_for_a_job_and_lets_it_succeed(patient):
    assert patient.touched_early == []
    assert patient.job["status"].get("succeeded") == 1
    assert cluster.condition(patient.job, "Complete")
    promises.assert_order(patient.down.records, "batch", "web", "logs")
    assert (patient.report["cause"], patient.report["reason"]) == ("reboot", "patch night")


def test_the_cordon_stays_across_the_boot_until_resume(patient):
    assert patient.cordoned_after_boot
    assert patient.after == shutdown.RESTORED


def test_it_gives_up_at_a_budget_and_a_shutdown_takes_over_from_a_waiting_request(guests):
    with guests.scenario("gives-up", (WEB,)) as node:
        with deploy.present(node, BUDGET):
            since = node.now()
            done = node.shell.attempt("nodegrace reboot --skip-check --deadline 15s", timeout=240)
        assert (done.returncode, "keep-web" in done.stderr) == (1, True), done.stderr
        assert node.records().since(since) == []
        assert shutdown.aftermath(node, (WEB,)) == shutdown.RESTORED

        deploy.start(node, [JOB])
        begin(node, "poweroff --skip-check")
        down = shutdown.reboot(node)
        promises.assert_stopped_gracefully(down.records, (WEB, JOB))
        assert shutdown.aftermath(node, (WEB,)) == shutdown.RESTORED


def test_a_spot_notice_of_45_seconds_is_met_and_the_node_returns_when_it_is_withdrawn(guests):
    apps = (*TRIO, App("stubborn", "Pod", grace=600, exits_after=NEVER))
    with guests.scenario("notice", apps) as node:
        node.shell.write("/opt/rig/clouds.py", (host.PROJECT / "tests/rig/clouds.py").read_text())
        node.run(f"systemd-run --quiet --collect --unit=clouds python3 /opt/rig/clouds.py {PORT}")
        mock = f"http://127.0.0.1:{PORT}"
        host.until(
            "the mock", lambda: not node.shell.attempt(f"curl -sd {{}} {mock}/mock").returncode
        )
        Agent(node).configure(notices={"aws": {"endpoint": mock}})
        since, epoch = map(
            float, node.run("read now _ </proc/uptime; echo $now; date +%s.%N").split()
        )
        node.run(f"curl -sd '{json.dumps({'spot': epoch + 45})}' {mock}/mock")
        (finished,) = Agent(node).await_event("drain-finished", since)
        records = node.records().since(since)
        host.say(f"first SIGTERM after {records.first('term') - since:.1f} s")
        assert max(when(finished), records.last_sign_of_life()) < since + 45
        promises.assert_order(records, TRIO_ORDER[0], "stubborn", *TRIO_ORDER[1:])
        # The cloud is late, and still lists the event.
        host.until("its time to be long past", lambda: node.now() > since + 90, every=2)
        withdrawn_at = node.now()
        node.run(f"curl -sd '{json.dumps({'spot': None})}' {mock}/mock")
        (cancelled,) = Agent(node).await_event("drain-cancelled", since, timeout=120)
        assert when(cancelled) > withdrawn_at
        assert shutdown.aftermath(node, apps) == shutdown.RESTORED
        Agent(node).configure()
        node.run("systemctl stop clouds")
