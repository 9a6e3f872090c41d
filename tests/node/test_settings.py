"""The settings file, under the real unit."""

import pytest

from tests.rig import host
from tests.rig.agent import SETTINGS, Agent

pytestmark = pytest.mark.extended


def test_a_reload_takes_good_settings_and_keeps_them_over_bad_ones(guests):
    with guests.scenario("reload") as node:
        agent = Agent(node)
        pid = agent.unit("MainPID")
        agent.write_settings(shutdownGracePeriod="200s")
        node.run("systemctl reload nodegrace")

        def limit():
            return node.logind("get-property", "InhibitDelayMaxUSec") / 1e6

        host.until("logind's limit to be raised", lambda: limit() >= 215)
        agent.write_settings(shutdownGracePeriod="soon")
        since, reload = node.now(), node.shell.attempt("systemctl reload nodegrace")
        complaints = agent.await_event("settings-invalid", since)
        status, pid_after = agent.ask("status"), agent.unit("MainPID")
        node.run("systemctl restart nodegrace")
        restarted = agent.ask("status")
    assert reload.returncode != 0
    assert complaints.saying("shutdownGracePeriod")
    assert "shutdownGracePeriod" in status["settings"]
    assert restarted.items() >= {"state": "protected", "wantedSeconds": 215}.items()
    assert (status["state"], pid_after) == ("protected", pid)
    assert 200 <= status["availableSeconds"] <= 215


def test_bad_settings_get_one_message_and_exit_78_with_no_restart_loop(guests):
    with guests.scenario("bad-settings") as node:
        agent, since = Agent(node), node.now()
        agent.write_settings(shutdownGracePeriodd="30s")
        node.shell.attempt("rm /var/lib/nodegrace/settings.json; systemctl restart nodegrace")
        # A unit that is to be restarted goes to auto-restart instead.
        ending = [agent.unit(name) for name in ("SubState", "ExecMainStatus", "NRestarts")]
        complaints = node.journal(since=since).events("settings-invalid")
        agent.write_settings()
        agent.restart()
    assert ending == ["failed", "78", "0"]
    (complaint,) = complaints
    assert SETTINGS in complaint["MESSAGE"]
    assert "shutdownGracePeriodd" in complaint["MESSAGE"]
    assert "shutdownGracePeriod" in complaint["MESSAGE"].replace("shutdownGracePeriodd", "")
