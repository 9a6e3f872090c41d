"""nodegrace run"""

import argparse
import asyncio
import asyncio.sslproto
import gc
import importlib
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from agent.cli.main import EXIT_CODES
from agent.core.errors import SettingsError
from agent.daemon.lock.early import take_lock_early
from agent.host.paths import Paths
from agent.host.systemd.bus import Bus
from agent.host.systemd.lock import Lock, Notifier

_M_MMAP_THRESHOLD = -3


def main(paths: Paths, arguments: argparse.Namespace) -> int:
    if arguments.validate:
        from agent.host.config import load_settings, require_supported_cgroups

        require_supported_cgroups(paths, load_settings(paths, arguments.config))
    else:
        gc.disable()  # the imports make next to no garbage, and a collection would walk them all
        asyncio.run(_run(paths, arguments.config))
    return 0


async def _run(paths: Paths, config: Path | None) -> None:
    notifier, bus = Notifier(), Bus(paths.bus)
    lock = Lock(notifier)
    await take_lock_early(paths, config, bus, lock)

    _import_aiohttp_without_system_certificates()
    _import_routes_without_unittest()
    _keep_buffers_small()
    from agent.daemon.main import serve
    from agent.daemon.services import HostServices

    gc.freeze()
    gc.enable()
    host, status = HostServices(paths, bus), 0
    host.log.install()
    try:
        await serve(host, notifier, lock, config)
    except SettingsError:
        status = EXIT_CODES[SettingsError]
    await host.log.flush(0.5)
    sys.stderr.flush()
    # An orderly exit would wait for any thread that a dead disk or resolver holds.
    os._exit(status)


def _import_aiohttp_without_system_certificates() -> None:
    """It would parse them all for a default TLS context, and every request here brings its own."""
    given = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    importlib.import_module("aiohttp")
    del os.environ["SSL_CERT_FILE"]
    os.environ.update({"SSL_CERT_FILE": given} if given else {})


def _import_routes_without_unittest() -> None:
    """pyroute2 would load 0.7 MiB of it, to make one placeholder that no route query uses."""
    stand_in: Any = SimpleNamespace(mock=SimpleNamespace(Mock=object))
    real = sys.modules.setdefault("unittest", stand_in)
    importlib.import_module("agent.host.network.routes")
    if real is stand_in:
        del sys.modules["unittest"]


def _keep_buffers_small() -> None:
    import ctypes  # by now it is loaded anyway, and sooner it would delay the lock

    # asyncio gives each TLS connection 256 KiB to read into, and an idle agent has four watches.
    asyncio.sslproto.SSLProtocol.max_size = 32 * 1024
    # Unless this is fixed, glibc raises it, and then keeps the memory of a large roll's entry.
    ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 64 * 1024)
