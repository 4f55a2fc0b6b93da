"""The way from a process to a server and back, with all that can happen on it."""

import asyncio

from tests.simulation.loop import PROCESS
from vacate.errors import UnavailableError


class Server:
    # How long a request can be on its way and still take effect.
    longest_delay = 5.0

    def __init__(self, loop, random, name):
        self.loop, self.random, self.name = loop, random, name
        self.down = False
        self.cut_off = set()
        # The chances that a request or its answer is slow, and that the answer is lost.
        self.slow = self.lossy = 0.0
        # For the next request alone: its time on the way, and whether its answer is lost.
        self.fate = None

    def error(self, sent):
        return UnavailableError(f"{self.name}: {'no answer' if sent else 'cannot connect'}")

    def reachable(self):
        process = PROCESS.get()
        return not (self.down or process.dead or process.name in self.cut_off)

    def _delay(self):
        if self.slow and self.random.random() < self.slow:
            return self.longest_delay * self.random.random() ** 2
        return self.random.uniform(0.001, 0.02)

    async def call(self, effect):
        """The effect happens on the server, also if the caller has died or given up by then."""
        if not self.reachable():
            await asyncio.sleep(0.05)
            raise self.error(sent=False)
        loop, answer, delay = self.loop, self.loop.create_future(), self._delay()

        def settle(result):
            if not answer.done():
                (answer.set_exception if isinstance(result, Exception) else answer.set_result)(result)

        def arrive():
            try:
                result = self.error(sent=True) if self.down else effect()
            except UnavailableError as error:
                result = error
            loop.outside(self._delay(), settle, result)

        lost = self.lossy and self.random.random() < self.lossy
        if fated := self.fate:
            (delay, lost), self.fate = self.fate, None
        if not lost or fated or self.random.random() < 0.7:
            loop.outside(delay, arrive)
        if lost:
            # The connection may break before the request takes effect, so that a retry overtakes it.
            loop.outside(delay * self.random.random(), settle, self.error(sent=True))
        return await answer


class Signal:
    """Wakes all who wait."""

    def __init__(self, loop):
        self._loop, self._waiters = loop, []

    def fire(self):
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            _wake(waiter)

    async def wait(self, seconds):
        waiter = self._loop.create_future()
        self._waiters = [*(other for other in self._waiters if not other.done()), waiter]
        timer = self._loop.outside(seconds, _wake, waiter)
        try:
            await waiter
        finally:
            timer.cancel()


def _wake(waiter):
    if not waiter.done():
        waiter.set_result(None)
