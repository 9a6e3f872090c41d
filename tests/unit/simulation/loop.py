"""An event loop on virtual time, whose tasks belong to processes that can be frozen or killed."""

import asyncio
import collections
import contextvars

PROCESS = contextvars.ContextVar("process", default=None)


class Process:
    """While it is frozen none of its code runs, not even a `finally`. A kill freezes it."""

    def __init__(self, loop, name):
        self.name, self.frozen, self.dead = name, False, False
        self.parked, self.handlers, self.tasks = [], {}, []
        self._loop, self._context = loop, contextvars.Context()
        self._context.run(PROCESS.set, self)
        loop.processes.append(self)

    def spawn(self, work):
        self.tasks.append(self._loop.create_task(work, context=self._context.copy()))
        return self.tasks[-1]

    def call(self, function, *arguments):
        self._loop.call_soon(function, *arguments, context=self._context.copy())

    def kill(self):
        self.frozen = self.dead = True

    def thaw(self):
        if not self.dead:
            self.frozen = False
            self._loop.resume(self.parked)


class _Ready(collections.deque):
    def __init__(self, nothing):
        super().__init__()
        self._nothing = nothing

    def popleft(self):
        handle = super().popleft()
        if (process := handle._context.get(PROCESS)) and process.frozen:
            process.parked.append(handle)
            return self._nothing
        return handle


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self, start):
        super().__init__()
        self._now, self._selector, self._turns = start, self, 0
        nothing = asyncio.Handle(print, (), self)
        nothing.cancel()
        self._ready = _Ready(nothing)
        self.processes, self.owners, self.complaints = [], {}, []
        self.set_exception_handler(lambda _, context: self.complaints.append(str(context)))

    def time(self):
        return self._now

    def select(self, timeout):
        assert timeout is not None, "every task waits, and no timer is set"
        before, self._now = self._now, self._now + timeout
        # asyncio fires a timer a hair early. A real clock would have caught up, so this one must.
        if self._scheduled and self._now < self._scheduled[0].when() < self._now + 1e-9:
            self._now = self._scheduled[0].when()
        self._turns = self._turns + 1 if self._now == before else 0
        assert self._turns < 100_000, "a task spins, and no time passes"
        return ()

    def create_task(self, coro, *, name=None, context=None):
        task = super().create_task(coro, name=name, context=context)
        self.owners[task] = PROCESS.get() if context is None else context.get(PROCESS)
        return task

    def add_signal_handler(self, number, handler):
        PROCESS.get().handlers[number] = handler

    def resume(self, handles):
        self._ready.extend(handles)
        handles.clear()

    async def unwind(self):
        """End every task, the dead processes' too, and leave none to the garbage collector."""
        for process in self.processes:
            process.dead = False
            process.thaw()
        await asyncio.sleep(0)  # what was parked may start more tasks
        while others := {task for task in self.owners if not task.done()} - {
            asyncio.current_task()
        }:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=1)

    def _process_events(self, _events):
        pass

    def _write_to_self(self):
        pass
