"""Stands by until the lease is free, folds until something fails, and then starts again from Postgres."""

import asyncio
from contextlib import suppress
from datetime import datetime

import structlog

from vacate.config import Settings
from vacate.errors import VacateError
from vacate.kafka.sender import Sender
from vacate.kafka.watermarks import watch_watermarks
from vacate.projector.term import Term
from vacate.store import leases
from vacate.store.database import Database
from vacate.tasks import persist

log = structlog.get_logger(service="projector")

_STANDBY_SECONDS = 0.25


class Projector:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database
        self.term: Term | None = None

    async def run(self) -> None:
        await persist("the projector", self._serve)

    async def _serve(self) -> None:
        kafka = self._settings.kafka
        async with Sender(kafka) as sender, watch_watermarks(kafka, kafka.topics.inputs) as high_watermarks:
            await sender.connect()
            epoch = await self._stand_by()
            try:
                self.term = await Term.begin(self._settings, self._database, epoch)
                await self.term.run(sender, high_watermarks)
            finally:
                term, self.term = self.term, None
                await self._resign(epoch, term)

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
