"""A folder that stands for a host, and the checks' verdicts on it."""

import json

from agent.checks.facts import Facts, read_next_kernel
from agent.checks.questions import QUESTIONS
from agent.checks.verdict import judge
from agent.core.errors import NodegraceError
from agent.core.settings import parse_settings
from agent.host.kubelet.config import parse_flags, read_config
from agent.host.paths import Paths

CONFIG = "/var/lib/kubelet/config.yaml"
PROGRAM = "/usr/bin/kubelet"
HEAD = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}

ROOT = "/dev/vda1 / xfs rw,noatime 0 0\n"
V2 = "none /sys/fs/cgroup cgroup2 rw 0 0\n"
V1 = "none /sys/fs/cgroup tmpfs ro 0 0\nnone /sys/fs/cgroup/pids cgroup rw,pids 0 0\n"
HYBRID = V1 + "none /sys/fs/cgroup/unified cgroup2 rw 0 0\n"
SPACE_IN_OPTIONS = "D:\\134My\\040Data /mnt/my\\040data 9p rw,path=D:\\My Data,pass=hunter2 0 0\n"

# Like the bus under SELinux, it refuses to pass descriptors on.
SYSTEMD_RUN = """#!/bin/sh
while [ "$1" != -- ]; do
    case "$1" in
    --pipe) echo "Connection reset by peer" >&2; exit 1 ;;
    --property=StandardOutput=file:*) exec >"${1#*:}" ;;
    --property=StandardError=file:*) exec 2>"${1#*:}" ;;
    esac
    shift
done
shift
case "$1" in ONLY) exec "$@" ;; esac
"""


class Host:
    def __init__(self, root):
        self.paths = Paths(root)
        self.flags = [f"--config={CONFIG}"]
        self.write("/proc/mounts", ROOT + V2)
        self.install(34)
        self.configure()

    def write(self, path, text):
        file = self.paths(path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def stand_in_for_systemd_run(self, only="*"):
        """It really runs the programs whose names match."""
        self.write("/usr/bin/systemd-run", SYSTEMD_RUN.replace("ONLY", only)).chmod(0o755)

    def install(self, minor):
        self.minor = minor
        self.write(PROGRAM, f"#!/bin/sh\necho Kubernetes v1.{minor}.2\n").chmod(0o755)

    def configure(self, file=CONFIG, **settings):
        return self.write(file, json.dumps(HEAD | settings))

    def verdict(self, name, settings="", **facts):
        try:
            config = read_config(self.paths, parse_flags(self.flags))
        except NodegraceError as error:
            config = error
        kubelet = {"config": config, "minor": self.minor, "program": self.paths(PROGRAM)}
        everything = Facts(self.paths, parse_settings(settings.encode()), **kubelet | facts)
        read_next_kernel(everything)
        [diagnosis] = [each[name] for each in QUESTIONS.values() if name in each]
        verdict = judge({name: diagnosis}, everything)[name]
        assert verdict.fix or verdict.status in ("ok", "skip"), "a finding must have a fix"
        return verdict
