"""Shares the keys of a compacted topic among the members of a consumer group.

The group only says who owns which partition. Each member reads the whole topic on a connection of its own,
so a rebalance interrupts no reading, and a new owner knows its partitions already.
"""

from collections.abc import Callable, Collection, Mapping

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from vacate.config.settings import Kafka
from vacate.errors import UnavailableError
from vacate.kafka.connection import MissingTopicError, assign_paused, open_consumer, translated
from vacate.tasks import persist, together

# The least that a broker allows by default.
SESSION_SECONDS = 6
_POLL_MS = 1000

# Gets a key's new value, or None once the key is deleted or is another member's.
Listener = Callable[[bytes, bytes | None], None]


class Share:
    def __init__(self, settings: Kafka, topic: str, group: str, prefix: bytes, listener: Listener) -> None:
        """Only keys that start with `prefix` are kept."""
        self._settings, self._topic, self._group = settings, topic, group
        self._prefix, self._listener = prefix, listener
        self._tables: dict[int, dict[bytes, bytes]] = {}
        self._owned: set[int] = set()
        # aiokafka keeps a member's last assignment on the class.
        self._assignor = type("Assignor", (StickyPartitionAssignor,), {})

    async def run(self) -> None:
        await together(
            read=persist(f"reading {self._topic}", self._read),
            belong=persist(f"joining the group {self._group}", self._belong),
        )

    def _own(self, partitions: Collection[int]) -> None:
        before, self._owned = self._owned, set(partitions)
        for partition in before ^ self._owned:
            for key, value in self._tables.get(partition, {}).items():
                self._listener(key, value if partition in self._owned else None)

    def _apply(self, partition: int, changes: Mapping[bytes, bytes | None]) -> None:
        table = self._tables.setdefault(partition, {})
        for key, value in changes.items():
            if table.get(key) == value:
                continue
            if value is None:
                del table[key]
            else:
                table[key] = value
            if partition in self._owned:
                self._listener(key, value)

    async def _read(self) -> None:
        async with open_consumer(self._settings) as consumer:
            async with translated(self._settings):
                partitions = await assign_paused(consumer, [self._topic])
                ends = await consumer.end_offsets(partitions)
                for partition, first in (await consumer.beginning_offsets(partitions)).items():
                    consumer.seek(partition, first)
            consumer.resume(*partitions)
            # What was known before is gone unless it is read again: its tombstone may have been compacted.
            unapplied: dict[TopicPartition, dict[bytes, bytes | None]] = {
                partition: dict.fromkeys(self._tables.get(partition.partition, ()))
                for partition in partitions
            }
            while len(consumer.partitions_for_topic(self._topic) or ()) <= len(partitions):
                async with translated(self._settings, None):
                    for partition, records in (await consumer.getmany(timeout_ms=_POLL_MS)).items():
                        changes, table = unapplied[partition], self._tables.get(partition.partition, {})
                        for record in records:
                            if record.value is None and record.key not in table:
                                changes.pop(record.key, None)
                            elif (record.key or b"").startswith(self._prefix):
                                changes[record.key] = record.value
                    for partition, changes in unapplied.items():
                        # Short of the end, any value may still have its tombstone to come.
                        end = max(ends[partition], consumer.last_stable_offset(partition) or 0)
                        if changes and await consumer.position(partition) >= end:
                            self._apply(partition.partition, changes)
                            changes.clear()
            raise UnavailableError(f"{self._topic} has new partitions")

    async def _belong(self) -> None:
        async with open_consumer(
            self._settings,
            group_id=self._group,
            session_timeout_ms=SESSION_SECONDS * 1000,
            heartbeat_interval_ms=500,
            partition_assignment_strategy=[self._assignor],
        ) as consumer:
            async with translated(self._settings):
                if self._topic not in await consumer.topics():
                    raise MissingTopicError(self._topic)
            consumer.subscribe([self._topic], listener=_Ownership(consumer, self._own))
            while True:
                # A member that does not poll leaves its group, and never hears of an error.
                async with translated(self._settings, None):
                    await consumer.getmany(timeout_ms=_POLL_MS)


class _Ownership(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(self, consumer: AIOKafkaConsumer, own: Callable[[Collection[int]], None]) -> None:
        self._consumer, self._own = consumer, own

    def on_partitions_revoked(self, revoked: Collection[TopicPartition]) -> None:
        """Every rebalance revokes everything. What was really lost shows in the assignment that follows."""

    def on_partitions_assigned(self, assigned: Collection[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        for partition in assigned:
            self._consumer.seek(partition, 0)
        self._own([partition.partition for partition in assigned])
