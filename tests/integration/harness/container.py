"""A container: a real process that writes down each stop signal, and who sent it."""

import json
import secrets
import signal
import sys

RECORDER = """
import signal, sys, time
heard = {signal.SIGTERM, signal.SIGQUIT, signal.SIGUSR1}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
print("up", flush=True)
while (got := signal.sigwaitinfo(heard)).si_signo != signal.SIGUSR1:
    print(got.si_signo, got.si_pid, time.time(), flush=True)
    if sys.argv[1] != "stubborn":
        break
"""


class Container:
    """Each pod has one. A stubborn one ignores its stop signal, and runs until `finish`."""

    def __init__(self, scratch, pod, *, stubborn=False, stop_signal="SIGTERM", argv=None):
        self.id = secrets.token_hex(32)
        self.pod, self.stop_signal = pod, stop_signal
        self.name, self.uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        self.executed = []
        self.told_to_stop = False  # by the runtime
        argv = argv or [sys.executable, "-ISc", RECORDER, "stubborn" if stubborn else "willing"]
        self.process = scratch.spawn(argv, f"/test/{self.id}")
        self._record = scratch(f"/test/{self.id}")
        folder = f"kubepods.slice/kubepods-pod{self.uid.replace('-', '_')}.slice"
        scratch.show(self.process, f"{folder}/cri-containerd-{self.id}.scope")

    @property
    def up(self):
        return self._record.read_text().startswith("up\n")

    @property
    def running(self):
        return self.process.running

    @property
    def signals(self):
        return [int(number) for number, _, _ in self._heard()]

    @property
    def signalled_by(self):
        return int(self._heard()[0][1])

    @property
    def signalled_at(self):
        return float(self._heard()[0][2])

    @property
    def stopped_gracefully(self):
        return (self.signals, self.process.status) == ([signal.Signals[self.stop_signal]], 0)

    def finish(self):
        self.process.signal(signal.SIGUSR1)

    def annotations(self):
        """What the kubelet tells the runtime about it."""
        spec = self.pod["spec"]
        [own] = spec["containers"]
        notes = {
            "pod.terminationGracePeriod": spec["terminationGracePeriodSeconds"],
            "container.preStopHandler": own.get("lifecycle", {}).get("preStop"),
            "container.ports": own.get("ports"),
        }
        return {f"io.kubernetes.{key}": json.dumps(value) for key, value in notes.items() if value}

    def _heard(self):
        return [line.split() for line in self._record.read_text().split("\n")[1:-1]]
