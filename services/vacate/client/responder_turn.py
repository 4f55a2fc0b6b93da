"""A turn as its function sees it, and the progress that is sent for it."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import uuid4

from pydantic import ValidationError

from vacate.errors import UnavailableError, VacateError
from vacate.messages.envelope import seal
from vacate.messages.fields import explain
from vacate.messages.records import Outgoing
from vacate.messages.responders import PROGRESS_TYPE, Assignment, ProgressData

_MAX_MESSAGE_LENGTH = 4000
_HEARTBEATS_PER_DEADLINE = 4
_LONGEST_HEARTBEAT_SECONDS = 60.0
# Each progress message becomes an event in the log.
_REPORT_GAP_SECONDS = 1.0


class Turn:
    """One responder's turn in one eviction."""

    def __init__(self, assignment: Assignment, pulse: "Pulse") -> None:
        self.eviction = assignment.eviction
        self.cluster = assignment.cluster
        self.namespace = assignment.namespace
        self.pod = assignment.pod
        self.pod_uid = assignment.pod_uid
        self.node = assignment.node
        self.workload = assignment.workload
        self.ends_at = assignment.ends_at
        self.attempt = 0
        self._pulse = pulse

    def report(self, message: str | None = None, *, done_in: float | timedelta | None = None) -> None:
        """Show what is going on, and how long it should still take. It does not wait for Kafka."""
        if done_in is not None and not isinstance(done_in, timedelta):
            done_in = timedelta(seconds=done_in)
        self._pulse.say(message, None if done_in is None else datetime.now(UTC) + done_in)


class Pulse:
    """Keeps one turn alive: its latest progress is sent when it changes, and again at every heartbeat."""

    def __init__(self, assignment: Assignment, outbox: "Outbox") -> None:
        self._outbox = outbox
        self._interval = min(
            assignment.heartbeat_deadline_seconds / _HEARTBEATS_PER_DEADLINE, _LONGEST_HEARTBEAT_SECONDS
        )
        self._data: dict[str, Any] = {
            "eviction": assignment.eviction,
            "responder": assignment.responder,
            "state": "Working",
        }
        self._last_id: str | None = None
        self._beating = True
        self._timer: asyncio.TimerHandle | None = None
        self._reported_at = -_REPORT_GAP_SECONDS
        self._send_in(0)

    @property
    def message(self) -> str | None:
        return self._data.get("message")

    def say(self, message: str | None, expected: datetime | None = None) -> None:
        data = dict(self._data)
        if message is not None:
            # A message that vacate would reject would take its heartbeat, or its Completed, down with it.
            text = str(message)[:_MAX_MESSAGE_LENGTH]
            data["message"] = text.encode(errors="replace").decode().replace("\0", "?")
        if expected is not None:
            data["expectedCompletionTime"] = expected
            try:
                ProgressData.model_validate(data)
            except ValidationError as error:
                raise VacateError(explain(error)) from None
        if data != self._data and self._beating and self._last_id is None:
            self._data, now = data, asyncio.get_running_loop().time()
            if self._reported_at <= now:
                self._reported_at = max(now, self._reported_at + _REPORT_GAP_SECONDS)
            self._send_in(self._reported_at - now)

    def complete(self) -> None:
        """It is repeated until the tombstone comes, under one id, so that it counts and is answered once."""
        self._data["state"], self._last_id = "Completed", str(uuid4())
        self._due()

    def fall_silent(self) -> None:
        """Send what there is to say, and no heartbeat after it."""
        self._beating = False
        self._due()

    def stop(self) -> None:
        """A Completed that Kafka does not have yet is still sent: the turn may only have moved."""
        self._beating = False
        if self._timer:
            self._timer.cancel()
        if self._last_id is None:
            self._outbox.discard(self)

    def record(self, topic: str) -> Outgoing:
        source = f"/vacate/responder/{self._data['responder']}"
        value = seal(PROGRESS_TYPE, source, self._data, self._last_id)
        return Outgoing(topic, self._data["eviction"].encode(), value)

    def _send_in(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        if self._timer is None or self._timer.when() > loop.time() + seconds:
            if self._timer:
                self._timer.cancel()
            self._timer = loop.call_later(seconds, self._due)

    def _due(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        self._outbox.add(self)
        if self._beating:
            self._send_in(self._interval)


class Outbox:
    """Holds each turn once, however long Kafka is away, until Kafka has its progress."""

    def __init__(self, topic: str, send: Callable[[Iterable[Outgoing]], Awaitable[None]]) -> None:
        self._topic, self._send = topic, send
        # Each with a count, which tells whether it was added again during a send.
        self._unsent: dict[Pulse, int] = {}
        self._news = asyncio.Event()

    def add(self, pulse: Pulse) -> None:
        self._unsent[pulse] = self._unsent.get(pulse, 0) + 1
        self._news.set()

    def discard(self, pulse: Pulse) -> None:
        self._unsent.pop(pulse, None)

    async def run(self) -> None:
        while True:
            self._news.clear()
            await self._flush()
            await self._news.wait()

    async def close(self) -> None:
        with suppress(UnavailableError, TimeoutError):
            async with asyncio.timeout(3):
                await self._flush()

    async def _flush(self) -> None:
        while batch := dict(self._unsent):
            await self._send([pulse.record(self._topic) for pulse in batch])
            for pulse, count in batch.items():
                if self._unsent.get(pulse) == count:
                    del self._unsent[pulse]
