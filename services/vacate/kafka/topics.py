"""Creates and checks vacate's topics."""

import asyncio

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import TopicAlreadyExistsError, for_code

from vacate.config.settings import Kafka
from vacate.errors import VacateError
from vacate.kafka.connection import assign_paused, client_options, open_consumer, stop, translated

# Workers of a responder share these. Every other topic has one partition, for one order.
ASSIGNMENT_PARTITIONS = 12


async def check_topics(settings: Kafka, topics: list[str]) -> None:
    async with open_consumer(settings) as consumer, translated(settings):
        await assign_paused(consumer, topics)


async def create_topics(settings: Kafka) -> list[str]:
    """Create those that are missing, and return their names."""
    admin, topics = AIOKafkaAdminClient(**client_options(settings)), settings.topics
    try:
        async with translated(settings, 30):
            await admin.start()
            replicas = min(3, len((await admin.describe_cluster())["brokers"]))
            durable = {"min.insync.replicas": str(max(1, replicas - 1))}
            compacted = durable | {"cleanup.policy": "compact", "segment.ms": "3600000"}
            wanted = [
                NewTopic(name, ASSIGNMENT_PARTITIONS, replicas, topic_configs=compacted)
                if name == topics.assignments
                else NewTopic(name, 1, replicas, topic_configs=durable)
                for name in sorted(set(topics) - set(await admin.list_topics()))
            ]
            for name, code, *message in (await admin.create_topics(wanted)).topic_errors if wanted else ():
                if code and for_code(code) is not TopicAlreadyExistsError:
                    raise VacateError(f"cannot create the topic {name}: {for_code(code).__name__} {message}")
            while not set(topics) <= set(await admin.list_topics()):
                await asyncio.sleep(0.05)
            return [topic.name for topic in wanted]
    finally:
        await stop(admin.close)
