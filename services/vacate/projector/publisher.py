"""Follows the log onto vacate.events and vacate.assignments, at least once and in order."""

import asyncio
import math

import msgspec

from vacate.config.settings import Kafka
from vacate.domain.log import Entry
from vacate.kafka.sender import Sender
from vacate.kafka.watermarks import last_values
from vacate.messages.outbound import assignment_record, event_record, read_published
from vacate.store import journal
from vacate.store.database import Database
from vacate.tasks import persist

_PAGE = 10_000
_LAG_LIMIT_SECONDS = 5


class Publisher:
    def __init__(self, settings: Kafka, database: Database, published: int, committed: int) -> None:
        self._settings, self._database = settings, database
        self.published, self._committed = published, committed
        # The end of the log, to spare reading it back. Anything older comes from Postgres.
        self._recent: list[Entry] = []
        self._news = asyncio.Event()
        self._behind_since = -math.inf if published < committed else None

    @property
    def keeps_up(self) -> bool:
        now = asyncio.get_running_loop().time()
        return self._behind_since is None or now - self._behind_since < _LAG_LIMIT_SECONDS

    def committed(self, entries: list[Entry]) -> None:
        if entries:
            self._recent = self._recent + entries if len(self._recent) < _PAGE else entries
            self._committed = entries[-1].position
            if self._behind_since is None:
                self._behind_since = asyncio.get_running_loop().time()
            self._news.set()

    async def run(self, sender: Sender) -> None:
        await persist("publishing events", lambda: self._publish(sender))

    async def _publish(self, sender: Sender) -> None:
        topics = self._settings.topics
        while True:
            while self.published >= self._committed:
                self._behind_since = None
                self._news.clear()
                await self._news.wait()
            started, goal = asyncio.get_running_loop().time(), self._committed
            entries, self._recent, ended = self._recent, [], set[int]()
            if not entries or entries[0].position != self.published + 1:
                async with self._database.connect() as session:
                    entries = await journal.read_log(session, self.published, _PAGE)
                    # These may have gone out before, and a worker must not take up a turn that is over.
                    ended = await journal.ended_assignments(session, entries)
            assignments = (
                assignment_record(entry, topics) for entry in entries if entry.position not in ended
            )
            await sender.send(
                [*filter(None, assignments), *(event_record(entry, topics) for entry in entries)]
            )
            self.published = entries[-1].position
            self._recent = [entry for entry in self._recent if entry.position > self.published]
            if self.published >= goal:
                self._behind_since = started


async def last_published(settings: Kafka) -> int:
    """The furthest position at the end of vacate.events."""
    positions = [0]
    for value in await last_values(settings, settings.topics.events):
        try:
            positions.append(read_published(value).position)
        except msgspec.DecodeError:
            continue
    return max(positions)
