"""nodegrace run"""

import argparse
import asyncio
import gc
import importlib
import os
import sys
from pathlib import Path

from agent.cli.main import EXIT_CODES
from agent.core.errors import SettingsError
from agent.daemon.lock.early import take_lock_early
from agent.host.paths import Paths
from agent.host.systemd.bus import Bus
from agent.host.systemd.lock import Lock, Notifier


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
