"""The bus connection, in this process: its tasks can be counted, and its delays cut short."""

import asyncio
import contextlib
import gc
import os
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import structlog

from agent.core.errors import HostError
from agent.daemon.lock.watcher import ShutdownWatcher
from agent.daemon.services import HostServices
from agent.host.paths import Paths
from agent.host.systemd.agent_interface import AGENT
from agent.host.systemd.bus import BUS_DAEMON, Bus
from agent.host.systemd.lock import Lock, Notifier
from agent.host.systemd.logind import LOGIND
from tests.integration.harness.scratch import Scratch
from tests.integration.harness.waiting import PATIENCE, cancel, until


def open_files():
    """By name, since an earlier test's files can still close while this one runs."""
    with os.scandir("/proc/self/fd") as entries:
        return {Path(each).resolve() for each in entries}


def holdings():
    gc.collect()
    return len(asyncio.all_tasks()), len(gc.get_objects())


@pytest.mark.parametrize("fault", ["no socket", "hang-up in authentication"])
async def test_a_thousand_failed_reconnects_leak_nothing_and_warn_once(fault, monkeypatch):
    """kubernetes#120613"""
    monkeypatch.delenv("NOTIFY_SOCKET", raising=False)
    failed = asyncio.Event()

    def connections():
        """The socket that listens is among them."""
        return Path("/proc/net/unix").read_text().count(str(socket))

    async def fail(times):
        for _ in range(times):
            failed.clear()
            watcher.review()
            await asyncio.wait_for(failed.wait(), PATIENCE)
        await until("the far end to close its sockets", lambda: connections() <= 1)
        warnings.extend(entry["event"] for entry in logs if entry["log_level"] != "debug")
        logs.clear()
        return holdings()

    async with contextlib.AsyncExitStack() as stack:
        scratch = stack.enter_context(contextlib.closing(Scratch()))
        logs, warnings = stack.enter_context(structlog.testing.capture_logs()), []
        socket = scratch.place("/run/dbus/system_bus_socket")
        if fault != "no socket":
            server = await asyncio.start_unix_server(lambda _, out: out.close(), socket)
            stack.callback(server.close)
        listener = SimpleNamespace(on_change=failed.set)
        watcher = ShutdownWatcher(HostServices(Paths(scratch.root)), Lock(Notifier()), listener)
        stack.push_async_callback(cancel, asyncio.create_task(watcher.run()))
        (tasks, objects), files = await fail(10), open_files()
        after = await fail(1000)
        await until("every new descriptor to close", lambda: open_files() <= files)

    assert after[0] == tasks
    assert after[1] - objects < 500  # less than one a reconnect
    assert len(warnings) == 1


async def test_a_burst_of_signals_to_a_busy_bus_does_not_cost_the_connection(node):
    bus = Bus(node.bus.socket)
    await bus.connect()
    node.bus.process.signal(signal.SIGSTOP)
    for _ in range(2000):
        bus.emit(AGENT, "Progress", "s", "x" * 200)
    await asyncio.sleep(0.01)  # a turn of the loop, in which the socket's buffer fills
    node.bus.process.signal(signal.SIGCONT)
    try:
        assert await bus.call(BUS_DAEMON, "GetId", wait=PATIENCE)
    finally:
        bus.close()


async def test_a_lock_that_is_granted_after_the_caller_gave_up_is_let_go(node):
    with contextlib.closing(Bus(node.bus.socket)) as bus:
        await bus.connect()
        node.bus.process.signal(signal.SIGSTOP)
        with pytest.raises(HostError, match="did not answer Inhibit"):
            await bus.call(LOGIND, "Inhibit", "ssss", "shutdown", "test", "", "delay", wait=0.01)
        node.bus.process.signal(signal.SIGCONT)
        await until("the late lock", lambda: node.logind.granted)
        await node.released()
        assert bus.connected


async def test_a_call_fails_as_soon_as_the_bus_dies(node):
    with contextlib.closing(Bus(node.bus.socket)) as bus:
        await bus.connect()
        node.bus.process.signal(signal.SIGSTOP)
        calling = asyncio.create_task(bus.call(BUS_DAEMON, "GetId", wait=PATIENCE))
        await asyncio.sleep(0)
        await node.bus.stop()
        with pytest.raises(HostError, match="went away"):
            await calling
        await asyncio.wait_for(bus.closed(), PATIENCE)
        assert not bus.connected
