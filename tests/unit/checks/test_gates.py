import pytest

from agent.checks.gates import GATES
from agent.core.errors import HostError
from tests.unit.checks.hosts import PROGRAM

CFS = "CustomCPUCFSQuotaPeriod"
BACK_OFF = {"crashLoopBackOff": {"maxContainerRestartPeriod": "5s"}}
UNSET = {"shutdownGracePeriod": "0s", "crashLoopBackOff": {}, "enableSystemLogQuery": False}


@pytest.mark.parametrize(
    ("minor", "settings", "gates", "status"),
    [
        (34, {"cpuCFSQuotaPeriod": "50ms"}, {}, "fail"),
        (34, {"cpuCFSQuotaPeriod": "50ms"}, {CFS: True}, "ok"),
        (34, {"cpuCFSQuotaPeriod": "0.1s"}, {}, "ok"),
        (36, {"cpuCFSQuotaPeriod": "50ms"}, {}, "ok"),
        (34, {"cpuCFSQuotaPeriod": "50ms"}, {"AllAlpha": True}, "skip"),
        (31, BACK_OFF, {}, "ok"),
        (34, BACK_OFF, {}, "fail"),
        (35, BACK_OFF, {}, "ok"),
        (34, {"shutdownGracePeriod": "30s"}, {}, "ok"),
        (34, {"shutdownGracePeriod": "30s"}, {"GracefulNodeShutdown": False}, "fail"),
        (34, UNSET, {"GracefulNodeShutdown": False}, "ok"),
        (34, {"imageMaximumGCAge": "168h"}, {"ImageMaximumGCAge": False}, "fail"),
        (33, {}, {"NodeSwap": False}, "ok"),
        (34, {}, {"NodeSwap": False}, "fail"),
        (34, {}, {"NodeSwap": True}, "ok"),
        (34, {}, {"DynamicKubeletConfig": False}, "fail"),
    ],
)
def test_gates_are_judged_for_the_installed_version(host, minor, settings, gates, status):
    host.install(minor, [*GATES, "AllAlpha"])
    host.configure(featureGates=gates, **settings)
    assert host.verdict("feature-gates").status == status


def test_gates_from_flags_add_up_and_override_the_files_one_by_one(host):
    host.install(34, GATES)
    gates = {CFS: False, "KubeletCrashLoopBackOffMax": True}
    host.configure(featureGates=gates, cpuCFSQuotaPeriod="50ms", **BACK_OFF)
    host.flags += ["--feature-gates", f"{CFS}=true", "--feature-gates=NodeLogQuery=1,NodeSwap=t"]
    assert host.verdict("feature-gates").status == "ok"
    host.flags += ["--feature-gates=Typo=true"]
    assert host.verdict("feature-gates").fix == ("Remove Typo from the flag --feature-gates.",)


@pytest.mark.parametrize("text", ["", '#!/bin/sh\nexec /opt/kubelet "$@"\n'])
def test_a_wrapper_says_nothing_of_which_gates_exist(host, text):
    host.write(PROGRAM, text)
    host.configure(featureGates={CFS: True})
    assert host.verdict("feature-gates").status == "skip"


def test_what_cannot_be_judged_hides_no_failure(host):
    host.write(PROGRAM, "")
    host.configure(featureGates={CFS: False}, cpuCFSQuotaPeriod="50ms")
    assert host.verdict("feature-gates").status == "fail"


def test_the_version_is_needed_only_for_a_setting_with_a_gate(host):
    unknown = HostError("no version")
    assert host.verdict("feature-gates", minor=unknown).status == "ok"
    host.configure(**BACK_OFF)
    assert host.verdict("feature-gates", minor=unknown).status == "skip"
