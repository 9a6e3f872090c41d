"""The CPUs, memory and addresses that the kubelet will find."""

import errno
import re
import socket
from ipaddress import IPv4Address, IPv6Address

from agent.core.errors import HostError
from agent.host.files import read_text
from agent.host.paths import Paths

_MAX_CPUS = 65536


def cpu_set(text: str) -> set[int]:
    """Read a list such as 0-3,8. Raise ValueError if it is not one."""
    cpus: set[int] = set()
    for part in filter(None, text.strip().split(",")):
        first, dash, last = part.partition("-")
        if not int(first) <= (end := int(last if dash else first)) < _MAX_CPUS:
            raise ValueError(part)
        cpus.update(range(int(first), end + 1))
    return cpus


def cpus(paths: Paths, state: str = "online") -> set[int]:
    if not (text := read_text(paths(f"/sys/devices/system/cpu/{state}"))):
        raise HostError("the kernel does not list its CPUs")
    return cpu_set(text)


def total_memory(paths: Paths) -> int:
    return _total(read_text(paths.proc / "meminfo"))


def numa_nodes(paths: Paths) -> dict[int, int]:
    """Return the bytes of memory on each node."""
    folders = paths("/sys/devices/system/node").glob("node[0-9]*")
    if not (nodes := {int(f.name[4:]): _total(read_text(f / "meminfo")) for f in folders}):
        raise HostError("the kernel does not list its NUMA nodes")
    return nodes


def huge_pages(paths: Paths, node: int) -> int:
    """Return the bytes that a node has in huge pages of all sizes."""
    folders = paths(f"/sys/devices/system/node/node{node}/hugepages").glob("hugepages-*kB")
    return sum(int(f.name[10:-2]) * 1024 * int(read_text(f / "nr_hugepages") or 0) for f in folders)


def _total(meminfo: str | None) -> int:
    if not (found := re.search(r"MemTotal:\s*(\d+) kB", meminfo or "")):
        raise HostError("the kernel does not say how much memory there is")
    return int(found[1]) * 1024


def has_address(address: IPv4Address | IPv6Address) -> bool:
    """Bind to it, as the kubelet will. That sends nothing."""
    try:
        with socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        if error.errno != errno.EADDRNOTAVAIL:
            raise HostError(f"cannot try the address {address}: {error.strerror}") from error
        return False
    return True
