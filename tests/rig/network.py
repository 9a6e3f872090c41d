"""A network namespace with no way out, which holds the control plane and the guests' cables.

It has no name, so the kernel removes it with its last user, however the run ends.
"""

import contextlib
import ctypes
import os
from typing import NamedTuple

from tests.rig import host

PLANE_ADDRESS = "198.18.0.1"


class Seat(NamedTuple):
    """A guest's place in the network."""

    name: str
    address: str
    pods: str
    tap: str


FIRST = Seat("node1", "198.18.0.2", "198.18.4.0/22", "guest0")
SECOND = Seat("node2", "198.18.0.3", "198.18.8.0/22", "guest1")

CLONE_NEWNET = 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def _check(result):
    if result:
        reason = os.strerror(ctypes.get_errno())
        raise host.RigError(f"cannot use a network namespace ({reason}); the rig needs root")


def _current():
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


@contextlib.contextmanager
def _excursion():
    home = _current()
    try:
        yield
    finally:
        _check(LIBC.setns(home, CLONE_NEWNET))
        os.close(home)


class Network:
    address = PLANE_ADDRESS

    def __enter__(self):
        host.need("iproute2")
        with _excursion():
            _check(LIBC.unshare(CLONE_NEWNET))
            self._namespace = _current()
            commands = ["link set lo up"]
            for seat in (FIRST, SECOND):
                commands += [
                    f"tuntap add {seat.tap} mode tap",
                    f"address add {PLANE_ADDRESS} peer {seat.address} dev {seat.tap}",
                    f"link set {seat.tap} up",
                ]
            host.run("ip", "-batch", "-", stdin="\n".join(commands))
        return self

    def __exit__(self, *_):
        os.close(self._namespace)

    @contextlib.contextmanager
    def entered(self):
        """Sockets and processes that this thread makes meanwhile belong to the namespace."""
        with _excursion():
            _check(LIBC.setns(self._namespace, CLONE_NEWNET))
            yield
