"""A chunk of one topic, which can be decoded a little at a time while it waits to be folded."""

import structlog

from vacate.domain.values import Pause
from vacate.kafka.reader import Chunk
from vacate.messages.inbound import Decoded
from vacate.messages.records import Topics
from vacate.projector import mishaps

log = structlog.get_logger(service="projector")


class Parcel:
    def __init__(self, topic: str, chunk: Chunk, topics: Topics) -> None:
        self.topic, self.chunk, self._topics = topic, chunk, topics
        self.messages: list[Decoded] = []
        # These must be stored with the commit that moves past the chunk.
        self.pauses: list[Pause] = []
        for loss in chunk.losses:
            if topic in topics.requests:
                self.pauses.append(mishaps.after_loss(loss))
            else:
                log.warning("records were lost; their senders will repeat them", loss=str(loss))

    @property
    def is_decoded(self) -> bool:
        return len(self.messages) == len(self.chunk.records)

    def decode(self, limit: int | None = None) -> None:
        done = len(self.messages)
        records = self.chunk.records[done : limit and done + limit]
        self.messages += [mishaps.decoded(record, self._topics, self.pauses) for record in records]
