"""Where topics end."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from vacate.config.settings import Kafka
from vacate.errors import UnavailableError
from vacate.kafka.connection import assign_paused, open_consumer, translated
from vacate.kafka.identities import check_unchanged, topic_ids

Watermarks = dict[tuple[str, int], int]


@asynccontextmanager
async def watch_watermarks(
    settings: Kafka, topics: list[str]
) -> AsyncIterator[Callable[[], Awaitable[Watermarks]]]:
    """Gives a function that samples the high watermarks, which count what an open transaction still hides."""
    async with open_consumer(
        settings, isolation_level="read_uncommitted", metadata_max_age_ms=1000
    ) as consumer:
        async with translated(settings):
            partitions = await assign_paused(consumer, topics)
            ids = await topic_ids(consumer, partitions)

        async def sample() -> Watermarks:
            if sum(len(consumer.partitions_for_topic(topic) or ()) for topic in topics) != len(partitions):
                raise UnavailableError("the partitions of an input topic have changed")
            async with translated(settings, 5):
                ends = await consumer.end_offsets(partitions)
                await check_unchanged(consumer, partitions, ids)
            return dict(ends)

        yield sample


async def last_values(settings: Kafka, topic: str) -> list[bytes]:
    """The last record of each partition that has one."""
    values = []
    async with open_consumer(settings, fetch_max_wait_ms=10) as consumer, translated(settings):
        partitions = await assign_paused(consumer, [topic])
        firsts, ends = await consumer.beginning_offsets(partitions), await consumer.end_offsets(partitions)
        for partition in partitions:
            if ends[partition] > firsts[partition]:
                consumer.seek(partition, ends[partition] - 1)
                consumer.resume(partition)
                # A slow broker must not pass for an empty topic.
                while await consumer.position(partition) < ends[partition]:
                    polled = await consumer.getmany(partition, timeout_ms=100, max_records=1)
                    values += [record.value for record in polled.get(partition, ()) if record.value]
                consumer.pause(partition)
    return values
