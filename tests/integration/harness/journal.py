"""journald's native socket."""

import asyncio
import contextlib
import socket
import struct

from tests.integration.harness.waiting import until


class Journal:
    def __init__(self, scratch):
        self._path = str(scratch.place("/run/systemd/journal/socket"))
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._socket.bind(self._path)
        self.entries = []
        self.unstick()

    def of(self, event):
        return [entry for entry in self.entries if entry.get("EVENT") == event]

    def said(self, event):
        return [entry["MESSAGE"] for entry in self.of(event)]

    def warnings(self):
        return [entry["MESSAGE"] for entry in self.entries if int(entry["PRIORITY"]) <= 4]

    async def awaits(self, event, containing="", count=1):
        """The `count`th message of this kind."""

        def found():
            return [text for text in self.said(event) if containing in text][count - 1 :]

        return (await until(f"{event} {containing!r} in the journal", found))[0]

    def stick(self):
        """Stop reading, with the queue full."""
        asyncio.get_running_loop().remove_reader(self._socket)
        with contextlib.suppress(BlockingIOError):
            while True:
                # A new sender each time, or its own buffer would fill before the queue does.
                with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
                    sender.sendto(b"", socket.MSG_DONTWAIT, self._path)

    def unstick(self):
        asyncio.get_running_loop().add_reader(self._socket, self._read)

    def close(self):
        asyncio.get_running_loop().remove_reader(self._socket)
        self._socket.close()

    def _read(self):
        with contextlib.suppress(BlockingIOError):
            while True:
                if datagram := self._socket.recv(1 << 18):
                    self.entries.append(_parse(datagram))


def _parse(data):
    entry = {}
    while data:
        line, _, data = data.partition(b"\n")
        name, equals, value = line.partition(b"=")
        if not equals:
            [size] = struct.unpack_from("<Q", data)
            value, data = data[8 : 8 + size], data[9 + size :]
        entry[name.decode()] = value.decode()
    return entry
