"""A private dbus-daemon with a system bus's policy, and peers on it."""

import asyncio
import contextlib

from dbus_next import Message, MessageType, Variant
from dbus_next.aio import MessageBus

from tests.integration.harness.waiting import PATIENCE, until
from tests.rig import host

POLICY = host.PROJECT / "systemd/io.nodegrace.Agent1.conf"
CONFIG = """<busconfig>
  <listen>unix:path={socket}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow user="*"/>
    <allow send_type="signal"/>
    <allow send_requested_reply="true" send_type="method_return"/>
    <allow send_requested_reply="true" send_type="error"/>
    <allow receive_sender="*"/>
    <allow send_destination="org.freedesktop.DBus"/>
    <allow send_destination="org.freedesktop.login1"/>
    <allow send_destination="org.freedesktop.systemd1"/>
  </policy>
  <policy user="root">
    <allow own="org.freedesktop.login1"/>
    <allow own="org.freedesktop.systemd1"/>
  </policy>
  {policy}
</busconfig>"""


class BusDaemon:
    def __init__(self, scratch):
        self._scratch = scratch
        self.socket = scratch.place("/run/dbus/system_bus_socket")
        self.address = f"unix:path={self.socket}"
        self.policy = f"<include>{POLICY}</include>"

    async def start(self):
        text = CONFIG.format(socket=self.socket, policy=self.policy)
        config = self._scratch.write("/test/bus.conf", text)
        output = self._scratch.write("/test/bus.log", "")
        argv = ["dbus-daemon", "--nofork", "--nosyslog", "--print-address", "--config-file", config]
        self.process = self._scratch.spawn(argv, "/test/bus.log")
        await until("the bus", lambda: "guid=" in output.read_text(), every=0.005)

    async def stop(self):
        await self.process.kill()


class RefusalError(Exception):
    """Makes a method answer with an error."""


class _Connection(MessageBus):
    def send(self, message):
        sent = super().send(message)
        sent.add_done_callback(asyncio.Future.exception)  # a test may kill the bus at any time
        return sent


class Peer:
    """A connection. Its D-Bus methods are `do_NAME`, and return a signature and a body."""

    name = None

    def __init__(self, daemon):
        self._daemon = daemon
        self._bus = None
        self.calls = []

    def properties(self):
        return {}

    async def connect(self):
        self._bus = bus = _Connection(self._daemon.address, negotiate_unix_fd=True)
        bus.add_message_handler(self._receive)
        async with asyncio.timeout(PATIENCE):
            await bus.connect()
            if self.name:
                await bus.request_name(self.name)

    async def disconnect(self):
        if bus := self._bus:
            self._bus = None
            bus.disconnect()
            with contextlib.suppress(EOFError, OSError):
                await bus.wait_for_disconnect()
            bus._stream.close()  # the library leaves both open
            bus._sock.close()

    def send(self, message):
        return self._bus.send(message)

    async def call(self, *place, **more):
        return await asyncio.wait_for(self._bus.call(Message(*place, **more)), PATIENCE)

    def do_get(self, call):
        return "v", [Variant(*self.properties()[call.body[1]])]

    def do_getall(self, _call):
        raise RefusalError("this fake gives its properties one by one")

    def _receive(self, call):
        method = getattr(self, f"do_{call.member}".lower(), None)
        if call.message_type is not MessageType.METHOD_CALL or not method:
            return False
        self.calls.append((call.member, *call.body))
        try:
            answer = method(call)
        except RefusalError as refusal:
            return Message.new_error(call, "org.freedesktop.DBus.Error.Failed", str(refusal))
        return Message.new_method_return(call, *answer) if answer else True
