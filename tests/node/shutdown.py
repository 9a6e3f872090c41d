"""Takes the node down and up again, and gathers what there is to judge."""

import contextlib
from dataclasses import dataclass

from tests.rig import cluster, deploy, host
from tests.rig.agent import Agent
from tests.rig.evidence import Journal, Records

CORDON_MARK = "nodegrace.io/cordoned"
CONDITION = "GracefulNodeShutdownInProgress"
# What Ctrl-Alt-Del does, and `reboot` before systemd 251.
BYPASS = "systemctl start --no-block --job-mode=replace-irreversibly reboot.target"


@dataclass
class Shutdown:
    began_at: float
    off_at: float
    records: Records
    journal: Journal
    pods_before: list
    pods_while_down: list
    node_while_down: dict

    @property
    def held(self):
        return self.journal.released_at() - self.journal.announced_at()


@dataclass
class Aftermath:
    cordoned: bool
    marked: bool  # the agent's annotation or condition is still on the Node
    not_running: list
    dead: list


RESTORED = Aftermath(cordoned=False, marked=False, not_running=[], dead=[])


def reboot(node, trigger="systemctl reboot", *, during=None, fault=None, cgroup=None):
    """`trigger` is a command or a function. `fault` is a context that lasts until power-off."""
    boot, pods_before = node.boot_id, node.cluster.pods()
    with fault or contextlib.nullcontext():
        began_at = node.now()
        if callable(trigger):
            trigger()
        else:
            node.begin_shutdown(trigger)
        if during:
            during()
        off_at = node.await_power_off()
    while_down = node.cluster.pods(), node.cluster.node()
    node.boot(cgroup)
    evidence = node.records(boot).since(began_at), node.journal(boot, began_at)
    Agent(node).await_lock()
    return Shutdown(began_at, off_at, *evidence, pods_before, *while_down)


def await_agent(node):
    """Wait until the agent knows of every running pod."""
    Agent(node).await_pods(sum(pod["status"]["phase"] == "Running" for pod in node.cluster.pods()))


def await_record(node, app, event):
    host.until(f"{app} to record {event}", lambda: node.records().of(app).times(event), every=0.4)


def marked(node_object):
    annotations = node_object["metadata"].get("annotations", {})
    return CORDON_MARK in annotations or cluster.condition(node_object, CONDITION)


def aftermath(node, apps):
    """Give the node time to recover. Failing to is a finding, so that it hides no other."""
    with contextlib.suppress(TimeoutError):
        host.until("the agent's marks to go", lambda: not marked(node.cluster.node()), 60)
        deploy.await_running(node, apps, 120 + 20 * sum(app.replicas for app in apps))
    return Aftermath(
        cordoned=node.cluster.cordoned(),
        marked=marked(node.cluster.node()),
        not_running=deploy.lagging(node, apps),
        dead=node.cluster.dead_pods(),
    )
