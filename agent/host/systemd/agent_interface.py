"""The agent's own D-Bus names, and the client's side of them."""

import contextlib
from collections.abc import AsyncIterator
from dataclasses import fields
from typing import Any

import cattrs

from agent.core.errors import HostError, NeedsRootError, NotRunningError
from agent.core.status import Status
from agent.host.paths import Paths
from agent.host.systemd.bus import PROPERTIES, Bus, BusCallError, Target

AGENT = Target("io.nodegrace.Agent1", "/io/nodegrace/Agent1", "io.nodegrace.Agent1")
DENIED = "org.freedesktop.DBus.Error.AccessDenied"
RESUME_WAIT = 20.0  # how long Resume waits for the node to be put back

_ABSENT = ("ServiceUnknown", "NameHasNoOwner", "NoReply")
_VERBS = {"DrainWithOptions": "drain", "Pending": "wait"}
_START_IT = "See 'systemctl status nodegrace', and start it with 'systemctl start nodegrace'."


def property_name(field: str) -> str:
    return field.title().replace("_", "")


async def read_status(bus: Bus) -> Status:
    properties = Target(AGENT.name, AGENT.path, PROPERTIES)
    [values] = await _call(bus, properties, "GetAll", "s", AGENT.interface)
    found = {field.name: values[property_name(field.name)] for field in fields(Status)}
    return cattrs.structure(found, Status)


async def request_with_options(
    bus: Bus, method: str, flags: list[str], deadline: float | None, reason: str
) -> None:
    await _call(bus, AGENT, method, "asts", flags, round((deadline or 0) * 1e6), reason)


async def read_pending(bus: Bus, *, pods: bool) -> list[str]:
    return list((await _call(bus, AGENT, "Pending", "b", pods))[0])


async def request_resume(bus: Bus) -> str:
    return str((await _call(bus, AGENT, "Resume", ""))[0])


@contextlib.asynccontextmanager
async def agent_bus(paths: Paths) -> AsyncIterator[Bus]:
    bus = Bus(paths.bus)
    try:
        await bus.connect()
    except HostError as error:
        raise NotRunningError(f"cannot reach the agent: {error}", _START_IT) from error
    try:
        yield bus
    finally:
        bus.close()


async def _call(bus: Bus, target: Target, member: str, signature: str, *body: object) -> list[Any]:
    try:
        return await bus.call(target, member, signature, *body, wait=RESUME_WAIT + 5)
    except BusCallError as error:
        if error.name == DENIED:
            raise NeedsRootError(
                f"only root may {_VERBS.get(member, member.lower())}", "Use sudo."
            ) from error
        if error.name.endswith(_ABSENT):
            raise NotRunningError("the agent is not running", _START_IT) from error
        raise
