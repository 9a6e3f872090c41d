"""Commands in the guest, all over one ssh connection: a handshake is slow to emulate."""

import shlex
import subprocess
import threading
from pathlib import PurePosixPath

from tests.rig import host
from tests.rig.process import Process

OPTIONS = (
    "BatchMode=yes",
    "ConnectTimeout=10",
    "KexAlgorithms=curve25519-sha256",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
)


class Shell:
    def __init__(self, key, folder, network, machine, address):
        self._key, self._folder, self._network, self._machine = key, folder, network, machine
        self._socket = folder / "ssh"
        self._ssh = ("ssh", "-F", "none", "-S", str(self._socket), f"root@{address}")
        self._master = None

    def try_to_connect(self):
        if self._master is None or not self._master.running:
            self._socket.unlink(missing_ok=True)
            argv = [*self._ssh, "-MN", "-i", self._key, *(f"-o{option}" for option in OPTIONS)]
            self._master = Process(argv, self._folder / "ssh.log", self._network.entered)
        return self._socket.exists()

    def disconnect(self):
        if self._master:
            self._master.kill()

    def attempt(self, script, *, stdin=b"", timeout=120):
        """Run a script that stops at its first failure, and return the finished process."""
        # ProxyCommand: with the master gone, ssh would otherwise dial from outside the namespace.
        argv = [*self._ssh, "-oProxyCommand=false", f"set -e\n{script}"]
        ended = threading.Event()
        threading.Thread(target=self._hang_up_at_power_off, args=[ended]).start()
        try:
            done = subprocess.run(
                argv, input=stdin, capture_output=True, timeout=timeout, check=False
            )
        finally:
            ended.set()
        done.stdout, done.stderr = (s.decode(errors="replace") for s in (done.stdout, done.stderr))
        return done

    def _hang_up_at_power_off(self, ended):
        """A guest that has lost its power closes no connection."""
        while not ended.wait(0.1):
            if not self._machine.on:
                self.disconnect()

    def run(self, script, **options):
        done = self.attempt(script, **options)
        if done.returncode:
            output = (done.stdout + done.stderr)[-3000:]
            raise host.RigError(f"in the guest, exit {done.returncode} from: {script}\n{output}")
        return done.stdout.strip()

    def write(self, path, content, mode=0o644):
        folder, file = shlex.quote(str(PurePosixPath(path).parent)), shlex.quote(path)
        data = content if isinstance(content, bytes) else content.encode()
        self.run(f"mkdir -p {folder}; cat >{file}; chmod {mode:o} {file}", stdin=data)
