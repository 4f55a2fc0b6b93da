"""The right to deschedule a cluster, which one process has at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import datetime

from vacate.errors import VacateError
from vacate.store import descheduling, leases
from vacate.store.database import Database

LEASE_SECONDS = 10
_RENEW_SECONDS = 2


@dataclass(frozen=True)
class Lease:
    database: Database
    cluster: str
    epochs: dict[str, datetime]

    async def confirm(self, seconds: float = LEASE_SECONDS) -> None:
        """Raise FencedError unless it is still ours, as it then is for so many seconds."""
        async with self.database.connect() as session:
            if not await leases.extend(session, self.epochs, seconds):
                raise leases.FencedError(f"another descheduler has taken over {self.cluster}")

    async def _keep(self) -> None:
        while True:
            # The holder finds out for itself, since it confirms before it acts.
            with suppress(VacateError):
                await self.confirm()
            await asyncio.sleep(_RENEW_SECONDS)


@asynccontextmanager
async def hold(database: Database, cluster: str) -> AsyncIterator[Lease]:
    """Raises FencedError if another process has it."""
    async with database.connect() as session:
        if not (epochs := await leases.acquire(session, [descheduling.lease_of(cluster)])):
            holder = await descheduling.lease_holder(session, cluster)
            raise leases.FencedError(f"another descheduler ({holder}) is at work on {cluster}")
    lease = Lease(database, cluster, epochs)
    keeper = asyncio.create_task(lease._keep(), name=descheduling.lease_of(cluster))
    try:
        yield lease
    finally:
        keeper.cancel()
        await asyncio.wait([keeper])
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(2):
                await lease.confirm(seconds=0)
