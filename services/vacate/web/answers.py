"""Answers from the store, for the pages and the API alike. Viewers of one thing share a query."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Any, TypeVar

from aiohttp import web

from vacate.errors import UnavailableError, VacateError
from vacate.store.database import Database
from vacate.store.queries import listings, why
from vacate.store.queries.filters import DEFAULT_LIMIT
from vacate.store.queries.reading import NotFoundError, Reading, reading
from vacate.store.queries.records import Overview, Page

T = TypeVar("T")

_QUERIES_AT_ONCE = 3
_MOST_KEPT = 200
# An answer is reused for so many times as long as it took, which bounds the load on Postgres.
_KEPT_FOR = 4


def status_of(error: VacateError) -> int:
    return 404 if isinstance(error, NotFoundError) else 503 if isinstance(error, UnavailableError) else 400


def parameters(request: web.Request, known: Collection[str]) -> dict[str, str]:
    """A form sends its empty fields too."""
    given = {name: value for name, value in request.query.items() if value}
    if unknown := given.keys() - set(known):
        raise VacateError(f"unknown parameter {min(unknown)!r}; there are: {', '.join(known) or 'none'}")
    return given


def number(name: str, text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise VacateError(f"{name}: must be a whole number")
    return int(text)


class Answers:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._turns = asyncio.Semaphore(_QUERIES_AT_ONCE)
        self._kept: dict[Hashable, asyncio.Task[Any]] = {}

    async def read(self, key: Hashable, query: Callable[[Reading], Awaitable[T]]) -> T:
        """Callers with the same `key` share an answer, so none may change it."""
        if key not in self._kept:
            if len(self._kept) >= _MOST_KEPT:
                raise UnavailableError("too many queries are waiting; try again")
            self._kept[key] = asyncio.create_task(self._answer(key, query), name="web query")
        answer: T = await asyncio.shield(self._kept[key])
        return answer

    async def _answer(self, key: Hashable, query: Callable[[Reading], Awaitable[T]]) -> T:
        loop, took = asyncio.get_running_loop(), 0.0
        try:
            async with self._turns, reading(self._database) as now:
                started = loop.time()
                answer = await query(now)
                took = loop.time() - started
                return answer
        finally:
            loop.call_later(min(_KEPT_FOR * took, 5), self._kept.pop, key)

    async def close(self) -> None:
        for task in self._kept.values():
            task.cancel()
        await asyncio.gather(*self._kept.values(), return_exceptions=True)

    async def overview(self, request: web.Request) -> Overview:
        cluster = parameters(request, ["cluster"]).get("cluster")
        return await self.read(("overview", cluster), lambda now: why.overview(now, cluster))

    async def listing(self, request: web.Request) -> Page[Any]:
        name = request.match_info["listing"]
        filters = parameters(request, [*listings.LISTINGS[name].filters, "limit", "after"])
        key = name, *sorted(filters.items())
        after, limit = filters.pop("after", None), number("limit", filters.pop("limit", str(DEFAULT_LIMIT)))
        return await self.read(key, lambda now: listings.listed(now, name, filters, after, limit))


ANSWERS = web.AppKey("answers", Answers)
LISTING = f"{{listing:{'|'.join(listings.LISTINGS)}}}"
