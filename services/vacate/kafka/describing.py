"""How the topics are set up on the brokers."""

from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from vacate.config.settings import Kafka
from vacate.kafka.connection import client_options, stop, translated


class TopicSetup(NamedTuple):
    partitions: int
    # The least of any partition.
    replicas: int
    in_sync: int
    # Empty if this user may not describe the topic's configuration.
    settings: dict[str, str]


async def describe_topics(settings: Kafka) -> tuple[int, dict[str, TopicSetup]]:
    """The number of brokers, and those of our topics that exist."""
    admin, found = AIOKafkaAdminClient(**client_options(settings)), {}
    try:
        async with translated(settings):
            await admin.start()
            brokers = len((await admin.describe_cluster())["brokers"])
            # Asking about a missing topic by name would make some brokers create it.
            ours = [
                topic for topic in await admin.describe_topics() if topic["topic"] in set(settings.topics)
            ]
            resources = [ConfigResource(ConfigResourceType.TOPIC, topic["topic"]) for topic in ours]
            configs = {
                name: {key: value for key, value, *_ in entries}
                for response in await admin.describe_configs(resources)
                for _, _, _, name, entries in response.resources
            }
    finally:
        await stop(admin.close)
    for topic in ours:
        partitions = topic["partitions"]
        replicas, in_sync = (min((len(p[key]) for p in partitions), default=0) for key in ("replicas", "isr"))
        found[topic["topic"]] = TopicSetup(len(partitions), replicas, in_sync, configs[topic["topic"]])
    return brokers, found
