"""Postgres' clock, which is the one clock of the fleet."""

import asyncio
from datetime import UTC, datetime


class StoreClock:
    """Follows the database's clock from readings of it, and never runs ahead of it."""

    def __init__(self) -> None:
        self._offset: float | None = None

    def observe(self, reading: datetime, asked_at: float) -> None:
        """`asked_at` is the event loop's time from before the query that gave the reading."""
        least = reading.timestamp() - asyncio.get_running_loop().time()
        most = reading.timestamp() - asked_at
        # The loop's clock counts whole milliseconds.
        if self._offset is None or not least <= self._offset <= most + 0.002:
            self._offset = least

    def now(self) -> datetime:
        assert self._offset is not None
        return datetime.fromtimestamp(asyncio.get_running_loop().time() + self._offset, UTC)
