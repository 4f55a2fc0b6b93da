"""What has been read from the input topics, and how far that is known to be all there was."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime

from vacate.kafka.reader import TopicReader
from vacate.kafka.watermarks import Watermarks
from vacate.messages.records import Offset, Topics
from vacate.projector.parcel import Parcel
from vacate.store.clock import StoreClock
from vacate.tasks import wait_for_event

_SAMPLE_SECONDS = 1.0
_MAX_SAMPLES = 1000
_RECORDS_BETWEEN_YIELDS = 50


class Inbox:
    def __init__(self, topics: Topics, offsets: list[Offset], clock: StoreClock) -> None:
        self.arrived = asyncio.Event()
        self.offsets = {(offset.topic, offset.partition): offset for offset in offsets}
        self._topics, self._clock = topics, clock
        # One place to a topic, so that a flood on one does not keep the others waiting.
        self._places = {topic: asyncio.Lock() for topic in topics.inputs}
        self._parcels: dict[str, Parcel] = {}
        self._taken: Watermarks = {}
        self._samples: deque[tuple[datetime, Watermarks]] = deque()
        self._sample_wanted = asyncio.Event()

    async def fill(self, topic: str, reader: TopicReader, limit: int) -> None:
        offsets = None
        while True:
            chunk = await reader.read(limit)
            if chunk.records or chunk.losses or chunk.offsets != offsets:
                offsets = chunk.offsets
                await self._places[topic].acquire()
                self._parcels[topic] = Parcel(topic, chunk, self._topics)
                self.arrived.set()

    async def sample(self, high_watermarks: Callable[[], Awaitable[Watermarks]]) -> None:
        while True:
            at = self._clock.now()
            watermarks = await high_watermarks()
            if len(self._samples) >= _MAX_SAMPLES:
                self._samples.pop()
            self._samples.append((at, watermarks))
            self.arrived.set()
            await wait_for_event(self._sample_wanted, _SAMPLE_SECONDS)

    def sample_now(self) -> None:
        self._sample_wanted.set()

    async def decode_ahead(self) -> None:
        """Work for the time in which Postgres stores the batch before."""
        for parcel in list(self._parcels.values()):
            while not parcel.is_decoded:
                # The statement is sent in pieces, and must not wait for us.
                await asyncio.sleep(0)
                parcel.decode(_RECORDS_BETWEEN_YIELDS)

    def take(self) -> list[Parcel]:
        """The next chunk of each topic. From here on it counts as folded."""
        parcels = [self._parcels.pop(topic) for topic in self._places if topic in self._parcels]
        for parcel in parcels:
            parcel.decode()
            self._places[parcel.topic].release()
            for offset in parcel.chunk.offsets:
                self.offsets[offset.topic, offset.partition] = offset
                self._taken[offset.topic, offset.partition] = offset.next
        return parcels

    def caught_up_at(self) -> datetime | None:
        """The time of the latest new sample below which everything has been taken."""
        latest = None
        while self._samples and all(self._taken.get(p, -1) >= end for p, end in self._samples[0][1].items()):
            latest = self._samples.popleft()[0]
        return latest
