"""The agent on the system bus. Anyone may read its state; only root may call."""

from collections.abc import Callable
from dataclasses import fields
from typing import Any

from agent.core import values
from agent.core.errors import HostError, NodegraceError
from agent.core.events import Kind
from agent.core.phases import Action, Intent
from agent.core.status import Status
from agent.core.text import printable
from agent.daemon.orders import Orders
from agent.host.systemd.agent_interface import AGENT, DENIED, property_name
from agent.host.systemd.bus import BUS_DAEMON, PROPERTIES, Bus, Incoming, variant
from agent.system.waiting import BackgroundTasks
from agent.system.warn_once import WarnOnce

_INTROSPECTABLE = "org.freedesktop.DBus.Introspectable"
_FAILED = "io.nodegrace.Agent1.Error.Failed"
_DO_NOT_QUEUE, _OWNER = 4, (1, 4)
_WITH_OPTIONS = ("DrainWithOptions", "Reboot", "PowerOff")
_METHODS = {"Drain": "bt", "Resume": "", "Pending": "b"} | dict.fromkeys(_WITH_OPTIONS, "asts")
_DRAIN_FLAGS = {"all", "keep-budgets", "stay-cordoned"}
_SHUTDOWN_FLAGS = {"now", "in-place", "stay-cordoned"}
_METHOD_XML = "".join(
    f'<method name="{name}"><arg name="flags" type="as" direction="in"/>'
    '<arg name="deadline_usec" type="t" direction="in"/>'
    '<arg name="reason" type="s" direction="in"/></method>'
    for name in _WITH_OPTIONS
)
_TYPES = {
    field.name: {bool: "b", int: "u", float: "d"}.get(field.type, "s")  # type: ignore[arg-type]
    for field in fields(Status)
}
_PROPERTY_XML = "".join(
    f'<property name="{property_name(name)}" type="{kind}" access="read"/>'
    for name, kind in _TYPES.items()
)
_XML = f"""<node>
<interface name="{AGENT.interface}">
 <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
 <method name="Drain">
  <arg name="all" type="b" direction="in"/><arg name="deadline_usec" type="t" direction="in"/>
 </method>
 <method name="Resume"><arg name="result" type="s" direction="out"/></method>
 <method name="Pending">
  <arg name="pods" type="b" direction="in"/><arg name="waiting_for" type="as" direction="out"/>
 </method>
 {_METHOD_XML}
 <signal name="Progress">
  <arg name="event" type="s"/><arg name="pod" type="s"/><arg name="message" type="s"/>
 </signal>
 {_PROPERTY_XML}
</interface>
<interface name="{PROPERTIES}">
 <method name="Get">
  <arg type="s" direction="in"/><arg type="s" direction="in"/><arg type="v" direction="out"/>
 </method>
 <method name="GetAll"><arg type="s" direction="in"/><arg type="a{{sv}}" direction="out"/></method>
</interface>
<interface name="{_INTROSPECTABLE}">
 <method name="Introspect"><arg type="s" direction="out"/></method>
</interface>
</node>"""


class BusObject:
    def __init__(self, bus: Bus, status: Callable[[], Status], orders: Orders) -> None:
        self._bus, self._status, self._orders = bus, status, orders
        self._warning = WarnOnce()
        self.answers = BackgroundTasks()
        bus.on_call = self._on_call

    async def claim_name(self) -> None:
        """Without the name the commands fail, but shutdowns are still drained."""
        try:
            [reply] = await self._bus.call(
                BUS_DAEMON, "RequestName", "su", AGENT.name, _DO_NOT_QUEUE
            )
            if reply not in _OWNER:
                raise HostError("another agent has it")
        except HostError as error:
            self._warning.report(f"Cannot take the bus name {AGENT.name}: {error}")

    def emit(self, kind: Kind, pod: str, message: str) -> None:
        self._bus.emit(AGENT, "Progress", "sss", kind.value, pod, message)

    def _on_call(self, call: Incoming) -> bool:
        asked = (call.interface, call.member, call.signature)
        if asked == (_INTROSPECTABLE, "Introspect", ""):
            self._bus.reply(call, "s", _XML if call.path == AGENT.path else _ancestor(call.path))
        elif call.path != AGENT.path:
            return False
        elif asked == (PROPERTIES, "GetAll", "s"):
            self._bus.reply(call, "a{sv}", self._properties(call.body[0]))
        elif asked == (PROPERTIES, "Get", "ss"):
            if value := self._properties(call.body[0]).get(call.body[1]):
                self._bus.reply(call, "v", value)
            else:
                self._bus.refuse(call, "org.freedesktop.DBus.Error.UnknownProperty", "no such name")
        elif call.interface == AGENT.interface and _METHODS.get(call.member) == call.signature:
            self.answers.start(f"answer {call.member}", self._act(call))
        else:
            return False
        return True

    def _properties(self, interface: str) -> dict[str, object]:
        if interface not in ("", AGENT.interface):
            return {}
        status = self._status()
        return {property_name(n): variant(t, getattr(status, n)) for n, t in _TYPES.items()}

    async def _act(self, call: Incoming) -> None:
        try:
            # The policy file says the same, but a bus may be running without it.
            if await self._bus.call(BUS_DAEMON, "GetConnectionUnixUser", "s", call.sender) != [0]:
                self._bus.refuse(call, DENIED, "only root may do this")
            else:
                self._bus.reply(call, *await self._answer(call.member, call.body))
        except NodegraceError as error:
            self._bus.refuse(call, _FAILED, str(error))

    async def _answer(self, method: str, body: list[Any]) -> tuple[Any, ...]:
        """The reply's signature and value, if it has one."""
        orders = self._orders
        if method == "Resume":
            return "s", await orders.resume()
        if method == "Pending":
            return "as", list(map(printable, await orders.pending(pods=body[0])))
        flags, deadline = (["all"] if body[0] else []) if method == "Drain" else body[0], body[1]
        action = next((each for each in Action if each.method == method), None)
        if unknown := set(flags) - (_SHUTDOWN_FLAGS if action else _DRAIN_FLAGS):
            raise HostError(f"unknown flags: {printable(', '.join(sorted(unknown)))}")
        intent = Intent(
            values.reason(body[2] if body[2:] else None),
            action,
            keep_budgets="keep-budgets" in flags,
            in_place="in-place" in flags,
            stay_cordoned="stay-cordoned" in flags,
        )
        seconds = min(deadline / 1e6, values.MAX_SECONDS) or None
        if action:
            await orders.shut_down(intent, seconds, at_once="now" in flags)
        else:
            orders.drain(intent, seconds, whole="all" in flags)
        return ()


def _ancestor(path: str) -> str:
    prefix = path.rstrip("/") + "/"
    if not AGENT.path.startswith(prefix):
        return "<node/>"
    child = AGENT.path.removeprefix(prefix).partition("/")[0]
    return f'<node><node name="{child}"/></node>'
