"""The path from the agent to the API server: a TCP relay that can fail. TLS passes through it."""

import asyncio
import contextlib
import socket

from tests.integration.harness.waiting import cancel

PORT = 6443


class Wire:
    def __init__(self, upstream_port, port=PORT, upstream_address="127.0.0.1"):
        self._port = port
        self._upstream = (upstream_address, upstream_port)
        self._server = None
        self._relays = set()
        self._flowing = asyncio.Event()  # each connection keeps the one that it began with
        self._flowing.set()
        self.silent = False  # what is sent meanwhile is lost
        self.delay = 0  # of each answer

    async def listen(self, network, address="127.0.0.1"):
        with network.entered():
            listener = socket.create_server((address, self._port))
        # As the API server does. asyncio skips this socket, and an answer would stall for 40 ms.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._server = await asyncio.start_server(self._accept, sock=listener)

    async def refuse(self):
        if server := self._server:
            self._server = None
            server.close()
            await self.cut()

    async def cut(self):
        """End every connection, and accept new ones."""
        await cancel(*self._relays)

    @contextlib.contextmanager
    def lagging(self):
        """The connections that are open, the watch among them, deliver nothing until the end."""
        held, self._flowing = self._flowing, asyncio.Event()
        self._flowing.set()
        held.clear()
        try:
            yield
        finally:
            held.set()

    def _accept(self, reader, writer):
        relay = asyncio.create_task(self._relay(reader, writer))
        self._relays.add(relay)
        relay.add_done_callback(self._relays.discard)
        relay.add_done_callback(lambda _: writer.transport.abort())

    async def _relay(self, reader, writer):
        try:
            answers, requests = await asyncio.open_connection(*self._upstream)
        except ConnectionRefusedError:
            return
        both = [self._copy(reader, requests), self._copy(answers, writer, answering=True)]
        tasks = [asyncio.create_task(copy) for copy in both]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            requests.transport.abort()
            await cancel(*tasks)

    async def _copy(self, source, sink, *, answering=False):
        loop = asyncio.get_running_loop()
        due, flowing = asyncio.Queue(), self._flowing

        async def deliver():
            while True:
                at, data = await due.get()
                await asyncio.sleep(at - loop.time())
                await flowing.wait()
                if not self.silent:
                    sink.write(data)
                due.task_done()

        delivery, delay = asyncio.create_task(deliver()), 0  # the handshake is not slow
        try:
            with contextlib.suppress(OSError):
                while data := await source.read(1 << 16):
                    due.put_nowait((loop.time() + delay, data))
                    delay = self.delay if answering else 0
            await due.join()
        finally:
            await cancel(delivery)
