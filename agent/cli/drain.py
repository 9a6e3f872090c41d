"""nodegrace drain"""

import argparse
import asyncio

from agent.cli.output import note, print_json, say
from agent.cli.report import as_json, went_well
from agent.core import values
from agent.core.errors import HostError, NotRunningError
from agent.core.events import Kind
from agent.core.record import Record
from agent.core.status import State
from agent.host.files import Writer
from agent.host.paths import Paths
from agent.host.store import Progress, Store
from agent.host.systemd.agent_interface import AGENT, agent_bus, read_status, request_drain
from agent.host.systemd.bus import BUS_DAEMON, Bus, Incoming

_POLL = 0.5
_RESTART_WAIT = 30.0  # for an agent that crashes and resumes
_PLAIN = (Kind.DRAIN_STARTED, Kind.POD_STOPPING, Kind.KUBELET_STOPPED, Kind.DRAIN_FINISHED)
_STYLES = dict.fromkeys(map(str, _PLAIN), "") | {"step-started": "bold", "pod-exited": "green"}


def main(arguments: argparse.Namespace) -> int:
    deadline = None
    if arguments.deadline is not None:
        deadline = values.duration("--deadline", arguments.deadline)
        if deadline < 1:
            raise values.wrong("--deadline", arguments.deadline, "at least 1s")
    paths = Paths.from_environment()
    try:
        asyncio.run(_drain(paths, arguments, deadline))
    except KeyboardInterrupt:
        note("the drain goes on. Undo it with 'nodegrace resume'.")
        raise
    record = _last_record(paths)
    if arguments.output == "json":
        print_json(as_json(record, paths.boot_id()))
    elif not record.state.returned and not record.state.shutting_down:
        unattended = " Or reboot: it undoes itself in 4 minutes." if record.state.whole else ""
        say(f"Undo it with 'nodegrace resume'.{unattended}")
    return int(not went_well(record))


async def _drain(paths: Paths, arguments: argparse.Namespace, deadline: float | None) -> None:
    async with agent_bus(paths) as bus:
        await read_status(bus)  # says so if there is no agent
        [owner] = await bus.call(BUS_DAEMON, "GetNameOwner", "s", AGENT.name)

        def show(signal: Incoming) -> None:
            nonlocal owner
            if (signal.sender, signal.member) == (BUS_DAEMON.name, "NameOwnerChanged"):
                owner = signal.body[2]
            elif signal.sender == owner and arguments.output == "table":
                kind, _pod, message = signal.body
                say(message, _STYLES.get(kind, "yellow"))

        bus.on_signal = show
        await bus.subscribe(BUS_DAEMON, "NameOwnerChanged", f",arg0='{AGENT.name}'")
        await bus.subscribe(AGENT, "Progress")
        await request_drain(bus, whole=arguments.all, deadline=deadline)
        await _until_drained(bus)


async def _until_drained(bus: Bus) -> None:
    now = asyncio.get_running_loop().time
    heard_at = now()
    while True:
        try:
            if (await read_status(bus)).state is not State.DRAINING:
                return
            heard_at = now()
        except NotRunningError:
            if now() - heard_at > _RESTART_WAIT:
                raise
        await asyncio.sleep(_POLL)


def _last_record(paths: Paths) -> Record:
    store = Store(paths.state, Writer())
    record = Progress(paths.run, store).load(paths.boot_id())
    if not (record := record or store.load_last_report()):
        raise HostError("the drain left no record", "See 'journalctl -u nodegrace'.")
    return record
