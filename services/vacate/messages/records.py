"""Kafka records and topics, free of any client library."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

Headers = Sequence[tuple[str, bytes | None]]
STRUCTURED: Headers = [("content-type", b"application/cloudevents+json")]


@dataclass(frozen=True)
class Topics:
    intents: str
    progress: str
    observations: str
    events: str
    assignments: str
    grants: tuple[str, ...] = ()

    def granted(self, grant: str) -> str:
        return f"{self.intents}.{grant}"

    @property
    def requests(self) -> list[str]:
        """The topics that carry intents."""
        return [self.intents, *map(self.granted, self.grants)]

    @property
    def inputs(self) -> list[str]:
        return [*self.requests, self.progress, self.observations]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.inputs, self.events, self.assignments])

    @classmethod
    def under(cls, prefix: str, grants: Iterable[str] = ()) -> "Topics":
        intents, progress, observations, events, assignments = (
            prefix + name for name in ("intents", "progress", "observations", "events", "assignments")
        )
        return cls(intents, progress, observations, events, assignments, tuple(grants))


class Unopened(bytes):
    """A batch that was too large to decompress, as the value of one record at the batch's last offset."""

    first_offset: int
    limit: int


class Incoming(NamedTuple):
    topic: str
    partition: int
    offset: int
    timestamp_ms: int
    key: bytes | None
    value: bytes | None
    headers: Headers


class Outgoing(NamedTuple):
    topic: str
    key: bytes | None
    value: bytes | None
    headers: Headers = STRUCTURED


class Offset(Struct):
    """Where to go on in a partition. The rest tells whether the topic was recreated or truncated."""

    topic: str
    partition: int
    next: int
    last: int | None = None
    last_timestamp_ms: int | None = None
    topic_id: str | None = None

    def past(self, record: Incoming) -> "Offset":
        following = record.offset + 1
        return Offset(
            self.topic, self.partition, following, record.offset, record.timestamp_ms, self.topic_id
        )
