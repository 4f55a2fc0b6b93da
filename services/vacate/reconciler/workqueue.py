"""Keys to look at. Any number of nudges make one look, and a key has one at a time unless that makes way."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

import structlog

from vacate.errors import VacateError

log = structlog.get_logger(service="reconciler")

K = TypeVar("K", bound=Hashable)
# A step returns the seconds after which it wants another look, or None to wait for a change.
Step = Callable[[K], Awaitable[float | None]]
_STEPS_BETWEEN_YIELDS = 100


class WorkQueue(Generic[K]):
    def __init__(self, name: str, step: Step[K], width: int) -> None:
        self.name, self._step = name, step
        self.width = self.max_width = width
        self._waiting: OrderedDict[K, None] = OrderedDict()
        self._working: dict[K, object] = {}
        self._steps_under_way = 0
        self._resting: set[K] = set()
        self._again: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._workers: set[asyncio.Task[None]] = set()
        self._running = self._hiring = False
        self._logged_at = -float("inf")

    def __len__(self) -> int:
        return len(self._waiting) + self._steps_under_way

    def add(self, key: K, *, first: bool = False) -> None:
        if key in self._working or key in self._resting:
            self._again.add(key)
            return
        self._waiting[key] = None
        if first:
            self._waiting.move_to_end(key, last=False)
        self.staff()

    def add_later(self, key: K, seconds: float) -> None:
        loop, timer = asyncio.get_running_loop(), self._timers.get(key)
        if timer is None or timer.when() > loop.time() + seconds:
            self.cancel_later(key)
            self._timers[key] = loop.call_later(max(seconds, 0.002), self._due, key)

    def make_way(self, key: K) -> None:
        """For a step that has only to wait for an answer: start another look at the key beside it."""
        del self._working[key]
        self._again.discard(key)
        self.add(key)

    def rest(self, key: K, seconds: float) -> None:
        """For a costly step: gather the nudges of so long into one look."""
        self._resting.add(key)
        asyncio.get_running_loop().call_later(seconds, self._rested, key)

    def _rested(self, key: K) -> None:
        self._resting.discard(key)
        if key in self._again:
            self._again.remove(key)
            self.add(key)

    def cancel_later(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def _due(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    def staff(self) -> None:
        """One worker at a time is added, since most steps never wait and one gets through them all."""
        if self._running and self._waiting and not self._hiring and len(self._workers) < self.width:
            self._hiring = True
            self._workers.add(asyncio.create_task(self._work(), name=self.name))

    async def _work(self) -> None:
        self._hiring, steps, worker = False, 0, asyncio.current_task()
        try:
            while self._running and self._waiting and len(self._workers) <= self.width:
                key, _ = self._waiting.popitem(last=False)
                self._working[key] = worker
                self._steps_under_way += 1
                self.staff()
                delay = await self._attempt(key)
                self._steps_under_way -= 1
                if delay is not None:
                    self.add_later(key, delay)
                if self._working.get(key) is worker:
                    del self._working[key]
                    if key in self._again and key not in self._resting:
                        self._again.remove(key)
                        self._waiting[key] = None
                # Most steps never wait, and must not keep the watches and the lease from running.
                if (steps := steps + 1) % _STEPS_BETWEEN_YIELDS == 0:
                    await asyncio.sleep(0)
        finally:
            self._workers.discard(worker)

    async def _attempt(self, key: K) -> float | None:
        try:
            delay = await self._step(key)
        except Exception as error:
            # One object that breaks a step must not stop the work on the others.
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            now, expected = asyncio.get_running_loop().time(), isinstance(error, VacateError)
            if now - self._logged_at > 10 and (failures > 2 or not expected):
                self._logged_at = now
                log.warning(
                    "trying again", what=self.name, key=str(key), cause=str(error), exc_info=not expected
                )
            return min(5.0, 0.05 * 2.0 ** min(failures, 10))
        self._failures.pop(key, None)
        return delay

    async def run(self) -> None:
        self._running = True
        self.staff()
        try:
            await asyncio.Event().wait()
        finally:
            self._running = False
            for timer in self._timers.values():
                timer.cancel()
            for worker in self._workers:
                worker.cancel()
            await asyncio.gather(*self._workers, return_exceptions=True)
