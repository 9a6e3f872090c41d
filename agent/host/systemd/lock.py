"""The inhibitor lock, and sd_notify, through which systemd keeps a copy of it across a crash."""

import contextlib
import os
import socket
import threading

_FIRST_INHERITED = 3


class Notifier:
    """Sends sd_notify messages. Outside systemd it does nothing."""

    def __init__(self) -> None:
        # Taken out of the environment, so that no child can speak for the agent.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self.watchdog = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6
        count = int(os.environ.pop("LISTEN_FDS", 0))
        ours = os.environ.pop("LISTEN_PID", None) == str(os.getpid())
        names = os.environ.pop("LISTEN_FDNAMES", "").split(":")
        self.inherited = list(enumerate(names[:count], _FIRST_INHERITED)) if ours else []
        for descriptor, _ in self.inherited:
            os.set_inheritable(descriptor, False)

    def send(self, *assignments: str, descriptor: int | None = None) -> None:
        if not self._address:
            return
        descriptors = [] if descriptor is None else [descriptor]
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.settimeout(1)
            out.connect(self._address)
            socket.send_fds(out, ["\n".join(assignments).encode()], descriptors)


_NAMES = ("inhibitor-a", "inhibitor-b")


class Lock:
    def __init__(self, notifier: Notifier) -> None:
        self._notifier = notifier
        self._held = [(fd, name) for fd, name in notifier.inherited if name in _NAMES]
        self._mutex = threading.Lock()
        self._backstop: threading.Timer | None = None
        self.granted_by = ""  # logind's unique name on the bus; not known of an inherited lock

    @property
    def held(self) -> bool:
        return bool(self._held)

    def replace(self, descriptor: int, granted_by: str = "") -> None:
        """Hand the new lock to systemd before the old one goes, so that there is no gap."""
        self.granted_by = granted_by
        self._keep(1)
        name = next(name for name in _NAMES if name not in dict(self._held).values())
        self._notifier.send("FDSTORE=1", f"FDNAME={name}", "FDPOLL=0", descriptor=descriptor)
        self._held.append((descriptor, name))
        self._keep(1)

    def release(self) -> None:
        self.release_after(None)
        self._keep(0)

    def release_after(self, seconds: float | None) -> None:
        """Release it from a thread, so that the host goes down even if the loop is stuck."""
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
