"""A background program that cannot outlive the run that started it."""

import contextlib
import subprocess

from tests.rig import host


class Process:
    def __init__(self, argv, log, inside=contextlib.nullcontext):
        self._inside = inside
        self.log = log
        # The parent-death signal covers a run that is killed outright. A session of its own keeps
        # Ctrl-C from the program, so that the clean-up can still use it.
        self._argv = ["setpriv", "--pdeathsig", "KILL", *map(str, argv)]
        self.start()

    def start(self):
        with self._inside(), self.log.open("ab") as output:
            self._child = subprocess.Popen(
                self._argv,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def running(self):
        return self._child.poll() is None

    def require_running(self):
        if not self.running:
            tail = self.log.read_text(errors="replace")[-3000:]
            raise host.RigError(f"{self.log.stem} exited with {self._child.returncode}:\n{tail}")

    def signal(self, number):
        self._child.send_signal(number)

    def kill(self):
        self._child.kill()
        self._child.wait(timeout=30)
