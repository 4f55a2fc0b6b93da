"""Observations on their way to vacate.observations."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Raw, json

from vacate.domain.inputs import AnyObservation, Report
from vacate.kafka.sender import Sender
from vacate.messages.inbound import encode_report
from vacate.messages.records import Outgoing
from vacate.reconciler.wanted import Wanted
from vacate.tasks import persist, wait_for_event

# A step that has said something looks again after this long, in case the store does not show it.
RECHECK_SECONDS = 5.0
_HEARTBEAT_SECONDS = 2.0
_REPEAT_AFTER = timedelta(seconds=3)
_REPORT_BYTES = 400_000
_MAX_UNSHOWN = 5000
_GATHER_SECONDS = 0.25


class _Said:
    __slots__ = ("encoded", "fingerprint", "sent_at")

    def __init__(self, observations: Sequence[AnyObservation]) -> None:
        self.encoded = tuple(map(json.encode, observations))
        # Enough to tell a repeat once they are sent. A collision would only put them off until the recheck.
        self.fingerprint = hash(self.encoded)
        self.sent_at: datetime | None = None


class Outbox:
    def __init__(self, wanted: Wanted, sender: Sender, topic: str) -> None:
        self._wanted, self._sender, self._topic = wanted, sender, topic
        self._said: OrderedDict[Hashable, _Said] = OrderedDict()
        self._pending: list[_Said] = []
        self._news = asyncio.Event()
        # Why the cluster cannot be reached, "" if it can, or None while that is not known.
        self.health: Callable[[], str | None] = lambda: None
        self.unshown: Callable[[], tuple[str, ...]] = tuple
        self.calls_are_queued: Callable[[], bool] = lambda: False

    def say(self, subject: Hashable, *observations: AnyObservation) -> float:
        """Send these, unless they are the last thing said on the subject and may still be on their way."""
        earlier, said = self._said.get(subject), _Said(observations)
        if earlier is None or earlier.fingerprint != said.fingerprint or self._was_read(earlier):
            self._said.pop(subject, None)
            self._said[subject] = said
            self._pending.append(said)
            self._news.set()
        return RECHECK_SECONDS

    def is_awaited(self, subject: Hashable) -> bool:
        return subject in self._said and not self._was_read(self._said[subject])

    @property
    def has_pending(self) -> bool:
        return bool(self._pending)

    def nudge(self) -> None:
        self._news.set()

    def _was_read(self, said: _Said) -> bool:
        return said.sent_at is not None and self._wanted.caught_up_at > said.sent_at + _REPEAT_AFTER

    async def run(self) -> None:
        while True:
            await wait_for_event(self._news, _HEARTBEAT_SECONDS)
            await persist("reporting", self.flush)
            if self.calls_are_queued():
                # The evictor has work enough meanwhile, and each report costs the projector a commit.
                await asyncio.sleep(_GATHER_SECONDS)
            while self._said and self._was_read(next(iter(self._said.values()))):
                self._said.popitem(last=False)

    async def flush(self) -> None:
        error, batch = self.health(), self._pending[:]
        if error is None and not batch:
            return
        wanted, unshown = self._wanted, self.unshown()
        mute = len(unshown) > _MAX_UNSHOWN
        error = "its watches are starting" if error is None else error[:1000]
        reports = (
            Report(
                wanted.cluster,
                wanted.epoch,
                wanted.clock.now(),
                observations,
                error,
                () if mute else unshown,
                mute,
            )
            for observations in _in_messages(batch)
        )
        await self._sender.send(
            Outgoing(self._topic, wanted.cluster.encode(), encode_report(r)) for r in reports
        )
        del self._pending[: len(batch)]
        now = wanted.clock.now()
        wanted.announced_at = wanted.announced_at or now
        for said in batch:
            said.encoded, said.sent_at = (), now


def _in_messages(batch: list[_Said]) -> Iterator[tuple[Any, ...]]:
    """Raw values pass through a report's encoding as they are."""
    message: list[Raw] = []
    size = 0
    for observation in (observation for said in batch for observation in said.encoded):
        if message and size + len(observation) > _REPORT_BYTES:
            yield tuple(message)
            message, size = [], 0
        message.append(Raw(observation))
        size += len(observation)
    yield tuple(message)
