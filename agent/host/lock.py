"""The inhibitor lock: a descriptor, with a copy in systemd's store that outlives a crash."""

import os
import threading

from agent.host.notify import Notifier

_NAMES = ("inhibitor-a", "inhibitor-b")


class Lock:
    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._held = [(fd, name) for fd, name in notifier.inherited if name in _NAMES]
        self._mutex = threading.Lock()
        self._backstop: threading.Timer | None = None

    @property
    def held(self) -> bool:
        return bool(self._held)

    def replace(self, descriptor: int) -> None:
        """Park the new lock before the old one goes, so that there is no gap."""
        self._keep(1)
        name = next(name for name in _NAMES if name not in dict(self._held).values())
        self._notifier.send("FDSTORE=1", f"FDNAME={name}", "FDPOLL=0", descriptor=descriptor)
        self._held.append((descriptor, name))
        self._keep(1)

    def release(self) -> None:
        self.release_after(None)
        self._keep(0)

    def release_after(self, seconds: float | None) -> None:
        """A thread does it, so that the host goes down even if the event loop is stuck."""
        if self._backstop:
            self._backstop.cancel()
        if seconds is not None:
            self._backstop = threading.Timer(seconds, self._keep, [0])
            self._backstop.daemon = True
            self._backstop.start()

    def _keep(self, newest: int) -> None:
        with self._mutex:
            while len(self._held) > newest:
                descriptor, name = self._held.pop(0)
                self._notifier.send("FDSTOREREMOVE=1", f"FDNAME={name}")
                os.close(descriptor)
