"""One measured reboot. It leaves the node as it found it, ready for the next."""

import re
import time

from tests.rig import deploy, host

QUIET_ENOUGH = 0.5  # the share of the guest's CPU time that is idle


def await_quiet(node, looks=15):
    """Let the work of starting pods end. A crowded node may never get there, so give up quietly."""

    def ticks():
        counts = [int(word) for word in node.run("head -n1 /proc/stat").split()[1:]]
        return counts[3], sum(counts)

    for _ in range(looks):
        idle_before, all_before = ticks()
        time.sleep(4)
        idle_after, all_after = ticks()
        if (idle_after - idle_before) / (all_after - all_before) > QUIET_ENOUGH:
            return


def await_settled(node, contender):
    """A restored node's connections to the API server are dead, and have to be made again."""
    to_api = f"state established dport = {node.plane.port}"
    node.run(f"ss --kill {to_api}")
    programs = {"kubelet", "python3"} if contender == "nodegrace" else {"kubelet"}

    def connected():
        return programs <= set(re.findall(r'"([a-z]+3?)', node.run(f"ss --processes {to_api}")))

    host.until("new connections", connected, 300, every=1)
    await_quiet(node, looks=5)


def go_down(node, load, log):
    """Reboot, and return the figures of the shutdown. Its journal goes to the file `log`."""
    boot, since = node.boot_id, node.now()
    node.begin_shutdown()
    off_at = node.await_power_off(load.total + 300)
    # A saved node is booted only for its journal, which is far quicker to read with no pods.
    node.boot(masked=("kubelet", "containerd", "nodegrace") if load.saved else ())
    records, journal = node.records(boot).since(since), node.journal(boot, since)
    regular = records.of(*(app.name for app in load.apps if not app.priority_class))
    # The static pod is left out: the kubelet takes it for a regular one.
    critical = records.of(*(a.name for a in load.apps if a.priority_class and a.kind != "Static"))
    signal = journal.announced_at()
    log.write_text(f"{journal}\n{records}\n")
    return {
        "first_sigterm": records.first("term") - signal,
        "between_steps": critical.first("term") - regular.last_sign_of_life(),
        "release": journal.released_at() - records.last_sign_of_life(),
        "power_off": off_at - signal,
    }


def come_back(node, load, log):
    """Wait for the pods, return the figures of the boot, and mend what the shutdown broke.

    The boot's journal goes to the file `log`.
    """
    controlled = [app for app in load.apps if app.kind != "Pod"]
    deploy.await_running(node, controlled, load.patience)
    dead = node.cluster.dead_pods()
    lost = [app for app in load.apps if app.kind == "Pod" and app.name in dead]
    deploy.await_running(node, [app for app in load.apps if app not in lost], load.patience)
    figures = {"ready": node.now(), "dead": len(dead)}
    log.write_text(f"{node.journal()}\n{node.records()}\n")
    for name in dead:
        path = f"{deploy.PODS}/{name}"
        node.plane.api.delete(path)
        host.until(f"{name} to go", lambda path=path: not node.plane.api.find(path))
    deploy.start(node, lost)
    return figures
