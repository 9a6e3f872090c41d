"""Wait for a condition, however slow the machine is."""

import asyncio
import inspect

PATIENCE = 60


async def until(what, probe, every=0.02, patience=PATIENCE):
    """Return the first true value of `probe()`, which may be a coroutine function."""
    give_up_at = asyncio.get_running_loop().time() + patience
    while True:
        value = probe()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        if asyncio.get_running_loop().time() > give_up_at:
            raise TimeoutError(f"waited {patience} s for {what}")
        await asyncio.sleep(every)


async def cancel(*tasks):
    """Also raises what made any of them fail earlier."""
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result
