"""An event loop with a fake clock. Each callback belongs to a process, which can be frozen or killed."""

import asyncio
import heapq
from collections import deque
from contextvars import Context, ContextVar, copy_context
from datetime import UTC, datetime, timedelta
from itertools import count

START = datetime(2030, 1, 7, tzinfo=UTC)
PROCESS = ContextVar("process", default=None)
_MAX_STEPS_AN_INSTANT = 20_000


class BrokenPromise(AssertionError):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


class _Task(asyncio.Task):
    """Hashes by its number, so that a set of tasks has the same order in every run."""

    def __init__(self, coroutine, loop, **options):
        self._number = next(loop.numbers)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._number


class Process:
    def __init__(self, loop, name, service):
        self.name, self.service = name, service
        self.dead = self.stopped = self.frozen = False
        self.held = []
        self._loop = loop
        context = Context()
        context.run(PROCESS.set, self)
        self.task = loop.create_task(service.run(), context=context)
        self.task.add_done_callback(self._ended)

    def _ended(self, task):
        self.dead = True
        if not task.cancelled() and not self.stopped:
            self._loop.failure = self._loop.failure or task.exception()
        elif not task.cancelled():
            task.exception()

    def thaw(self):
        self.frozen = False
        self._loop.ready.extend(self.held)
        self.held.clear()

    def terminate(self):
        self.thaw()
        if not self.stopped:
            self.stopped = True
            self.task.cancel()

    def kill(self):
        """It unwinds, but reaches no server while it does."""
        self.dead = True
        self.terminate()


class Loop(asyncio.AbstractEventLoop):
    """A step is one callback."""

    def __init__(self):
        self.ready, self.numbers = deque(), count()
        self.steps, self.failure, self.trace = 0, None, []
        self._timers, self._time = [], 0.0

    def time(self):
        return self._time

    def now(self):
        return START + timedelta(seconds=self._time)

    def note(self, text):
        self.trace.append(f"{self._time:8.3f} {text}")

    def require(self, condition, promise, detail):
        """Stops the run after this step, whatever the code that is running would catch."""
        if not condition and self.failure is None:
            self.failure = BrokenPromise(promise, detail)

    def call_soon(self, callback, *args, context=None):
        context = copy_context() if context is None else context
        handle = asyncio.Handle(callback, args, self, context)
        self.ready.append((handle, context.get(PROCESS)))
        return handle

    def call_at(self, when, callback, *args, context=None):
        context = copy_context() if context is None else context
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self.numbers), handle, context.get(PROCESS)))
        return handle

    def call_later(self, delay, callback, *args, context=None):
        return self.call_at(self._time + delay, callback, *args, context=context)

    def outside(self, delay, callback, *args):
        """Schedule what happens on a server, whatever becomes of the process that caused it."""
        return self.call_later(delay, callback, *args, context=Context())

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        return _Task(coroutine, self, **options)

    def get_debug(self):
        return False

    def is_running(self):
        return True

    def _timer_handle_cancelled(self, handle):
        pass

    def call_exception_handler(self, context):
        # The rest are reports from the garbage collector, whose timing is no part of the run.
        if "handle" in context:
            self.failure = self.failure or context["exception"]

    def run_until(self, is_done):
        outer, instant = asyncio._get_running_loop(), self.steps
        asyncio._set_running_loop(self)
        try:
            while self.failure is None and not is_done():
                if not self.ready:
                    when, _, *entry = heapq.heappop(self._timers)
                    if when > self._time and not entry[0].cancelled():
                        self._time, instant = when, self.steps
                    self.ready.append(entry)
                handle, process = entry = self.ready.popleft()
                if process and process.frozen:
                    process.held.append(entry)
                elif not handle.cancelled():
                    self.steps += 1
                    handle._run()
                    self.require(
                        self.steps - instant < _MAX_STEPS_AN_INSTANT, "at rest", "a loop never waits"
                    )
        finally:
            asyncio._set_running_loop(outer)
