"""Close another process's connections to other hosts, as its exit would."""

import contextlib
import ctypes
import os
import socket
from ipaddress import ip_address
from pathlib import Path

_PIDFD_GETFD = 438  # the same on every architecture; Python has no wrapper for it


def hang_up(proc: Path, pid: int) -> None:
    """Its listeners then refuse connections too, so it has to be restarted. Raises OSError."""
    libc, pidfd = ctypes.CDLL(None, use_errno=True), os.pidfd_open(pid)
    try:
        for link in (proc / f"{pid}/fd").iterdir():
            if not link.is_socket():
                continue
            if (copy := libc.syscall(_PIDFD_GETFD, pidfd, int(link.name), 0)) < 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            # A shutdown fails on a socket that is not connected, which is as good.
            with socket.socket(fileno=copy) as theirs, contextlib.suppress(OSError):
                if _reaches_other_hosts(theirs):
                    theirs.shutdown(socket.SHUT_RDWR)
    finally:
        os.close(pidfd)


def _reaches_other_hosts(theirs: socket.socket) -> bool:
    is_tcp = (
        theirs.family in (socket.AF_INET, socket.AF_INET6) and theirs.type == socket.SOCK_STREAM
    )
    return is_tcp and not ip_address(theirs.getsockname()[0]).is_loopback
