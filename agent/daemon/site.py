"""The parts of the host that stay the same for as long as the agent runs."""

from agent.host.bus import Bus
from agent.host.files import Writer
from agent.host.hooks import Hooks
from agent.host.journal import Log
from agent.host.paths import Paths
from agent.host.progress import Progress
from agent.host.store import Store
from agent.host.systemd import Systemd


class Site:
    def __init__(self, paths: Paths, log: Log) -> None:
        self.paths = paths
        self.log = log
        self.boot_id = paths.boot_id()
        self.bus = Bus(paths.bus)
        self.systemd = Systemd(self.bus, paths)
        self.writer = Writer()
        self.store = Store(paths.state, self.writer)
        self.progress = Progress(paths.run, self.store)
        self.hooks = Hooks(paths)
