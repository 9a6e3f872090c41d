"""The system bus. This is the only module that knows dbus-fast."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from dbus_fast import DBusFastError, Message, MessageType, Variant, unpack_variants
from dbus_fast.aio import MessageBus

from agent.core.errors import HostError

TIMEOUT = 3.0
PROPERTIES = "org.freedesktop.DBus.Properties"


@dataclass(frozen=True)
class Target:
    name: str
    path: str
    interface: str


BUS_DAEMON = Target("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus")


@dataclass(frozen=True)
class Incoming:
    """A signal or a method call. Any peer can send either, so `sender` matters."""

    sender: str
    path: str
    interface: str
    member: str
    signature: str
    body: list[Any]
    serial: int


class BusCallError(HostError):
    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def variant(signature: str, value: object) -> object:
    return Variant(signature, value)


class Bus:
    """It outlives its connections: call `connect()` again once `closed()` has returned."""

    def __init__(self, socket: Path) -> None:
        self._socket = socket
        self._connection: MessageBus | None = None
        self._descriptors: dict[int, list[int]] = {}  # by the serial of each call that waits
        self._handlers: dict[MessageType, Callable[[Incoming], bool | None]] = {}

    def listen(self, on_signal: Callable[[Incoming], None]) -> None:
        self._handlers[MessageType.SIGNAL] = on_signal

    def serve(self, on_call: Callable[[Incoming], bool]) -> None:
        """`on_call` returns whether it will answer."""
        self._handlers[MessageType.METHOD_CALL] = on_call

    @property
    def connected(self) -> bool:
        return bool(self._connection and self._connection.connected)

    async def connect(self) -> None:
        self.close()
        address = f"unix:path={quote(str(self._socket))}"
        connection: Any = MessageBus(address, negotiate_unix_fd=True)
        connection.add_message_handler(self._receive)
        try:
            async with asyncio.timeout(TIMEOUT):
                await connection.connect()
        except (OSError, EOFError, DBusFastError) as error:
            reason = getattr(error, "strerror", None) or str(error) or "no answer"
            raise HostError(f"cannot connect to the system bus: {reason}") from error
        connection._writer.sock = _PatientSocket(connection._writer.sock)
        self._connection = connection
        self._ended = asyncio.gather(connection.wait_for_disconnect(), return_exceptions=True)

    def close(self) -> None:
        if self._connection:
            self._connection.disconnect()

    async def closed(self) -> None:
        await asyncio.wait([self._ended])

    async def call(
        self, target: Target, member: str, signature: str = "", *body: object, wait: float = TIMEOUT
    ) -> list[Any]:
        """Return the reply's values. A descriptor among them belongs to the caller."""
        if not (self._connection and self.connected):
            raise HostError("the system bus is not connected")
        serial = self._connection.next_serial()
        place = (target.name, target.path, target.interface, member)
        message = Message(*place, signature=signature, body=list(body), serial=serial)
        self._descriptors[serial] = []
        try:
            async with asyncio.timeout(wait):
                reply = await self._connection.call(message)
            if reply.signature == "h":
                return [os.dup(reply.unix_fds[reply.body[0]])]
        except TimeoutError as error:
            raise HostError(f"{target.name} did not answer {member}") from error
        except (OSError, EOFError, DBusFastError) as error:
            raise HostError("the system bus went away") from error
        finally:
            _close_all(self._descriptors.pop(serial))
        if reply.message_type is MessageType.ERROR:
            raise BusCallError(reply.error_name or "", str(reply.body[0]) if reply.body else member)
        return list(unpack_variants(reply.body))

    async def get(self, target: Target, name: str) -> Any:
        properties = Target(target.name, target.path, PROPERTIES)
        return (await self.call(properties, "Get", "ss", target.interface, name))[0]

    async def subscribe(self, source: Target, member: str, extra: str = "") -> None:
        rule = f"type='signal',sender='{source.name}',interface='{source.interface}'"
        await self.call(BUS_DAEMON, "AddMatch", "s", f"{rule},member='{member}'{extra}")

    def reply(self, call: Incoming, signature: str = "", *body: object) -> None:
        self._answer(call, MessageType.METHOD_RETURN, signature, body)

    def refuse(self, call: Incoming, name: str, message: str) -> None:
        self._answer(call, MessageType.ERROR, "s", [message], error_name=name)

    def emit(self, source: Target, member: str, signature: str, *body: object) -> None:
        self._send(Message.new_signal(source.path, source.interface, member, signature, list(body)))

    def _answer(
        self, call: Incoming, kind: MessageType, signature: str, body: Sequence[object], **more: Any
    ) -> None:
        more |= {"reply_serial": call.serial, "signature": signature, "body": list(body)}
        self._send(Message(call.sender, message_type=kind, **more))

    def _send(self, message: Message) -> None:
        if self._connection and self.connected:
            self._connection.send(message)

    def _receive(self, message: Message) -> bool:
        # A reply's descriptor is closed even if its caller has given up, or a lock would leak.
        if message.reply_serial in self._descriptors:
            self._descriptors[message.reply_serial] += message.unix_fds
        else:
            _close_all(message.unix_fds)
        head = (message.sender, message.path or "", message.interface or "", message.member or "")
        incoming = Incoming(*head, message.signature, message.body, message.serial)
        handler = self._handlers.get(message.message_type)
        return bool(handler and handler(incoming))


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class _PatientSocket:
    """Keeps the library from hanging up on a full socket. Its reader notices a broken one."""

    def __init__(self, socket: Any) -> None:
        self._socket = socket

    def send(self, data: bytes) -> int:
        try:
            return int(self._socket.send(data))
        except (BlockingIOError, ConnectionError):
            return 0
