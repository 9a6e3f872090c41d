"""Somebody is told of a stop, whatever becomes of the turn that noticed it."""

import asyncio
from types import SimpleNamespace

from agent.core.lock import RebootLock, Slot
from agent.daemon.planned.alarms import Alarms
from agent.system.waiting import BackgroundTasks


async def test_a_deleted_holder_is_reported_though_the_write_ends_the_callers_turn():
    lock, told = RebootLock({"gone": Slot(since=1)}), asyncio.Queue()

    async def swap(change):
        step.cancel()  # the watch can show the write before its answer comes
        await asyncio.sleep(0)
        return bool(change(lock))

    async def tell(phase, **_):
        told.put_nowait(phase)

    shared = SimpleNamespace(lock=lock, orders=SimpleNamespace(roll=None), swap=swap)
    adapters = SimpleNamespace(shared=shared, client=SimpleNamespace(server_time=lambda: 2))
    parts = SimpleNamespace(
        inventory=SimpleNamespace(
            adapters=adapters, warn=lambda reason, _: told.put_nowait(reason)
        ),
        host=SimpleNamespace(background=BackgroundTasks(), hooks=SimpleNamespace(tell=tell)),
        keeper=SimpleNamespace(current=SimpleNamespace(hook_timeout=1)),
    )
    step = asyncio.create_task(Alarms(parts).declare_deleted("gone"))
    assert [await asyncio.wait_for(told.get(), 5) for _ in range(2)] == ["NodeNotBack", "not-back"]
