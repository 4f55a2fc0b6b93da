"""Serves an HTTP application on an address from the configuration."""

import asyncio
import os
from collections.abc import Callable

from aiohttp import web

from vacate.errors import VacateError


async def listen(app: web.Application, key: str, address: str, announce: Callable[[str], object]) -> None:
    """Until cancelled. `announce` gets the URL, with the port that was chosen if the address has 0."""
    host, _, port = address.rpartition(":")
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host.strip("[]"), int(port)).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise VacateError(f"{key}: cannot listen on {address}: {cause}") from None
        announce(f"http://{host}:{runner.addresses[0][1]}/")
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()
