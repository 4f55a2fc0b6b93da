"""How the topics are set up on the brokers."""

from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import TopicAuthorizationFailedError

from vacate.config.settings import Kafka
from vacate.kafka.connection import client_options, stop, translated


class TopicSetup(NamedTuple):
    # 0 for a topic that this user cannot see.
    partitions: int
    # The least of any partition.
    replicas: int
    in_sync: int
    # None if an ACL keeps them from this user, which Kafka says whether or not the topic exists.
    settings: dict[str, str] | None


async def describe_topics(settings: Kafka) -> tuple[int, dict[str, TopicSetup]]:
    """The number of brokers, and each of our topics."""
    admin, found = AIOKafkaAdminClient(**client_options(settings)), {}
    try:
        async with translated(settings):
            await admin.start()
            brokers = len((await admin.describe_cluster())["brokers"])
            # Asking for a missing topic's partitions by name would make some brokers create it.
            seen = {topic["topic"]: topic["partitions"] for topic in await admin.describe_topics()}
            resources = [ConfigResource(ConfigResourceType.TOPIC, name) for name in settings.topics]
            (response,) = await admin.describe_configs(resources)
    finally:
        await stop(admin.close)
    for code, _, _, name, entries in response.resources:
        partitions, refused = seen.get(name, ()), code == TopicAuthorizationFailedError.errno
        replicas, in_sync = (min((len(p[key]) for p in partitions), default=0) for key in ("replicas", "isr"))
        configs = None if refused else {key: value for key, value, *_ in entries}
        found[name] = TopicSetup(len(partitions), replicas, in_sync, configs)
    return brokers, found
