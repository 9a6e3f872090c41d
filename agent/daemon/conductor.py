"""See a drain through: from its trigger, past crashes and second triggers, to the return."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Coroutine
from typing import Any

import structlog

from agent.core.errors import NodegraceError
from agent.core.events import Kind
from agent.core.record import Head, Record, Result, Trigger
from agent.core.settings import Settings
from agent.core.text import seconds
from agent.daemon.comeback import persist, restart_kubelet, restore_node
from agent.daemon.guard import Guard
from agent.daemon.inventory import Inventory
from agent.daemon.site import Site
from agent.drain.ports import Ports
from agent.drain.run import run_drain
from agent.drain.waiting import by, first, now, sleep_until

UNATTENDED = 240.0  # bare pods are deleted from a node that has been silent for 300 s
SECOND_LOOK = 16.0  # by then, any request that the drain gave up on has landed or failed
FIRST_LIST, FRESHER_LIST = 2.0, 0.25
FIRST_LOOK = 2.0  # at logind, after a crash

_CAUSES = {
    Trigger.LOGIND: "logind announced a shutdown",
    Trigger.SYSTEMD: "systemd is shutting down without logind",
    Trigger.MANUAL: "root asked for it",
}

log = structlog.get_logger()


class Conductor:
    def __init__(self, site: Site, guard: Guard, inventory: Inventory, settings: Settings) -> None:
        self._site, self._guard, self._inventory = site, guard, inventory
        self.settings = settings
        self.record: Record | None = None  # from a drain's start until the kubelet is back
        self.last: Record | None = None
        self.finished = asyncio.Event()  # the drain, if any, no longer holds the host
        self.restored = asyncio.Event()
        self.on_change: Callable[[], None] = lambda: None
        self._called_off: asyncio.Future[str] | None = None
        self._task: asyncio.Task[None] | None = None
        self._number = max(site.store.report_numbers(), default=0)

    @property
    def active(self) -> Head | None:
        return self.record.head if self.record and not self.record.head.returned else None

    @property
    def called_off(self) -> bool:
        return bool(self._called_off and self._called_off.done())

    def start(self) -> None:
        """Pick up where the last process, or the last boot, left off."""
        self.finished.set()
        with contextlib.suppress(NodegraceError):
            self.last = self._site.store.load_report(self._number)
        if not (record := self._site.progress.load(self._site.boot_id)):
            self._switch_to(self._return_after_boot(self.last))
            return
        head = record.head
        self._number = max(self._number, head.number)
        if head.result is Result.RUNNING:
            left = seconds(max(0, head.deadline_at - now()))
            log.warning(f"Resuming the drain, with {left} left", kind=Kind.DRAIN_RESUMED)
        self._take_on(record, inherited=True)

    def trigger(self, trigger: Trigger, limit: float | None, *, whole: bool = True) -> None:
        head, settings = self.active, self.settings
        if head and (
            head.shutting_down or head.whole or (not whole and not self.finished.is_set())
        ):
            if not head.shutting_down and trigger is not Trigger.MANUAL and self.record:
                log.info(f"Joining the drain in hand: {_CAUSES[trigger]}", kind=Kind.DRAIN_STARTED)
                head.trigger = trigger
                self._site.progress.checkpoint(self.record)
                self._take_on(self.record)
            return
        self._number += 1
        available = min(limit or settings.wanted, settings.wanted)
        new = Head(self._site.boot_id, trigger, whole, time.time(), now(), available, self._number)
        record = self.record.succeeded_by(new) if self.record else Record(new)
        if self.record:
            self._close(self.record)
        scope = "the node" if whole else "the replaceable workloads"
        message = f"Draining {scope} within {seconds(available)}: {_CAUSES[trigger]}"
        log.info(message, kind=Kind.DRAIN_STARTED, trigger=trigger.value)
        self._site.progress.checkpoint(record)
        for entry in record.pods.values():
            self._site.progress.note_pod(entry)
        self._take_on(record)

    def call_off(self, reason: str) -> None:
        if self._called_off and not self._called_off.done():
            self._called_off.set_result(reason)

    async def stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    def _take_on(self, record: Record, *, inherited: bool = False) -> None:
        head = record.head
        self.record = self.last = record
        self._inventory.freeze()
        self._called_off = called_off = asyncio.get_running_loop().create_future()
        self.finished.clear()
        self.restored.clear()
        if head.shutting_down and not head.returned:
            self._guard.holding_off = True
            self._guard.lock.release_after(max(0, head.deadline_at - now()))
        self._switch_to(self._see_through(record, called_off, inherited=inherited))
        self.on_change()

    def _switch_to(self, work: Coroutine[Any, Any, None]) -> None:
        previous = self._task

        async def after_previous() -> None:
            try:
                if previous:
                    previous.cancel()
                    await asyncio.wait([previous])
                await work
            except Exception:
                log.exception("The drain or the return failed", kind=Kind.DEGRADED)
                self.finished.set()  # or SIGTERM would wait for it
            finally:
                work.close()

        self._task = asyncio.create_task(after_previous(), name="conduct")

    async def _see_through(
        self, record: Record, called_off: asyncio.Future[str], *, inherited: bool
    ) -> None:
        head = record.head
        if not head.returned:
            if inherited and head.trigger is Trigger.LOGIND:
                # Before any pod is touched: it may have been cancelled while no agent ran.
                await by(now() + min(FIRST_LOOK, head.available / 20), self._ask_logind())
            if not called_off.done():
                watching = self._watch_logind(head)
                await first(asyncio.wait([called_off]), self._drain(record), watching)
            log.warning(f"Calling off the drain: {called_off.result()}", kind=Kind.DRAIN_CANCELLED)
            self._close(record)
        self._guard.holding_off = False
        self._guard.lock.release_after(None)
        self._guard.review()
        self.finished.set()
        self.on_change()
        await asyncio.gather(self._bring_back_kubelet(head), self._restore_node())
        self.restored.set()
        await asyncio.sleep(SECOND_LOOK)
        await self._restore_node()

    async def _drain(self, record: Record) -> None:
        """Runs until it is cancelled, or calls the drain off itself."""
        head = record.head
        if head.result is Result.RUNNING:
            try:
                await self._wait_for_a_pod_list(head)
                await run_drain(self._ports(), self.settings, record)
            except Exception:
                # Releasing leaves the containers to systemd, which is better than holding on.
                log.exception("The drain failed", kind=Kind.DEGRADED)
                head.result = Result.INTERRUPTED
                self._site.progress.checkpoint(record)
        self.on_change()
        if head.shutting_down:
            await self._release(record)
        self.finished.set()
        if head.shutting_down or not head.whole:
            await asyncio.Event().wait()
        await sleep_until((head.kubelet_stopped_at or now()) + UNATTENDED)
        self.call_off("no shutdown has followed it")

    async def _wait_for_a_pod_list(self, head: Head) -> None:
        """A fresh list beats a saved one and the runtime's, if it comes soon."""
        watch = self._inventory.watch
        if not watch.live:
            most = min(FRESHER_LIST if watch.pods else FIRST_LIST, head.available / 10)
            await by(head.started_at + most, self._inventory.attempted.wait())

    async def _release(self, record: Record) -> None:
        if record.head.result is Result.COMPLETED:
            # A pod that the time ran out for is better off with systemd's SIGTERM.
            had_turn = [uid for uid, pod in record.pods.items() if pod.began_at or pod.ended_at]
            self._inventory.adapters.runtime.sweep(had_turn)
        await self._site.writer.flush(min(2, record.head.deadline_at - now() - 0.2))
        if self._guard.lock.held:
            log.info("Releasing the lock: the shutdown goes on", kind=Kind.LOCK_RELEASED)
        await self._site.log.flush(min(0.5, record.head.deadline_at - now() - 0.1))
        self._guard.lock.release()
        self.on_change()

    async def _watch_logind(self, head: Head) -> None:
        if head.trigger is not Trigger.LOGIND:
            await asyncio.Event().wait()
        await self._guard.cancelled()
        self.call_off("the shutdown was cancelled")

    async def _ask_logind(self) -> None:
        if await self._guard.is_cancelled():
            self.call_off("the shutdown was cancelled")

    def _close(self, record: Record) -> None:
        head = record.head
        if head.result is Result.RUNNING:
            head.result, head.ended_at = Result.CANCELLED, now()
        head.returned = True
        self._site.progress.checkpoint(record)

    async def _bring_back_kubelet(self, head: Head) -> None:
        await persist(lambda: restart_kubelet(self._inventory.adapters, head))
        self.record = None
        self._site.progress.clear()
        await self._inventory.thaw()
        await self._site.hooks.run("resume", head.trigger, self.settings.hook_timeout)

    async def _restore_node(self) -> None:
        await persist(lambda: restore_node(self._inventory.adapters))

    async def _return_after_boot(self, last: Record | None) -> None:
        work = [self._restore_node()]
        if last and not last.head.returned:
            head = last.head
            head.returned = True
            head.result = Result.INTERRUPTED if head.result is Result.RUNNING else head.result
            self._site.store.save_report(last)
            work.append(self._site.hooks.run("resume", head.trigger, self.settings.hook_timeout))
        await asyncio.gather(*work)
        self.restored.set()

    def _ports(self) -> Ports:
        adapters, site = self._inventory.adapters, self._site
        return Ports(
            watch=self._inventory.watch,
            cluster=adapters.cluster,
            why_unreachable=adapters.why_unreachable,
            runtime=adapters.runtime,
            kubelet=adapters.kubelet,
            volumes=adapters.volumes,
            hooks=site.hooks,
            progress=site.progress,
            pauser=adapters.kubelet,
        )
