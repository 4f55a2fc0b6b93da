"""Small asyncio tools that the services share."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import structlog

from vacate.errors import UnavailableError

log = structlog.get_logger()


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Until the event is set or the time is up; it is clear afterwards."""
    if not event.is_set():
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await event.wait()
    event.clear()


async def together(**jobs: Coroutine[Any, Any, object]) -> None:
    """Run named jobs until all have ended. The first error stops the rest, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as group:
            for name, job in jobs.items():
                group.create_task(job, name=name)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__


async def persist(what: str, job: Callable[[], Awaitable[object]]) -> None:
    """Run the job to its end, starting it again whenever a server is away."""
    loop = asyncio.get_running_loop()
    delay, logged, logged_at = 0.1, "", 0.0
    while True:
        started = loop.time()
        try:
            await job()
        except UnavailableError as error:
            delay = 0.1 if loop.time() - started > 5 else min(2 * delay, 2.0)
            if str(error) != logged or loop.time() - logged_at > 60:
                logged, logged_at = str(error), loop.time()
                log.warning("trying again", what=what, cause=logged)
            await asyncio.sleep(delay)
        else:
            return
