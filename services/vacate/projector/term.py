"""One spell as the active projector. After any failure its memory is thrown away."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Self

import structlog

from vacate.config import Settings
from vacate.domain.agenda import LONG_AGO
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Configure, Report, Tick
from vacate.domain.model import Entity, Request
from vacate.domain.policy import Policy
from vacate.domain.values import Pause
from vacate.errors import VacateError
from vacate.kafka.reader import read_topic
from vacate.kafka.sender import Sender
from vacate.kafka.watermarks import Watermarks
from vacate.messages.inbound import Decoded
from vacate.projector import mishaps
from vacate.projector.folding import Fold, recall_named
from vacate.projector.inbox import Inbox
from vacate.projector.measures import measure
from vacate.projector.publisher import Publisher, last_published
from vacate.store import controls, journal, leases
from vacate.store.clock import StoreClock
from vacate.store.database import Database, Session
from vacate.tasks import together, wait_for_event

log = structlog.get_logger(service="projector")

_IDLE_SECONDS = 1.5
# A few compressed records can hold many thousands of pods, and a commit takes many times its input in memory.
_BATCH_BYTES = 4 * 1024 * 1024


class Term:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        epoch: datetime,
        clock: StoreClock,
        fleet: Fleet,
        bookmarks: journal.Bookmarks,
    ) -> None:
        self._settings, self._database, self._epoch = settings, database, epoch
        self.fleet, self.bookmarks = fleet, bookmarks
        self.clock = clock
        topics = settings.kafka.topics
        # A grant that comes back starts afresh: what its topic lost in between was of no request.
        bookmarks.offsets = [offset for offset in bookmarks.offsets if offset.topic in topics.inputs]
        self._inbox = Inbox(topics, bookmarks.offsets, self.clock)
        self.publisher = Publisher(settings.kafka, database, bookmarks.published, fleet.position)
        # What was loaded finished is forgotten once a tick has counted it.
        self._loaded: list[Entity] = [*fleet.requests.values(), *fleet.evictions.values()]
        # These are stored with the next commit, which is the first to move past what caused them.
        self._pauses: list[Pause] = []

    @classmethod
    async def begin(cls, settings: Settings, database: Database, epoch: datetime) -> Self:
        policy = settings.policy()
        published = await last_published(settings.kafka)
        async with database.transaction() as session:
            asked_at = asyncio.get_running_loop().time()
            now, _ = await leases.fence(session, epoch)
            clock = StoreClock()
            clock.observe(now, asked_at)
            fleet = await _load_fleet(session, policy)
            term = cls(settings, database, epoch, clock, fleet, await journal.read_bookmarks(session))
            if published > fleet.position:
                topic = settings.kafka.topics.events
                await _pause(session, mishaps.after_restore(topic, published, fleet.position))
                await journal.note_restore(session)
            fold = Fold(fleet, term.clock.now())
            fold.own(Configure(policy), "configuration")
            await journal.write(session, fleet, fleet.take_changes(), fold.batch, term.bookmarks)
        term.publisher.committed(fold.batch.entries)
        log.info("active", position=fleet.position, open_evictions=len(fleet.open_by_pod))
        return term

    async def run(self, sender: Sender, high_watermarks: Callable[[], Awaitable[Watermarks]]) -> None:
        await together(
            fold=self._fold_forever(),
            sample=self._inbox.sample(high_watermarks),
            publish=self.publisher.run(sender),
            **{topic: self._read(topic) for topic in self._settings.kafka.topics.inputs},
        )

    async def save_published(self, session: Session) -> None:
        await journal.write_published(session, self.publisher.published)

    async def _read(self, topic: str) -> None:
        async with read_topic(self._settings.kafka, topic, self.bookmarks.offsets) as reader:
            await self._inbox.fill(topic, reader, self._settings.projector.batch_size)

    async def _fold_forever(self) -> None:
        while True:
            await wait_for_event(self._inbox.arrived, _IDLE_SECONDS)
            await self._fold_batch()
            if self.fleet.agenda.wants_a_tick:
                self._inbox.arrived.set()

    async def _fold_batch(self) -> None:
        parcels = self._inbox.take()
        self._pauses += [pause for parcel in parcels for pause in parcel.pauses]
        await self._fold([message for parcel in parcels for message in parcel.messages], last=True)

    async def _fold(self, messages: list[Decoded], last: bool) -> None:
        """A batch that cannot be stored is halved, until the message at fault is found and rejected."""
        if len(messages) < 2 or sum(len(m.record.value or b"") for m in messages) <= _BATCH_BYTES:
            position = self.fleet.position
            try:
                return await self._commit(messages, last)
            except VacateError:
                raise
            except Exception as error:
                if not messages:
                    raise
                await self._load_again(position)
                if len(messages) == 1:
                    # If this fails too, the fault is not the message's, and nothing is skipped.
                    return await self._commit([mishaps.set_aside(messages[0], error, self._pauses)], last)
        middle = len(messages) // 2
        await self._fold(messages[:middle], last=False)
        return await self._fold(messages[middle:], last)

    async def _load_again(self, position: int) -> None:
        policy = self._settings.policy()
        async with self._database.transaction() as session:
            await leases.fence(session, self._epoch)
            self.fleet = fleet = await _load_fleet(session, policy)
            await leases.extend(session, {leases.PROJECTOR: self._epoch})
        if fleet.position != position:
            raise journal.RewoundError
        self._loaded = [*fleet.requests.values(), *fleet.evictions.values()]

    async def _commit(self, messages: list[Decoded], last: bool) -> None:
        """Only with the `last` of what was taken from the inbox does all of it count as folded."""
        fleet = self.fleet
        # Everything in the batch has been read by now, so any later sample covers what stood behind it.
        now = self.clock.now()
        if any(_awaits_sample(decoded, self.bookmarks.caught_up_at or LONG_AGO) for decoded in messages):
            self._inbox.sample_now()
        async with self._database.transaction() as session:
            asked_at = asyncio.get_running_loop().time()
            reading, has_controls = await leases.fence(session, self._epoch)
            self.clock.observe(reading, asked_at)
            for pause in self._pauses:
                await _pause(session, pause)
            fold = Fold(fleet, now)
            for control_id, control in (
                await controls.take_unlogged(session) if has_controls or self._pauses else ()
            ):
                fold.own(control, f"control-{control_id}")
            recalled = await recall_named(session, fleet, messages)
            seen = await journal.seen_before(
                session, [decoded.digest for decoded in messages if decoded.digest]
            )
            fold.received(messages, seen)
            bookmarks = self._bookmarks_after(messages, last)
            fold.own(Tick(bookmarks.caught_up_at or LONG_AGO, self.publisher.keeps_up), "tick")
            changes = fleet.take_changes()
            await together(
                write=journal.write(session, fleet, changes, fold.batch, bookmarks),
                decode=self._inbox.decode_ahead(),
            )
        self.bookmarks, self._pauses = bookmarks, []
        if any(isinstance(e, Request) and e.object and e.asked_at == now for e in changes.entities.values()):
            self._inbox.sample_now()
        measure(fold.batch.entries, changes.entities.values(), now, self.clock.now())
        fleet.forget_finished([*self._loaded, *recalled, *changes.entities.values()])
        self._loaded = []
        self.publisher.committed(fold.batch.entries)

    def _bookmarks_after(self, messages: list[Decoded], last: bool) -> journal.Bookmarks:
        offsets, caught_up_at = self._inbox.offsets, self.bookmarks.caught_up_at
        if last:
            caught_up_at = self._inbox.caught_up_at() or caught_up_at
        else:
            taken, offsets = offsets, {(o.topic, o.partition): o for o in self.bookmarks.offsets}
            for record in (decoded.record for decoded in messages):
                offsets[record.topic, record.partition] = taken[record.topic, record.partition].past(record)
        return journal.Bookmarks(list(offsets.values()), self.publisher.published, caught_up_at)


def _awaits_sample(decoded: Decoded, caught_up_at: datetime) -> bool:
    """A reconciler that has just taken over starts nothing until we have caught up with its epoch."""
    return not isinstance(decoded.message, Report) or decoded.message.epoch > caught_up_at


async def _load_fleet(session: Session, policy: Policy) -> Fleet:
    longest_rate = max((budget.rate.seconds for budget in policy.budgets if budget.rate), default=0)
    return await journal.load_fleet(session, longest_rate)


async def _pause(session: Session, pause: Pause) -> None:
    log.error(f"pausing the {pause.scope}", reason=pause.reason)
    await controls.set_paused(session, pause, paused=True)
