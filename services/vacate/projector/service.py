"""Stands by until the lease is free, folds until something fails, and then starts again from Postgres."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial

import structlog

from vacate.config.live import Live
from vacate.errors import VacateError
from vacate.kafka.sender import Sender
from vacate.kafka.topics import check_topics
from vacate.kafka.watermarks import watch_watermarks
from vacate.projector.term import Term
from vacate.store import leases
from vacate.store.database import Database
from vacate.tasks import persist

log = structlog.get_logger(service="projector")

_STANDBY_SECONDS = 0.25


class Projector:
    def __init__(self, live: Live, database: Database) -> None:
        self._live, self._database = live, database
        self.term: Term | None = None

    async def run(self) -> None:
        await persist("the projector", self._serve)

    async def _serve(self) -> None:
        kafka = self._live.settings.kafka
        # One that cannot read the topics must not take the lease from a standby that can.
        await check_topics(kafka, kafka.topics.inputs)
        async with Sender(kafka) as sender:
            await sender.connect()
            epoch = await self._stand_by()
            try:
                await self._live.follow(self._terms, partial(self._run_term, epoch, sender))
            finally:
                term, self.term = self.term, None
                await self._resign(epoch, term)

    def _terms(self) -> object:
        return self._live.settings.policy(), self._live.settings.projector

    async def _run_term(self, epoch: datetime, sender: Sender) -> None:
        """A reload starts another under the same lease, which a standby with the old file so cannot take."""
        settings = self._live.settings
        if ended := self.term:
            async with self._database.transaction() as session:
                await leases.fence(session, epoch)
                await ended.save_published(session)
            self.term = ended = None
        async with watch_watermarks(settings.kafka, settings.kafka.topics.inputs) as high_watermarks:
            self.term = await Term.begin(settings, self._database, epoch)
            await self.term.run(sender, high_watermarks)

    async def _stand_by(self) -> datetime:
        announced = False
        while True:
            async with self._database.connect() as session:
                if epochs := await leases.acquire(session, [leases.PROJECTOR]):
                    return epochs[leases.PROJECTOR]
            if not announced:
                log.info("standing by: another projector holds the lease")
                announced = True
            await asyncio.sleep(_STANDBY_SECONDS)

    async def _resign(self, epoch: datetime, term: Term | None) -> None:
        """Spare the next projector the wait for the lease, and consumers a repeat of the last events."""
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(2), self._database.transaction() as session:
                if await leases.extend(session, {leases.PROJECTOR: epoch}, seconds=0) and term:
                    await term.save_published(session)
