"""Look-ups, `get`, `why` and refolding on a log of 5 million events, which the real domain writes."""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime, timedelta

import psutil

from benchmarks.commands import command_seconds
from benchmarks.harness import Bench, Figure, peak_megabytes
from tests.support.installation import Installation
from tests.support.worlds import append
from vacate.domain import inputs as seen
from vacate.domain.decide import handle
from vacate.domain.fleet import Fleet
from vacate.domain.log import Entry
from vacate.domain.policy import Policy
from vacate.domain.values import Blocker, NodesTarget, Pod, PodTarget, Responder, Target, Terms
from vacate.store.database import Database
from vacate.store.queries import history, listings, subjects, why
from vacate.store.queries.reading import Reading, reading

EVENTS = 5_000_000
OPEN_EVICTIONS = 2000
CLUSTERS = [f"cluster-{number}" for number in range(1, 11)]
BUDGETS = [
    {"name": "fleet", "maxInFlight": 200, "maxNodes": 20},
    {"name": "per-zone", "per": ["cluster", "zone"], "maxInFlight": 100},
]
BACKUP = Responder("acme.io/backup", 20000)
AIM_MS, AIM_MB = 50, 500


class Story:
    """Rounds of a drain of two nodes with 30 pods each, and 40 requests for single pods."""

    def __init__(self, policy: Policy, start: datetime) -> None:
        self.fleet, self.now, self.epoch, self.entries = Fleet(), start, start, []
        self._send(seen.Configure(policy))

    def _send(self, message: seen.Message) -> None:
        first = self.fleet.position + 1
        for position, event in enumerate(handle(self.fleet, message, self.now), first):
            self.entries.append(Entry.of(position, self.now, event, "/benchmark", str(first)))

    def _report(self, cluster: str, *observations: seen.Observation) -> None:
        self.now += timedelta(seconds=1)
        for name in CLUSTERS:
            self._send(seen.Report(name, self.epoch, self.now, observations if name == cluster else ()))
        self._send(seen.Tick(self.now))
        self.fleet.forget_finished(self.fleet.take_changes().entities.values())

    def _ask(self, cluster: str, name: str, kind: str = "Eviction", **fields: object) -> str:
        key = cluster, "acme.io/benchmark", name
        self._send(
            seen.Intent(*key, kind, "vacate.intents", "/benchmark", self.now, may_withdraw_any=True, **fields)
        )
        return self.fleet.named[key].id

    def round(self, number: int, finish: bool = True) -> None:
        cluster, terms = CLUSTERS[number % len(CLUSTERS)], Terms(f"CHG-{number}")
        nodes = (f"node-{number % 1000}-a", f"node-{number % 1000}-b")
        pods = [
            Pod(
                *(
                    f"team-{n % 20}",
                    f"app-{n}-{number}",
                    self.fleet.new_id(),
                    nodes[n // 30] if n < 60 else "pool",
                ),
                *(
                    f"zone-{n % 3}",
                    f"Deployment/app-{n}",
                    {"app": f"app-{n}", "pod-template-hash": "5d8f7c9b6"},
                ),
                responders=(BACKUP,) if n % 10 == 0 else (),
            )
            for n in range(100)
        ]
        drain = self._ask(cluster, f"drain-{number}", target=Target(nodes=NodesTarget(nodes)), terms=terms)
        found = [seen.NodesFound(drain, 1, tuple(seen.FoundNode(node, node) for node in nodes), True)]
        for pod in pods[60:]:
            request = self._ask(
                cluster, pod.name, target=Target(PodTarget(pod.namespace, pod.name)), terms=terms
            )
            found.append(seen.PodsFound(request, 1, (pod,), True))
        self._report(cluster, *found)
        on = {node: tuple(pod for pod in pods if pod.node == node) for node in nodes}
        self._report(cluster, *(seen.PodsFound(drain, 1, on[node], True, node, self.now) for node in nodes))
        evictions = [e for pod in pods if (e := self.fleet.open_by_pod.get((cluster, pod.uid)))]
        guarded = evictions[1::4] if finish else evictions[::2]
        refusals = (
            seen.Refused(
                e.id, e.round, Blocker("DisruptionBudget", f"PodDisruptionBudget {e.pod.labels['app']}")
            )
            for e in guarded
        )
        self._report(cluster, *refusals)
        if not finish:
            return
        for eviction in evictions[::10]:
            self._send(seen.Progress(eviction.id, BACKUP.name, True, "backed up"))
        self._report(cluster, *(seen.Cleared(e.id, e.round) for e in guarded))
        self._report(cluster, *(seen.Called(e.id, self.now) for e in evictions))
        self._report(cluster, *(seen.Gone(e.id, "PodDeleted", "vacate") for e in evictions))
        self._report(cluster, *(seen.NodeSeen(drain, 1, node, "SafeToPowerOff") for node in nodes))
        self._ask(cluster, f"drain-{number}", "Released", nodes=nodes)
        self._report(cluster, *(seen.NodeBack(drain, 1, node) for node in nodes))


async def write_log(vacate: Installation, events: int, open_evictions: int) -> int:
    """Returns the number of rounds that were finished. They end at about the present."""
    story, rounds = (
        Story(vacate.settings.policy(), datetime.now(UTC) - timedelta(seconds=events / 100 + 100)),
        0,
    )
    async with Database(vacate.url) as database, database.connect() as session:

        async def flush(at_least: int) -> None:
            if len(story.entries) >= at_least:
                await append(session, story.entries)
                story.entries.clear()

        while story.fleet.position < events:
            story.round(rounds)
            rounds += 1
            await flush(10_000)
        number = rounds
        while len(story.fleet.open_by_pod) < open_evictions:
            story.round(number, finish=False)
            number += 1
            await flush(10_000)
        await flush(1)
    return rounds


async def refold(vacate: Installation, command: str) -> list[Figure]:
    started, peak, cpu = time.monotonic(), 0.0, 0.0
    process = await vacate.spawn(command)
    while process.returncode is None:
        try:
            peak, cpu = peak_megabytes(process.pid), sum(psutil.Process(process.pid).cpu_times()[:2])
        except (OSError, IndexError, psutil.Error):
            break
        await asyncio.sleep(0.05)
    if await process.wait():
        sys.exit(process.log.read_text())
    return [
        Figure(f"{command}, peak memory", peak, "MB", aim=f"under {AIM_MB} MB", met=peak < AIM_MB),
        Figure(f"{command}", time.monotonic() - started, "s", cpu, "its own CPU time"),
    ]


Query = Callable[[Reading, int], Awaitable[object]]


def queries() -> dict[str, Query]:
    """Each takes the number of a round, so that no two runs read the same rows."""
    names = {"pod": "team-7/app-7-{}", "node": "node-{}-a", "request": "drain-{}"}

    def name(kind: str, number: int) -> str:
        return names[kind].format(number % 1000 if kind == "node" else number)

    def about(read: Callable, kind: str) -> Query:
        async def query(now: Reading, number: int) -> object:
            return await read(now, await subjects.find(now, name(kind, number)))

        return query

    def sql(kind: str, condition: str) -> Query:
        async def query(now: Reading, number: int) -> None:
            statement = f"""SELECT e.*, r.requester, l.request_reason FROM audit.evictions e
                JOIN audit.request_evictions l ON l.eviction_id = e.id
                JOIN audit.requests r ON r.id = l.request_id WHERE {condition}"""
            assert await now.session.rows(statement, *name(kind, number).split("/"))

        return query

    def get(listing: str, **filters: str) -> Query:
        return lambda now, _: listings.listed(now, listing, filters)

    return {
        "SQL by pod": sql("pod", "e.namespace = $1 AND e.pod = $2"),
        "SQL by node": sql("node", "e.node = $1"),
        "SQL by request": sql("request", "r.name = $1"),
        **{f"why of a {kind}": about(why.explain, kind) for kind in names},
        **{f"history of a {kind}": about(history.history, kind) for kind in names},
        "why of the fleet": lambda now, _: why.explain(now, subjects.fleet(now)),
        "get": lambda now, _: why.overview(now),
        **{f"get {listing}": get(listing) for listing in listings.LISTINGS},
        "get evictions --state Evicted": get("evictions", state="Evicted"),
        "get evictions --state Failed": get("evictions", state="Failed"),
        "get evictions --blocker Budget": get("evictions", blocker="Budget"),
        "get requests --state Failed": get("requests", state="Failed"),
    }


async def time_queries(url: str, rounds: int) -> list[Figure]:
    """The whole of each command's reading, with the time in Python, as the median of nine."""
    found = []
    async with Database(url) as database:
        for work, query in queries().items():
            times = []
            for run in range(9):
                started = time.perf_counter()
                async with reading(database) as now:
                    await query(now, rounds * run // 9)
                times.append(1000 * (time.perf_counter() - started))
            took = statistics.median(times)
            found.append(Figure(work, took, "ms", aim=f"under {AIM_MS} ms", met=took < AIM_MS))
    return found


async def figures(bench: Bench) -> list[Figure]:
    async with bench.vacate(clusters=[{"name": name} for name in CLUSTERS], budgets=BUDGETS) as vacate:
        rounds = await write_log(vacate, int(EVENTS * bench.scale), OPEN_EVICTIONS)
        found = [Figure("the log", await vacate.value("SELECT max(position) FROM audit.events"), "events")]
        found += await refold(vacate, "rebuild") + await refold(vacate, "verify")
        # As autovacuum would have done while such a log grew.
        await vacate.sql("VACUUM ANALYZE")
        found += await time_queries(vacate.url, rounds)
        get = await command_seconds(vacate, "get", runs=5)
        return [*found, Figure("vacate get, as a process", get, "s", aim="under 0.8 s", met=get < 0.8)]
