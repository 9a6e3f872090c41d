"""A CSI node plugin whose volumes are file system images. It runs in a pod, on the guest's Python.

It records its work as the recorder does, with a volume's name in place of a container's.
"""

import asyncio
import os
import signal
import subprocess
from pathlib import Path

from grpclib.const import Cardinality, Handler
from grpclib.encoding.base import CodecBase
from grpclib.server import Server

HOME = Path(__file__).parent
SOCKET = Path("/var/lib/kubelet/plugins_registry/rig.sock")
BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def note(event, subject="main"):
    now = Path("/proc/uptime").read_text().split()[0]
    with Path("/records/log").open("a") as log:
        log.write(f"{BOOT} {now} {os.environ['APP']} {os.environ['POD']} {subject} {event}\n")


class Wire(CodecBase):
    """A message is {field number: text}. The few used here need no more of protobuf than that."""

    __content_subtype__ = "proto"

    def encode(self, message, _):
        values = {number: text.encode() for number, text in message.items()}
        return b"".join(bytes([n << 3 | 2, len(value)]) + value for n, value in values.items())

    def decode(self, data, _):
        octets = iter(data)

        def varint():
            low = next(octets)
            return low if low < 128 else low - 128 + (varint() << 7)

        message = {}
        for tag in octets:
            size = varint()
            if tag & 7 == 2:
                message[tag >> 3] = bytes(next(octets) for _ in range(size)).decode("latin-1")
        return message


def mounts():
    return [line.split()[:2] for line in Path("/proc/self/mounts").read_text().splitlines()]


def mounted(path):
    return any(target == path for _, target in mounts())


def mount(option, source, target):
    if not mounted(target):
        Path(target).mkdir(parents=True, exist_ok=True)
        subprocess.run(["mount", "-n", "-o", option, source, target], check=True, timeout=60)


def unmount(target):
    if mounted(target):
        subprocess.run(["umount", "-n", target], check=True, timeout=60)


def note_mounted_volumes():
    for device in {source for source, _ in mounts() if source.startswith("/dev/loop")}:
        image = Path("/sys/block", Path(device).name, "loop/backing_file").read_text()
        note("still-mounted", Path(image.strip()).stem)


async def stage(request):
    mount("loop", HOME / f"{request[1]}.img", request[3])
    note("staged", request[1])


async def publish(request):
    mount("bind", request[3], request[4])
    note("published", request[1])


async def unpublish(request):
    await asyncio.sleep(float(os.environ["UNMOUNT_DELAY"]))
    unmount(request[2])
    if Path(request[2]).exists():
        Path(request[2]).rmdir()
    note("unpublished", request[1])


async def unstage(request):
    unmount(request[2])
    note("unstaged", request[1])


def answer(reply):
    async def method(_):
        return reply

    return method


CAN_STAGE = "\x0a\x02\x08\x01"  # NodeServiceCapability{rpc: {type: STAGE_UNSTAGE_VOLUME}}
METHODS = {
    "/pluginregistration.Registration/GetInfo": answer(
        {1: "CSIPlugin", 2: os.environ["DRIVER"], 4: "1.0.0"}
    ),
    "/pluginregistration.Registration/NotifyRegistrationStatus": answer({}),
    "/csi.v1.Node/NodeGetInfo": answer({1: "guest"}),
    "/csi.v1.Node/NodeGetCapabilities": answer({1: CAN_STAGE}),
    "/csi.v1.Node/NodeStageVolume": stage,
    "/csi.v1.Node/NodePublishVolume": publish,
    "/csi.v1.Node/NodeUnpublishVolume": unpublish,
    "/csi.v1.Node/NodeUnstageVolume": unstage,
}


class Plugin:
    def __mapping__(self):
        def handler(method):
            async def serve(stream):
                await stream.send_message(await method(await stream.recv_message()) or {})

            return Handler(serve, Cardinality.UNARY_UNARY, dict, dict)

        return {path: handler(method) for path, method in METHODS.items()}


async def main():
    signalled = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, signalled.set)
    SOCKET.unlink(missing_ok=True)
    await Server([Plugin()], codec=Wire()).start(path=str(SOCKET))
    note("start")
    await signalled.wait()
    note("term")
    note_mounted_volumes()
    SOCKET.unlink()
    note("exit")
    os._exit(0)  # as abruptly as a real plugin: calls in flight are lost


asyncio.run(main())
