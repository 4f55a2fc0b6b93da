"""Kafka records and topics, free of any client library."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

Headers = Sequence[tuple[str, bytes | None]]
STRUCTURED: Headers = [("content-type", b"application/cloudevents+json")]


class Topics(NamedTuple):
    intents: str
    progress: str
    observations: str
    events: str
    assignments: str

    @property
    def requests(self) -> list[str]:
        """The topics that carry intents."""
        return [self.intents]

    @property
    def inputs(self) -> list[str]:
        return [*self.requests, self.progress, self.observations]

    @classmethod
    def under(cls, prefix: str) -> "Topics":
        return cls(*(f"{prefix}{name}" for name in cls._fields))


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
    """Where to go on in a partition. The last record read tells whether the topic is still the same."""

    topic: str
    partition: int
    next: int
    last: int | None = None
    last_timestamp_ms: int | None = None
