"""nodegrace run"""

import argparse
import asyncio
import gc
import os
import sys

from agent.cli.main import EXIT_CODES
from agent.core.errors import SettingsError
from agent.daemon.main import serve
from agent.daemon.site import Site
from agent.host.journal import Log
from agent.host.paths import Paths


def main(arguments: argparse.Namespace) -> int:
    paths = Paths.from_environment()
    log = Log(paths.journal)
    log.install()
    gc.freeze()  # the imports are most of the heap, and a collection need not walk them

    async def run() -> None:
        status = 0
        try:
            await serve(Site(paths, log), arguments.config)
        except SettingsError:
            status = EXIT_CODES[SettingsError]
        await log.flush(0.5)
        sys.stderr.flush()
        # An orderly exit would wait for any thread that a dead disk or resolver holds.
        os._exit(status)

    asyncio.run(run())
    return 0
