"""What has been read from the input topics, and how far that is known to be all there was."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from datetime import datetime

from vacate.kafka.reader import Chunk, TopicReader
from vacate.kafka.watermarks import Watermarks
from vacate.messages.records import Offset
from vacate.store.clock import StoreClock
from vacate.tasks import wait_for_event

_SAMPLE_SECONDS = 1.0
_MAX_SAMPLES = 1000


class Inbox:
    def __init__(self, topics: list[str], offsets: list[Offset], clock: StoreClock) -> None:
        self.arrived = asyncio.Event()
        self.offsets = {(offset.topic, offset.partition): offset for offset in offsets}
        self._clock = clock
        # A queue to a topic, so that a flood on one does not keep the others waiting.
        self._chunks: dict[str, asyncio.Queue[Chunk]] = {topic: asyncio.Queue(1) for topic in topics}
        self._taken: Watermarks = {}
        self._samples: deque[tuple[datetime, Watermarks]] = deque()
        self._sample_wanted = asyncio.Event()

    async def fill(self, topic: str, reader: TopicReader, limit: int) -> None:
        offsets = None
        while True:
            chunk = await reader.read(limit)
            if chunk.records or chunk.losses or chunk.offsets != offsets:
                offsets = chunk.offsets
                await self._chunks[topic].put(chunk)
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

    def take(self) -> list[Chunk]:
        """The next chunk of each topic. From here on it counts as folded."""
        chunks = [queue.get_nowait() for queue in self._chunks.values() if not queue.empty()]
        for chunk in chunks:
            for offset in chunk.offsets:
                self.offsets[offset.topic, offset.partition] = offset
                self._taken[offset.topic, offset.partition] = offset.next
        return chunks

    def caught_up_at(self) -> datetime | None:
        """The time of the latest new sample below which everything has been taken."""
        latest = None
        while self._samples and all(self._taken.get(p, -1) >= end for p, end in self._samples[0][1].items()):
            latest = self._samples.popleft()[0]
        return latest
