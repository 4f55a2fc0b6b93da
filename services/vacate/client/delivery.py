"""Gets a requester's records into Kafka, in the order of the calls."""

import asyncio
from contextlib import suppress

from vacate.errors import UnavailableError
from vacate.kafka.sender import Sender
from vacate.messages.records import Outgoing

RECORDS_AT_ONCE = 5000
RETRY_SECONDS = 0.25
_NO_ANSWER = "Kafka did not answer"


class Delivery:
    """Callers take turns, and each takes along what waits behind it, so that they share round trips."""

    def __init__(self, sender: Sender, timeout: float) -> None:
        self._sender, self._timeout = sender, timeout
        self._unsent: dict[object, list[Outgoing]] = {}
        self._turn = asyncio.Lock()
        self._cause = _NO_ANSWER

    async def deliver(self, records: list[Outgoing]) -> None:
        for start in range(0, len(records), RECORDS_AT_ONCE):
            await self._deliver_part(records[start : start + RECORDS_AT_ONCE])

    async def _deliver_part(self, records: list[Outgoing]) -> None:
        caller = object()
        self._unsent[caller] = records
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._timeout), self._turn:
                    while caller in self._unsent:
                        await self._try_the_oldest()
        finally:
            # Nobody else tries again for a caller that has given up.
            is_stored = self._unsent.pop(caller, None) is None
        if not is_stored:
            # It would go on trying behind the caller's back.
            await self._sender.close()
            raise UnavailableError(f"{self._cause}; what was being sent may or may not have been stored")

    async def _try_the_oldest(self) -> None:
        """Trying again is safe, since a repeat has no effect."""
        try:
            # First, so that a caller who gives up meanwhile is left out.
            await self._sender.connect()
            callers, batch = [], list[Outgoing]()
            for caller, records in self._unsent.items():
                if len(batch) + len(records) > RECORDS_AT_ONCE:
                    break
                callers.append(caller)
                batch += records
            await self._sender.send(batch)
        except UnavailableError as error:
            self._cause = str(error)
            await asyncio.sleep(RETRY_SECONDS)
        else:
            self._cause = _NO_ANSWER
            for caller in callers:
                self._unsent.pop(caller, None)
