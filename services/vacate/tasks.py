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
    # Not a TaskGroup, which drops a cancellation when a job fails as it stops.
    tasks = [asyncio.create_task(job, name=name) for name, job in jobs.items()]
    try:
        if tasks:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_EXCEPTION)
        for task in tasks:
            if task.done() and not task.cancelled():
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def persist(what: str, job: Callable[[], Awaitable[object]]) -> None:
    """Run the job to its end, starting it again whenever a server is away."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    cancellations = task.cancelling()
    delay, logged, logged_at = 0.1, "", 0.0
    while True:
        started = loop.time()
        try:
            await job()
        except UnavailableError as error:
            if task.cancelling() > cancellations:
                # It was told to stop, and its cleanup failed.
                raise asyncio.CancelledError from error
            delay = 0.1 if loop.time() - started > 5 else min(2 * delay, 2.0)
            if str(error) != logged or loop.time() - logged_at > 60:
                logged, logged_at = str(error), loop.time()
                log.warning("trying again", what=what, cause=logged)
            await asyncio.sleep(delay)
        else:
            return
