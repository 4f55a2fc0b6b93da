"""/healthz, /readyz and /metrics. They are served once the checks at the start have passed."""

import asyncio
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from importlib.metadata import version
from typing import Generic, TypeVar

import structlog
from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, disable_created_metrics, generate_latest

from vacate import metrics
from vacate.config import Settings
from vacate.domain.events import EVENT_TYPES
from vacate.errors import VacateError
from vacate.listener import listen
from vacate.monitoring.fleet import read_gauges
from vacate.store.database import Database
from vacate.store.queries import health

log = structlog.get_logger(service="monitoring")

T = TypeVar("T")

_GIVE_UP_SECONDS = 30


class _Look(Generic[T]):
    """A look at Postgres. Callers share the one under way, so that no number of them can load the server."""

    def __init__(self, look: Callable[[], Awaitable[T]], patience: float) -> None:
        self._look, self._patience = look, patience
        self._task: asyncio.Task[T | None] | None = None

    async def _attempt(self) -> T | None:
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(_GIVE_UP_SECONDS):
                return await self._look()
        return None

    async def result(self) -> T | None:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._attempt(), name="a look at Postgres")
        done, _ = await asyncio.wait([self._task], timeout=self._patience)
        return done.pop().result() if done else None

    async def close(self, _: web.Application) -> None:
        if self._task and self._task.cancel():
            await asyncio.wait([self._task], timeout=1)


def application(database: Database, with_fleet: bool) -> web.Application:
    postgres, fleet = _Look(lambda: health.server(database), 2), _Look(lambda: read_gauges(database), 6)

    async def live(_: web.Request) -> web.Response:
        # It asks no server, since a restart cures no outage. A service that fails ends the process.
        return web.Response(text="ok\n")

    async def ready(_: web.Request) -> web.Response:
        # With Postgres a standby can take over. Kafka and the clusters are the same for every replica.
        if await postgres.result():
            return web.Response(text="ok\n")
        return web.Response(status=503, text="Postgres does not answer\n")

    async def scrape(_: web.Request) -> web.Response:
        metrics.POSTGRES_UP.set(up := bool(await postgres.result()))
        gauges = await fleet.result() if up and with_fleet else None
        body = generate_latest(metrics.REGISTRY) + (generate_latest(gauges) if gauges else b"")
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes([web.get("/healthz", live), web.get("/readyz", ready), web.get("/metrics", scrape)])
    app.on_cleanup.extend([postgres.close, fleet.close])
    return app


async def run_monitoring(settings: Settings, services: Collection[str]) -> None:
    disable_created_metrics()  # type: ignore[no-untyped-call]
    for name in services:
        metrics.SERVICES.labels(name, version("vacate")).set(1)
    # Prometheus sees no increase in a counter that first appears as 1.
    for event_type in EVENT_TYPES if "projector" in services else ():
        metrics.EVENTS.labels(event_type)
    metrics.LOG_LINES.labels("error")
    # A pool of its own, so that a scrape never takes a connection from a service.
    async with Database(settings.postgres.url.get_secret_value()) as database:
        await listen(
            application(database, with_fleet="projector" in services),
            "monitoring.listen",
            settings.monitoring.listen,
            lambda url: log.info("serving health and metrics", address=url),
        )
