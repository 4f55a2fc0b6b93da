"""The fleet page, and the commands that read, with 100,000 open evictions."""

import asyncio
import statistics
import time

from aiohttp.test_utils import TestClient, TestServer

from benchmarks.audit import BUDGETS, CLUSTERS, write_log
from benchmarks.commands import command_seconds
from benchmarks.harness import Bench, Figure
from vacate.config.settings import Web
from vacate.store import refold
from vacate.store.database import Database
from vacate.web.service import application

OPEN_EVICTIONS = 100_000
VIEWERS = 50
PATHS = [
    "/",
    "/?cluster=cluster-3",
    "/evictions",
    "/evictions?blocker=DisruptionBudget",
    "/evictions?namespace=team-7&cluster=cluster-3",
    "/requests",
    "/about?q=team-7/app-7-3",
    "/about?q=drain-3",
    "/api/v1/evictions?limit=1000",
]
COMMANDS = ["get", "get evictions", "why", "why drain-3", "history team-7/app-7-3"]


async def _milliseconds(client: TestClient, path: str, viewers: int = 1) -> float:
    async def view() -> None:
        async with client.get(path, raise_for_status=True) as response:
            await response.read()

    times = []
    for _ in range(3):
        started = time.perf_counter()
        await asyncio.gather(*(view() for _ in range(viewers)))
        times.append(time.perf_counter() - started)
        # Until the answer is no longer reused.
        await asyncio.sleep(min(4 * times[-1], 5) + 0.05)
    return 1000 * statistics.median(times)


async def figures(bench: Bench) -> list[Figure]:
    async with bench.vacate(clusters=[{"name": name} for name in CLUSTERS], budgets=BUDGETS) as vacate:
        await write_log(vacate, 0, int(OPEN_EVICTIONS * bench.scale))
        async with Database(vacate.url) as database:
            await refold.rebuild(database)
            await vacate.sql("VACUUM ANALYZE")
            async with TestClient(TestServer(application(Web(), database))) as client:
                times = {path: await _milliseconds(client, path) for path in PATHS}
                crowd = await _milliseconds(client, "/", VIEWERS)
        commands = {line: await command_seconds(vacate, *line.split(), runs=3) for line in COMMANDS}
        return [
            Figure("open", await vacate.value("SELECT count(*) FROM audit.evictions"), "evictions"),
            *(Figure(path, took, "ms", aim="under 1 s", met=took < 1000) for path, took in times.items()),
            Figure(f"/ for {VIEWERS} viewers at once", crowd, "ms", times["/"], "for one"),
            *(Figure(f"vacate {line}", took, "s") for line, took in commands.items()),
        ]
