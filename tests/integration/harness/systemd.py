"""The service manager's side of the bus: the system's state, and the kubelet's unit."""

import signal

from tests.integration.harness.bus import Peer, RefusalError

JOB = ("o", ["/org/freedesktop/systemd1/job/1"])


class Systemd(Peer):
    name = "org.freedesktop.systemd1"

    def __init__(self, daemon, logind, kubelet):
        super().__init__(daemon)
        self._logind, self._kubelet = logind, kubelet
        self.state = "running"
        self.jobs = {}  # the kind of each unit's job

    def properties(self):
        active = "active" if self._kubelet.process.running else "inactive"
        return {"SystemState": ("s", self.state), "ActiveState": ("s", active)}

    def do_listjobs(self, _call):
        jobs = [[1, unit, kind, "running", *JOB[1], "/"] for unit, kind in self.jobs.items()]
        return "a(usssoo)", [jobs]

    def do_loadunit(self, call):
        _require(call, "kubelet.service")
        return "o", ["/org/freedesktop/systemd1/unit/kubelet_2eservice"]

    def do_startunit(self, call):
        if call.body[0] == "nodegrace.service":
            return JOB  # the test starts it
        _require(call, "kubelet.service")
        if not self._kubelet.process.running:
            self._kubelet.start()
        return JOB

    def do_restartunit(self, call):
        _require(call, "kubelet.service")
        self._kubelet.start()
        return JOB

    def do_stopunit(self, call):
        _require(call, "kubelet.service")
        if self.state != "stopping":  # or the job would wait for the agent's own stop
            self._kubelet.process.signal(signal.SIGTERM)
        return JOB

    def do_killunit(self, call):
        _require(call, "systemd-logind.service", "main", signal.SIGHUP)
        self._logind.hang_up()
        return "", []


def _require(call, *arguments):
    if tuple(call.body[: len(arguments)]) != arguments:
        raise RefusalError(f"unexpected {call.member}{call.body}")
