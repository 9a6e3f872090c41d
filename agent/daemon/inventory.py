"""Keep what a drain will need at hand: the layout, the pods and their containers."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import TypeVar

import structlog

from agent.core.errors import ContainerError, NodegraceError
from agent.core.events import Kind
from agent.core.layout import Layout
from agent.core.roles import labels_used
from agent.core.settings import Settings
from agent.daemon.adapters import Adapters
from agent.host.discovery import complete, observe
from agent.host.paths import Paths
from agent.host.store import Store
from agent.host.systemd import Systemd
from agent.host.trouble import Trouble
from agent.kube.watch import PodWatch

GATHER = 1.0  # changes come in bursts
LONGEST_PAUSE = 10.0

log = structlog.get_logger()
T = TypeVar("T")


class Inventory:
    def __init__(self, paths: Paths, systemd: Systemd, store: Store, settings: Settings) -> None:
        self._paths, self._systemd, self._store = paths, systemd, store
        self._settings = self._applied = settings
        self._changed = asyncio.Event()
        self._api_trouble = Trouble()
        self._following: asyncio.Task[None] | None = None
        self.watch = PodWatch(_or_none(store.load_pods) or [], self._changed.set)
        self._seen = _or_none(store.load_layout) or Layout()
        self.adapters = Adapters(paths, systemd, settings, self._discover())
        self.frozen = False  # during a drain, which holds on to the adapters
        self.node = ""
        self.problem = "not reached yet"  # with the API server
        self.on_change: Callable[[], None] = lambda: None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._follow_pods(), name="watch pods")
            group.create_task(self._keep_up(), name="save pods and prepare the runtime")

    async def reconfigure(self, settings: Settings) -> None:
        self._settings = settings
        await self.rediscover()
        self._changed.set()

    async def thaw(self) -> None:
        self.frozen = False
        await self.reconfigure(self._settings)

    async def rediscover(self) -> None:
        """The node may have joined since the agent started, or changed its runtime."""
        if self.frozen:
            return
        old, settings = self.adapters, self._settings
        layout = self._discover()
        if layout != old.layout or settings.node_name != self._applied.node_name:
            self._applied = settings
            self.adapters = Adapters(self._paths, self._systemd, settings, layout)
            if self._following:
                self._following.cancel()
            await old.close()

    def _discover(self) -> Layout:
        # Saved for a start at which the kubelet is down, as after a crash in mid-drain.
        if seen := observe(self._paths):
            self._seen = seen
            self._store.save_layout(seen)
        return complete(self._paths, self._settings, self._seen)

    async def _follow_pods(self) -> None:
        pause = 0.0
        now = asyncio.get_running_loop().time
        while True:
            began_at = now()
            self._following = following = asyncio.create_task(
                self.watch.follow(self.adapters.client)
            )
            try:
                await asyncio.wait([following])
            finally:
                following.cancel()
            if now() - began_at > LONGEST_PAUSE and not self.problem:
                pause = 0  # one broken stream is no news
            if not following.cancelled() and (error := following.exception()) and pause:
                await self._lost_the_api(error)
            await asyncio.sleep(pause)
            pause = min(LONGEST_PAUSE, pause * 2 or 0.25)

    async def _lost_the_api(self, error: BaseException) -> None:
        self.problem = str(error) if isinstance(error, NodegraceError) else repr(error)
        self.on_change()
        if not self.frozen:  # a drain says so itself
            self._api_trouble.report(f"Cannot watch the node's pods: {self.problem}")
            await self.rediscover()

    async def _keep_up(self) -> None:
        trouble = Trouble()
        while True:
            self._changed.clear()
            if self.watch.live:
                self.node, self.problem = self.adapters.client.known_name, ""
                self._api_trouble.clear("Watching the node's pods again")
            self.on_change()
            retry = None
            if not self.frozen:
                self._save()
                try:
                    await self.adapters.runtime.prepare()
                    trouble.clear("The container runtime answers again")
                except ContainerError as error:
                    trouble.report(f"Cannot list the node's containers: {error}")
                    retry = LONGEST_PAUSE
                    await self.rediscover()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), retry)
            await asyncio.sleep(0 if self.problem else GATHER)

    def _save(self) -> None:
        if self.watch.live:
            self._store.save_pods(self.watch.pods.values(), labels_used(self._settings.rules))


def _or_none(load: Callable[[], T | None]) -> T | None:
    try:
        return load()
    except NodegraceError as error:
        log.warning(f"Starting without a saved file: {error}", kind=Kind.DEGRADED)
        return None
