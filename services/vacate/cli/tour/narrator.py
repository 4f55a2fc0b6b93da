"""Reads out the log as it is written, so that the demo shows only what vacate has really decided."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from vacate.cli.display import say
from vacate.domain import events as ev
from vacate.domain.log import Entry
from vacate.store import journal
from vacate.store.database import Database
from vacate.store.queries import wording

_UNSAID = (
    *(ev.Configured, ev.ClusterChanged, ev.RequestResolved, ev.NodeCordoned, ev.NodeReturned, ev.PodChanged),
    *(ev.EvictionAdmitted, ev.EvictionCleared, ev.ClaimWithdrawn, ev.PodReplaced),
)


class Narrator:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._position = 0
        self._heard: list[ev.Event] = []
        self._names: dict[str, str] = {}
        self._began: datetime | None = None
        self._reading = asyncio.Lock()

    async def scene(self, title: str) -> None:
        await self.catch_up()
        self._heard, self._began = [], None
        say()
        say(title, fg="cyan", bold=True)

    async def aside(self, text: str) -> None:
        await self.catch_up()
        say(f"  {text}", fg="yellow")

    async def until(self, happened: Callable[[ev.Event], object], times: int = 1) -> None:
        """Until it has happened in this scene."""
        while sum(bool(happened(event)) for event in self._heard) < times:
            await asyncio.sleep(0.02)

    async def run(self) -> None:
        while True:
            await self.catch_up()
            await asyncio.sleep(0.05)

    async def catch_up(self) -> None:
        async with self._reading, self._database.connect() as session:
            for entry in await journal.read_log(session, self._position, 1000):
                self._position = entry.position
                self._tell(entry, entry.event())

    def _tell(self, entry: Entry, event: ev.Event) -> None:
        self._heard.append(event)
        if isinstance(event, ev.RequestAccepted):
            self._names[event.request] = f"{event.cluster} request {event.name}"
        elif isinstance(event, ev.EvictionOpened):
            self._names[event.eviction] = f"{event.cluster} pod {event.pod.name}"
        heartbeat = isinstance(event, ev.TurnProgressed) and (not event.message or event in self._heard[:-1])
        if isinstance(event, _UNSAID) or type(event) is ev.TurnStarted or heartbeat:
            return
        self._began = self._began or entry.time
        request = self._names.get(entry.request_id or "", "").rpartition(" ")[2]
        subject = self._names.get(entry.eviction_id or entry.request_id or "", "")
        if isinstance(event, ev.NodeChanged):
            subject = f"{event.cluster} node {event.node}"
        ended = isinstance(event, ev.EvictionFinished | ev.RequestFinished)
        seconds, text = (entry.time - self._began).total_seconds(), wording.event_text(event, request)
        say(f"  {seconds:4.2f} s  {subject:<39}  {text}", fg="green" if ended else None)
