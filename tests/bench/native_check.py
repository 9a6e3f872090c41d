"""Time the packaged `check` on this CPU, on a node with 110 pods and a large initramfs.

The kubelet is not asked. Run it with `python -m tests.bench.native_check`.
"""

import asyncio
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.native import unpack_package
from tests.bench.native_node import loaded_node, print_table
from tests.integration.harness.cluster import audited_plane
from tests.rig import host
from tests.unit.checks import boots
from tests.unit.checks.hosts import Host

PODS, RUNS, TARGET = 110, 5, 5
UNPACKED_MIB = 250
PACKERS = ("gzip -1", "zstd -1")  # gzip is the one format that has to be unpacked


def furnish(root):
    machine = boots.patched(Host(root))
    machine.stand_in_for_systemd_run(only="findmnt")
    machine.write("/etc/fstab", "tmpfs /tmp tmpfs defaults 0 0\n")
    machine.write("/proc/1/mountinfo", "1 0 0:1 / /tmp rw - tmpfs tmpfs rw\n")
    fields = "Status: install ok installed\nArchitecture: all\nVersion: 1\n"
    status = "".join(f"Package: p{number}\n{fields}\n" for number in range(2000))
    machine.write(
        "/var/lib/dpkg/status", status.replace("\n\n", "\nMaintainer: -\nDescription: -\n\n")
    )
    return machine.paths(f"/boot/initrd.img-{boots.NEW}")


async def measure(plane, program):
    # Like a real one, it packs to a little under half.
    eight_values = bytes(number % 8 for number in range(256))
    content = random.Random(0).randbytes(UNPACKED_MIB << 20).translate(eight_values)
    rows = []
    async with loaded_node(plane, program, PODS) as node:
        initramfs = furnish(node.scratch.root)
        for packer in PACKERS:
            with initramfs.open("wb") as file:
                options = {"input": content, "stdout": file, "check": True, "timeout": 300}
                await asyncio.to_thread(subprocess.run, packer.split(), **options)
            times = []
            for _ in range(RUNS):
                began = time.monotonic()
                checks = (await node.agent.command("check", "-o", "json")).json()["checks"]
                times.append(time.monotonic() - began)
                passed = {each["id"] for each in checks if each["status"] == "ok"}
                if not passed >= {"api", "boot-kernel", "initramfs", "packages", "boot-mounts"}:
                    raise RuntimeError(f"a part was not judged: {checks}")
            size = initramfs.stat().st_size / 2**20
            rows.append((packer.split()[0], size, statistics.median(times), max(times)))
    return rows


def main():
    host.need("zstd")
    with tempfile.TemporaryDirectory(prefix="nodegrace-bench-") as folder, audited_plane() as plane:
        rows = asyncio.run(measure(plane, unpack_package(Path(folder))))
    heads = ["Initramfs", "Size (MiB)", "Median (s)", "Slowest (s)"]
    print_table(heads, [[name, *(f"{each:.1f}" for each in row)] for name, *row in rows])
    met = all(slowest < TARGET for *_, slowest in rows)
    print(f"- {'met' if met else 'MISSED'}: check takes under {TARGET} s")
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
