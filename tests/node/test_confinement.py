"""The packaged agent under AppArmor with containerd's default profile, and under SELinux."""

import json
from types import SimpleNamespace

import pytest

from tests.node import promises, shutdown
from tests.node.apps import LOGS, MONITOR, WEB
from tests.node.guests import start
from tests.rig import debian, machine
from tests.rig.agent import Agent
from tests.rig.apps import NEVER, App
from tests.rig.node import Node

pytestmark = pytest.mark.extended

# The agent itself runs a hook for one of these, and kills another.
APPS = (
    WEB,
    App("hooked", "Pod", hook=1, pod_network=True),
    App("stubborn", "Pod", exits_after=NEVER, grace=3),
    LOGS,
    MONITOR,
)
HOOK = "#!/bin/sh\necho ran >/root/hook\n"
# A service runs in the agent's domain, as the check before a planned reboot does.
CHECK_AS_A_SERVICE = """
systemd-run --quiet --wait -p StandardOutput=file:/run/check.json nodegrace check -o json || true
cat /run/check.json
"""
DENIALS = """journalctl --quiet --boot={} --output=cat _TRANSPORT=audit + _TRANSPORT=kernel |
    grep -E 'apparmor="DENIED"|avc: +denied' || true"""


# The kernel's options, what else turns it on, and what shows that it is enforcing.
MODULES = {
    "apparmor": (
        "security=apparmor",
        "sed -i /disable_apparmor/d /etc/containerd/config.toml; systemctl restart containerd",
        "cat /proc/$(pgrep -fo 'recorder run')/attr/current",
    ),
    "selinux": ("security=selinux enforcing=1", "true", "cat /sys/fs/selinux/enforce"),
}


@pytest.fixture(scope="module", params=MODULES)
def run(request, guests):
    guests.discard()
    (option, turn_on, show), run = MODULES[request.param], SimpleNamespace(module=request.param)
    options = machine.KERNEL_OPTIONS.replace("audit=0 apparmor=0", f"audit=1 {option}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(machine, "KERNEL_OPTIONS", options)
        with Node(debian.CONFINED) as node:
            node.run(turn_on)
            (agent := Agent(node)).install()
            node.shell.write("/etc/nodegrace/post-drain.d/note", HOOK, mode=0o755)
            start(node, APPS)
            run.confinement, boot = node.run(show), node.boot_id
            node.run("echo 'tmpfs /mnt tmpfs defaults 0 0' >>/etc/fstab; mount /mnt")
            run.checks = {
                "a login": agent.ask("check"),
                "a service": json.loads(node.run(CHECK_AS_A_SERVICE, timeout=240)),
            }
            run.down = shutdown.reboot(node)
            run.after = shutdown.aftermath(node, APPS)
            run.report = {pod["name"].split("-")[0]: pod for pod in agent.ask("report")["pods"]}
            run.hook = node.run("cat /root/hook || true")
            run.denials = node.run(DENIALS.format(boot.replace("-", ""))).splitlines()
            print(run.down.journal.story(), *run.denials, sep="\n")
    return run


def test_the_module_is_enforcing(run):
    enforcing = {"apparmor": "cri-containerd.apparmor.d (enforce)", "selinux": "1"}
    assert run.confinement == enforcing[run.module]


@pytest.mark.parametrize("caller", ["a login", "a service"])
def test_check_can_ask_everything_and_finds_no_failure(run, caller):
    found = {each["id"]: each for each in run.checks[caller]["checks"]}
    assert [each for each in found.values() if each["status"] == "fail"] == []
    asked = "agent lock logind-limit runtime permissions kubelet-config boot-mounts"
    assert [found[name] for name in asked.split() if found[name]["status"] != "ok"] == []


def test_the_pods_stop_in_order_and_the_node_comes_back(run):
    promises.assert_stopped_gracefully(run.down.records, APPS)
    promises.assert_order(run.down.records, "web", "hooked stubborn", "logs", "monitor")
    promises.assert_nothing_held_systemd(run.down)
    assert (run.report["stubborn"]["outcome"], run.hook) == ("killed", "ran")
    assert run.after == shutdown.RESTORED


def test_nothing_of_the_agents_is_denied(run):
    assert not run.down.journal.events("degraded") + run.down.journal.events("hook-failed")
    ours = ("python", "nodegrace", "nsenter", "signal", "ptrace", "dbus", "findmnt")
    ours += (b"/memfd:output".hex().upper(),)  # the audit log's spelling of a child's output
    assert [line for line in run.denials if any(word in line for word in ours)] == []
