import asyncio

# looptime's plugin asks for the current loop in every test, which would make one that nobody
# closes. Its ResourceWarning would then fail whichever test the garbage collector ran in.
asyncio.set_event_loop(None)
