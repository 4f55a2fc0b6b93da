"""What every Kafka client of ours shares: options, error translation and a stop that ends."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaConnectionError, KafkaError

from vacate.config.settings import Kafka
from vacate.errors import UnavailableError
from vacate.kafka.security import follow_files, security_options, why_refused

TIMEOUT_SECONDS = 10


def client_options(settings: Kafka) -> dict[str, Any]:
    return {
        "bootstrap_servers": list(settings.bootstrap_servers),
        "client_id": "vacate",
        "request_timeout_ms": TIMEOUT_SECONDS * 1000,
        **security_options(settings),
    }


@asynccontextmanager
async def translated(settings: Kafka, seconds: float | None = TIMEOUT_SECONDS) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (KafkaError, OSError) as error:
        cause = "no answer" if isinstance(error, TimeoutError | KafkaConnectionError) else str(error)
        # aiokafka does not notice a refused token, so that can look like any other failure.
        if "Unable to bootstrap" in str(error) or (
            settings.sasl and settings.sasl.mechanism == "OAUTHBEARER"
        ):
            cause = await why_refused(settings) or cause
        raise UnavailableError(
            f"cannot use Kafka at {','.join(settings.bootstrap_servers)}: {cause}"
        ) from None


async def stop(closing: Callable[[], Awaitable[None]]) -> None:
    """aiokafka's own stop can hang while the broker is away, or let a cancellation of its own escape."""
    task = asyncio.ensure_future(closing())
    await asyncio.wait([task], timeout=1)
    task.cancel()
    with suppress(KafkaError, OSError, asyncio.InvalidStateError):
        if task.done() and not task.cancelled():
            task.result()


@asynccontextmanager
async def open_consumer(settings: Kafka, **options: Any) -> AsyncIterator[AIOKafkaConsumer]:
    # Without `none`, offsets lost to retention would be skipped in silence.
    defaults = {"enable_auto_commit": False, "isolation_level": "read_committed", "auto_offset_reset": "none"}
    consumer = AIOKafkaConsumer(**client_options(settings) | defaults | options)
    following = asyncio.create_task(follow_files(settings, consumer._client), name="following secrets")
    try:
        async with translated(settings):
            await consumer.start()
        yield consumer
    finally:
        following.cancel()
        await stop(consumer.stop)


async def assign_paused(consumer: AIOKafkaConsumer, topics: list[str]) -> list[TopicPartition]:
    """Take every partition of the topics, and fetch nothing until told where."""
    # Asking about a missing topic by name would make some brokers create it, with the wrong settings.
    if missing := sorted(set(topics) - await consumer.topics()):
        raise MissingTopicError(missing[0])
    await consumer._client.set_topics(topics)
    partitions = [
        TopicPartition(topic, n)
        for topic in topics
        for n in sorted(consumer.partitions_for_topic(topic) or [0])
    ]
    consumer.assign(partitions)
    consumer.pause(*partitions)
    for partition in partitions:
        consumer.seek(partition, 0)
    return partitions


class MissingTopicError(UnavailableError):
    def __init__(self, topic: str) -> None:
        super().__init__(
            f"the Kafka topic {topic} does not exist: run `vacate migrate`, or else add an ACL for it"
        )
