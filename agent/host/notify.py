"""sd_notify: readiness, status, the watchdog and systemd's descriptor store."""

import contextlib
import os
import socket
import struct

_FIRST_INHERITED = 3


class Notifier:
    """Outside systemd it does nothing."""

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
        rights = []
        if descriptor is not None:
            rights.append((socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", descriptor)))
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as out:
            out.settimeout(1)
            out.sendmsg(["\n".join(assignments).encode()], rights, 0, self._address)
