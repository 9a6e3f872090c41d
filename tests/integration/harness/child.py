"""A process that keeps its ID until `close`, so that a late signal cannot reach a stranger."""

import asyncio
import os
import signal
import time
from pathlib import Path

from tests.integration.harness.waiting import PATIENCE

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"


class Child:
    def __init__(self, argv, output, environment=None, descriptors=()):
        """It inherits no environment. It gets `descriptors` as 3, 4 and so on."""
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_OPEN, 1, output, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
            (os.POSIX_SPAWN_DUP2, 1, 2),
            *((os.POSIX_SPAWN_DUP2, old, new) for new, old in enumerate(descriptors, 3)),
        ]
        words = ["setpriv", "--pdeathsig", "KILL", *map(str, argv)]
        environment = {"PATH": PATH, **(environment or {})}
        # A shell's background job ignores these two, and its children would inherit that.
        options = {"setsigdef": (signal.SIGINT, signal.SIGQUIT), "setpgroup": 0}
        self.pid = os.posix_spawnp(words[0], words, environment, file_actions=actions, **options)
        self.proc = Path(f"/proc/{self.pid}")
        self.ended = asyncio.Event()
        self.ended_at = None
        self.on_end = lambda: None
        self._pidfd = os.pidfd_open(self.pid)
        asyncio.get_running_loop().add_reader(self._pidfd, self._end)

    @property
    def status(self):
        """As a shell reports it, or None while the process runs."""
        found = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        return found and found.si_status + (0 if found.si_code == os.CLD_EXITED else 128)

    @property
    def running(self):
        return self.status is None

    def signal(self, number):
        os.kill(self.pid, number)

    async def wait(self):
        await asyncio.wait_for(self.ended.wait(), PATIENCE)
        return self.status

    async def kill(self):
        self.signal(signal.SIGKILL)
        await self.wait()

    def close(self):
        asyncio.get_running_loop().remove_reader(self._pidfd)
        os.killpg(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self._pidfd)

    def _end(self):
        asyncio.get_running_loop().remove_reader(self._pidfd)
        self.ended_at = time.monotonic()
        self.ended.set()
        self.on_end()
