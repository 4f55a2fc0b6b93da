"""Waits until the tables show all that was sent to Kafka before now."""

import asyncio

from vacate.store import feed, leases
from vacate.store.database import Database

_POLL_SECONDS = 0.1


async def catches_up(database: Database, seconds: float, *, await_projector: bool) -> bool:
    """Without `await_projector` it gives up as soon as none is running."""
    asked_at = None
    while True:
        async with database.connect() as session:
            head = await feed.read_head(session)
        asked_at = asked_at or head.now
        if head.caught_up_at and head.caught_up_at >= asked_at:
            return True
        if (head.now - asked_at).total_seconds() > seconds or not (
            await_projector or head.is_held(leases.PROJECTOR)
        ):
            return False
        await asyncio.sleep(_POLL_SECONDS)
