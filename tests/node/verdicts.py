"""Ask `nodegrace check` whether the kubelet will start, and then start it."""

import contextlib
import json
import shlex
from dataclasses import dataclass

from agent.checks.questions import COMING_BACK
from tests.rig import host
from tests.rig.node import KUBELET_SETTINGS

WORK = "/run/verdicts"
ROOT = "/var/lib/kubelet"
SWAP_FILE = "/var/swap"
MOUNT_POINT = "/mnt/verdicts"
OVERRIDE = "/run/systemd/system/kubelet.service.d/verdicts.conf"
MORE_UNIT = "/run/systemd/system/kubelet.service.d/z-trial.conf"
# The first thing logged once the container manager, the last part that can refuse, has started.
STARTED = "Starting Kubelet Plugin Manager"

UNIT = f"""\
[Service]
Restart=no
StandardOutput=append:{WORK}/log
EnvironmentFile={WORK}/flags
ExecStart=
ExecStart=/usr/bin/kubelet --config={ROOT}/config.yaml --config-dir={WORK}/conf.d \
--kubeconfig=/etc/kubernetes/kubelet.conf $FLAGS
"""
SAVE = f"""
systemctl stop kubelet
systemctl daemon-reload
mkdir -p {WORK}/conf.d {MOUNT_POINT}
touch /etc/fstab
cp /etc/fstab {ROOT}/cpu_manager_state {ROOT}/memory_manager_state {WORK}/
dd if=/dev/zero of={SWAP_FILE} bs=1M count=4
chmod 600 {SWAP_FILE}
mkswap {SWAP_FILE}
"""
RESET = f"""
systemctl stop kubelet
swapoff -a
if mountpoint -q {MOUNT_POINT}; then umount {MOUNT_POINT}; fi
cp {WORK}/fstab /etc/
cp {WORK}/*_manager_state {ROOT}/
rm -f {WORK}/conf.d/* {ROOT}/allocated_pods_state /etc/systemd/system/{{,*/}}var-swap.swap
if [ -e {MORE_UNIT} ]; then rm {MORE_UNIT}; systemctl daemon-reload; fi
: >{WORK}/log
"""
START = f"""
swapon -a  # as a boot would
! systemctl --quiet is-enabled var-swap.swap || swapon {SWAP_FILE}
systemctl start kubelet
pid=$(systemctl show --value --property=MainPID kubelet)
while [ -d /proc/$pid ] && ! grep -q '{STARTED}' {WORK}/log; do sleep 0.5; done
systemctl stop kubelet
cat {WORK}/log
"""


@dataclass(frozen=True)
class Trial:
    statuses: dict  # by id, for the checks about the kubelet's return
    started: bool
    log: str  # the kubelet's


@contextlib.contextmanager
def trials(node):
    """Enter with no pods on the node. Until the end, the kubelet runs only during a `trial`."""
    node.shell.write(OVERRIDE, UNIT)
    node.run(SAVE)
    yield
    node.run(f"{RESET}rm -r {OVERRIDE} {WORK} {SWAP_FILE} {MOUNT_POINT}\nsystemctl daemon-reload")
    node.configure_kubelet()

    def schedulable():
        return node.cluster.node_ready(node.boot_id) and not node.cluster.node()["spec"].get(
            "taints"
        )

    host.until("the node to take pods again", schedulable, 240, every=1)


@contextlib.contextmanager
def running(node):
    node.run(f"{RESET}echo FLAGS= >{WORK}/flags")
    node.configure_kubelet()
    host.until("the kubelet", lambda: STARTED in node.run(f"cat {WORK}/log"), every=1)
    yield
    node.run("systemctl stop kubelet")


def findings(node, wrapper=""):
    """By id, those of the checks that a planned reboot makes."""
    done = node.shell.attempt(f"{wrapper} /usr/bin/nodegrace check -o json", timeout=240)
    assert done.stdout, done.stderr
    found = {each["id"]: each for each in json.loads(done.stdout)["checks"]}
    for name in COMING_BACK:
        if found[name]["status"] != "ok":  # pytest shows it if the test fails
            print(found[name]["status"], name, found[name]["message"], flush=True)
    return {name: found[name]["status"] for name in COMING_BACK}


def check(node):
    """Leave out the host's boot, which cannot be judged while the kernel comes from outside."""
    statuses = list(findings(node).items())
    return dict(statuses[: list(COMING_BACK).index("boot-kernel")])


def set_up(node, *, flags="", drop_in=None, unit="", prepare="", **settings):
    """`settings` go in the kubelet's file, and `unit` in its unit. `prepare` changes the host."""
    files = {
        f"{ROOT}/config.yaml": json.dumps(KUBELET_SETTINGS | settings),
        f"{WORK}/flags": f'FLAGS="{flags}"',
    }
    if drop_in:
        head = {key: KUBELET_SETTINGS[key] for key in ("apiVersion", "kind")}
        files[f"{WORK}/conf.d/10-trial.conf"] = json.dumps(head | drop_in)
    if unit:
        files[MORE_UNIT] = f"[Service]\n{unit}"
    writes = "".join(f"echo {shlex.quote(text)} >{path}\n" for path, text in files.items())
    node.run(RESET + writes + "systemctl daemon-reload\n" * bool(unit) + prepare)


def trial(node, **options):
    set_up(node, **options)
    statuses = check(node)
    log = node.run(START, timeout=240)
    print(log[-3000:])
    return Trial(statuses, STARTED in log, log)
