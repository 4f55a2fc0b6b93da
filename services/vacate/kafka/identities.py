"""Topic ids, which tell a topic from an earlier one of its name. aiokafka stops short of this request."""

import asyncio
from uuid import UUID

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.client import ConnectionGroup
from aiokafka.errors import KafkaError
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema

from vacate.errors import UnavailableError
from vacate.kafka.connection import MissingTopicError

_UNKNOWN_TOPIC = 3
_TEXT, _NODES, _ID = CompactString("utf-8"), CompactArray(Int32), Schema(("high", Int64), ("low", Int64))


def _record(**fields: object) -> Schema:
    return Schema(*fields.items(), tagged_fields=())


_BROKER = _record(node=Int32, host=_TEXT, port=Int32, rack=_TEXT)
_PARTITION = _record(
    error=Int16, index=Int32, leader=Int32, epoch=Int32, replicas=_NODES, in_sync=_NODES, offline=_NODES
)
_TOPIC = _record(
    error=Int16, name=_TEXT, id=_ID, internal=Boolean, partitions=CompactArray(_PARTITION), operations=Int32
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 12
    SCHEMA = _record(
        throttle_time_ms=Int32,
        brokers=CompactArray(_BROKER),
        cluster=_TEXT,
        controller=Int32,
        topics=CompactArray(_TOPIC),
    )


class _Version12(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 12, _Answer
    SCHEMA = _record(topics=CompactArray(_record(id=_ID, name=_TEXT)), create=Boolean, operations=Boolean)


class _Metadata(Request[_Version12]):  # type: ignore[misc]
    API_KEY = 3

    def __init__(self, topics: set[str]) -> None:
        self._topics = topics

    def build(self, request_struct_class: type[_Version12]) -> _Version12:
        return request_struct_class([((0, 0), topic) for topic in self._topics], False, False)


async def topic_ids(consumer: AIOKafkaConsumer, partitions: list[TopicPartition]) -> dict[str, str]:
    """Empty from a broker older than Kafka 3.1. It tries until the caller's timeout."""
    client, request = consumer._client, _Metadata({partition.topic for partition in partitions})
    while True:
        try:
            # On a connection of its own, where it waits behind no fetch.
            leader = client.cluster.leader_for_partition(partitions[0])
            answer = await client.send(leader, request, group=ConnectionGroup.COORDINATION)
        except NotImplementedError:
            return {}
        except KafkaError:
            await asyncio.sleep(0.1)
            await client.force_metadata_update()
            continue
        ids = {}
        for error, name, halves, *_ in answer.topics:
            if error == _UNKNOWN_TOPIC:
                raise MissingTopicError(name)
            if any(halves):
                ids[name] = str(UUID(bytes=_ID.encode(halves)))
        return ids


async def check_unchanged(
    consumer: AIOKafkaConsumer, partitions: list[TopicPartition], ids: dict[str, str]
) -> None:
    """Vouches for what was read since `ids` were. A consumer goes on in a new topic as if it were the old."""
    for topic, found in (await topic_ids(consumer, partitions)).items() if ids else ():
        if found != ids.get(topic, found):
            raise UnavailableError(f"the Kafka topic {topic} has been recreated")
