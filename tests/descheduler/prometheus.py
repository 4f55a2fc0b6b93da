"""A real Prometheus on loopback, which scrapes an exporter of ours and stands behind a check of its token."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from tests.support.waiting import eventually
from vacate.sandbox import tools


def _listener():
    return socket.create_server(("127.0.0.1", 0))


@asynccontextmanager
async def prometheus(directory, pressure, token):
    """Gives the URL, and a function that waits for a scrape. `pressure` is each node's `node_pressure`."""
    program = await asyncio.to_thread(tools.fetch_program, "prometheus", tools.PROMETHEUS)
    ours = _listener()
    with _listener() as reserved:
        address, own_address = (f"127.0.0.1:{one.getsockname()[1]}" for one in (reserved, ours))

    async def export(_):
        return web.Response(
            text="".join(f'node_pressure{{instance="{n}"}} {v}\n' for n, v in pressure.items())
        )

    async def ask(parameters):
        async with aiohttp.request("GET", f"http://{address}/api/v1/query", params=parameters) as response:
            return response.status, await response.read()

    # Prometheus itself has no bearer tokens; a proxy in front of it checks them.
    async def guard(request):
        if request.headers.get("Authorization") != f"Bearer {token}":
            return web.Response(status=401)
        status, body = await ask(request.query)
        return web.Response(status=status, body=body)

    async def has_scraped():
        assert process.returncode is None, (directory / "prometheus.log").read_text()
        try:
            status, body = await ask({"query": "node_pressure"})
        except aiohttp.ClientConnectionError:
            return False
        return status == 200 and json.loads(body)["data"]["result"]

    app = web.Application()
    app.add_routes([web.get("/metrics", export), web.get("/api/v1/query", guard)])
    runner = web.AppRunner(app)
    await runner.setup()
    await web.SockSite(runner, ours).start()
    job = {"job_name": "nodes", "honor_labels": True, "static_configs": [{"targets": [own_address]}]}
    (directory / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]})
    )
    with (directory / "prometheus.log").open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            program, f"--web.listen-address={address}", cwd=directory, stdout=log, stderr=log
        )
    try:
        yield f"http://{own_address}", lambda: eventually(has_scraped)
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        await runner.cleanup()
