"""Sends records, in order, and returns when Kafka has them."""

import asyncio
from collections.abc import Iterable
from typing import Self

from aiokafka import AIOKafkaProducer
from aiokafka.partitioner import DefaultPartitioner

from vacate.config.settings import Kafka
from vacate.kafka.connection import MissingTopicError, client_options, stop, translated
from vacate.messages.records import Outgoing

_SEND_SECONDS = 20
_partition_of = DefaultPartitioner()


async def _abandon(producer: AIOKafkaProducer) -> None:
    """aiokafka's own stop flushes first, and while the broker is away it goes on trying for ever."""
    producer._closed = True
    await stop(producer._sender.close)
    await stop(producer.client.close)


class Sender:
    def __init__(self, settings: Kafka) -> None:
        self._settings = settings
        self._producer: AIOKafkaProducer | None = None
        self._starting = asyncio.Lock()
        self._limits: set[asyncio.Timeout] = set()
        self._closing: asyncio.Task[None] | None = None

    async def connect(self) -> AIOKafkaProducer:
        async with self._starting:
            if self._producer is None:
                await self._until_closed()
                producer = AIOKafkaProducer(
                    **client_options(self._settings),
                    enable_idempotence=True,
                    # aiokafka's lz4 is the slow kind, at level 9.
                    compression_type="snappy",
                    max_batch_size=512 * 1024,
                )
                try:
                    async with translated(self._settings):
                        await producer.start()
                except BaseException:
                    await stop(producer.stop)
                    raise
                self._producer = producer
            return self._producer

    async def send(self, records: Iterable[Outgoing]) -> None:
        """After an error some of the records may have been stored."""
        producer = await self.connect()
        try:
            async with translated(self._settings, None), asyncio.timeout(_SEND_SECONDS) as limit:
                self._limits.add(limit)
                try:
                    await asyncio.gather(*await self._queue(producer, records))
                finally:
                    self._limits.discard(limit)
        except Exception:
            # An idempotent producer can stay broken after a failed batch.
            if self._producer is producer:
                await self.close()
            raise

    async def _queue(
        self, producer: AIOKafkaProducer, records: Iterable[Outgoing]
    ) -> list[asyncio.Future[object]]:
        partitions: dict[str, list[int]] = {}
        grouped: dict[tuple[str, int], list[Outgoing]] = {}
        for record in records:
            if record.topic not in partitions:
                known = producer.client.cluster.partitions_for_topic(record.topic)
                if not known and record.topic not in (await producer.client.fetch_all_metadata()).topics():
                    raise MissingTopicError(record.topic)
                partitions[record.topic] = sorted(await producer.partitions_for(record.topic))
            choices = partitions[record.topic]
            single = len(choices) == 1 or record.key is None
            partition = choices[0] if single else _partition_of(record.key, choices, choices)
            grouped.setdefault((record.topic, partition), []).append(record)
        deliveries = []
        for (topic, partition), group in grouped.items():
            batch = producer.create_batch()
            for _, key, value, headers in group:
                # An empty batch takes a record of any size.
                while batch.append(timestamp=None, key=key, value=value, headers=headers) is None:
                    deliveries.append(await producer.send_batch(batch, topic, partition=partition))
                    batch = producer.create_batch()
            deliveries.append(await producer.send_batch(batch, topic, partition=partition))
        return deliveries

    async def close(self) -> None:
        """Drops what Kafka has not taken. Sent later, it could follow its own withdrawal."""
        producer, self._producer = self._producer, None
        if producer:
            # The other sends on it will get no answer now.
            for limit in self._limits:
                if not limit.expired():
                    limit.reschedule(0)
            self._closing = asyncio.create_task(_abandon(producer), name="closing a producer")
        await self._until_closed()

    async def _until_closed(self) -> None:
        if self._closing:
            await asyncio.shield(self._closing)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
