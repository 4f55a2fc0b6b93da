"""Reads whole topics from offsets that the caller keeps, and notices when records have been lost."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import CorruptRecordException
from msgspec.structs import replace

from vacate.config.settings import Kafka
from vacate.errors import UnavailableError
from vacate.kafka.batches import guarded_batches
from vacate.kafka.connection import assign_paused, open_consumer, translated
from vacate.kafka.identities import check_unchanged, topic_ids
from vacate.messages.records import Incoming, Offset


class Loss(NamedTuple):
    """Records that can no longer be read."""

    topic: str
    partition: int
    how: str

    def __str__(self) -> str:
        return f"{self.topic} partition {self.partition}: {self.how}"


class Chunk(NamedTuple):
    records: list[Incoming]
    # Only of partitions that have been checked against what was read before.
    offsets: list[Offset]
    losses: list[Loss]


def incoming(record: ConsumerRecord) -> Incoming:
    return Incoming(
        record.topic,
        record.partition,
        record.offset,
        record.timestamp,
        record.key,
        record.value,
        record.headers,
    )


class TopicReader:
    def __init__(self, settings: Kafka, consumer: AIOKafkaConsumer) -> None:
        self._settings, self._consumer = settings, consumer
        self._offsets: dict[TopicPartition, Offset] = {}
        self._beginnings: dict[TopicPartition, int] = {}
        self._unchecked: set[TopicPartition] = set()
        self._losses: list[Loss] = []
        self._ids: dict[str, str] = {}

    async def seek(self, topic: str, stored: list[Offset] | None) -> None:
        """Go on from `stored`, from the beginning where it has nothing, or from the end if it is None."""
        consumer = self._consumer
        partitions = await assign_paused(consumer, [topic])
        self._ids = await topic_ids(consumer, partitions)
        ends = await consumer.end_offsets(partitions)
        self._beginnings = ends if stored is None else await consumer.beginning_offsets(partitions)
        known = {TopicPartition(o.topic, o.partition): o for o in stored or () if o.topic == topic}
        for partition in partitions:
            first = self._beginnings[partition]
            offset, topic_id = (
                known.get(partition) or Offset(partition.topic, partition.partition, first),
                self._ids.get(topic),
            )
            self._offsets[partition] = replace(offset, topic_id=topic_id or offset.topic_id)
            if topic_id and offset.topic_id not in (None, topic_id):
                self._start_over(partition, "it was recreated")
            elif offset.next < first:
                self._start_over(partition, f"offsets {offset.next} to {first - 1} were deleted unread")
            elif offset.next > ends[partition]:
                self._start_over(partition, "it was recreated or truncated")
            elif offset.last is not None and offset.last >= first:
                self._unchecked.add(partition)
        for partition, offset in self._offsets.items():
            consumer.seek(partition, offset.last if partition in self._unchecked else offset.next)
        consumer.resume(*partitions)

    def _start_over(self, partition: TopicPartition, why: str) -> None:
        self._losses.append(Loss(partition.topic, partition.partition, why))
        topic_id = self._ids.get(partition.topic)
        self._offsets[partition] = Offset(
            partition.topic, partition.partition, self._beginnings[partition], topic_id=topic_id
        )
        self._consumer.seek(partition, self._beginnings[partition])

    async def _poll(self, limit: int, wait_ms: int) -> dict[TopicPartition, list[ConsumerRecord]]:
        try:
            return dict(await self._consumer.getmany(timeout_ms=wait_ms, max_records=limit))
        except CorruptRecordException as error:
            raise UnavailableError(
                f"Kafka sent a corrupt batch, and nothing is read past it: {error}"
            ) from None

    async def read(self, limit: int, wait_ms: int = 500) -> Chunk:
        records: list[Incoming] = []
        earlier = dict(self._offsets)
        async with translated(self._settings, None):
            for partition, batch in (await self._poll(limit, wait_ms)).items():
                if partition in self._unchecked:
                    self._unchecked.remove(partition)
                    first, before = batch.pop(0), self._offsets[partition]
                    if (first.offset, first.timestamp) != (before.last, before.last_timestamp_ms):
                        self._start_over(partition, "it was recreated or truncated")
                        continue
                if batch:
                    records += map(incoming, batch)
                    self._offsets[partition] = self._offsets[partition].past(records[-1])
            checked = [partition for partition in self._offsets if partition not in self._unchecked]
            for partition in checked:
                # Transaction markers and aborted records move the position on without a record.
                offset, position = self._offsets[partition], await self._consumer.position(partition)
                if position > offset.next:
                    self._offsets[partition] = replace(offset, next=position)
        if self._offsets != earlier:
            async with translated(self._settings):
                await check_unchanged(self._consumer, list(self._offsets), self._ids)
        losses, self._losses = self._losses, []
        return Chunk(records, [self._offsets[partition] for partition in checked], losses)


@asynccontextmanager
async def read_topic(settings: Kafka, topic: str, stored: list[Offset] | None) -> AsyncIterator[TopicReader]:
    with guarded_batches():
        async with open_consumer(settings) as consumer:
            reader = TopicReader(settings, consumer)
            async with translated(settings):
                await reader.seek(topic, stored)
            yield reader
