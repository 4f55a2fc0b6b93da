"""The fleet's gauges. They are read from Postgres, so a standby's are as true as the active projector's."""

from collections import Counter
from collections.abc import Iterable, Mapping

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from vacate.store.database import Database
from vacate.store.queries import health, rows
from vacate.store.queries.budgets import budget_use
from vacate.store.queries.listings import all_clusters
from vacate.store.queries.reading import Reading, reading

_UNITS = {"request": rows.REQUESTS, "eviction": rows.EVICTIONS, "node": rows.NODES}
# The projector, and parts such as vacate.dev/breaker.
_OURSELVES = ("vacate", "vacate.dev")
_WAIT_LABELS = "cluster unit kind waiting_helps"


class Gauges:
    def __init__(self) -> None:
        self._families: list[Metric] = []

    def add(self, name: str, about: str, labels: str, values: Mapping[tuple[str, ...], float]) -> None:
        family = GaugeMetricFamily(name, about, labels=labels.split())
        for key, value in values.items():
            family.add_metric(key, value)
        self._families.append(family)

    def collect(self) -> Iterable[Metric]:
        return self._families


async def read_gauges(database: Database) -> Gauges:
    gauges = Gauges()
    async with reading(database) as store:
        for part in (_projector, _clusters, _waits, _limits):
            await part(store, gauges)
    return gauges


async def _projector(store: Reading, gauges: Gauges) -> None:
    running = store.projector().state != "Stopped"
    lag = (store.now - store.caught_up_at).total_seconds() if store.caught_up_at else float("inf")
    gauges.add("vacate_projector_running", "Whether any projector holds the lease.", "", {(): running})
    gauges.add("vacate_projector_lag_seconds", "Since every input was last read to its end.", "", {(): lag})
    published = await health.published(store)
    gauges.add("vacate_log_position", "The log's last event.", "", {(): store.position})
    gauges.add("vacate_published_position", "The last event that has reached Kafka.", "", {(): published})


async def _clusters(store: Reading, gauges: Gauges) -> None:
    clusters = await all_clusters(store)
    for name, about, values in (
        ("cluster_up", "Whether a reconciler reaches it.", [c.state == "Reachable" for c in clusters]),
        (
            "reconciler_running",
            "Whether a reconciler holds its lease.",
            [bool(c.reconciler) for c in clusters],
        ),
        ("open_evictions", "Evictions that have not ended.", [c.open_evictions for c in clusters]),
        ("nodes_out", "Nodes that drains keep out of service.", [c.nodes_out for c in clusters]),
    ):
        by_cluster = zip(clusters, values, strict=True)
        gauges.add(f"vacate_{name}", about, "cluster", {(c.name,): value for c, value in by_cluster})


async def _waits(store: Reading, gauges: Gauges) -> None:
    counts: dict[tuple[str, ...], float] = {}
    ages: dict[tuple[str, ...], float] = {}
    for unit, source in _UNITS.items():
        for group in await health.waiting(store, source):
            key = group.cluster, unit, group.kind, str(group.waiting_helps).lower()
            counts[key] = group.members
            if group.since:
                ages[key] = (store.now - group.since).total_seconds()
    gauges.add("vacate_waiting", "Open work, by what it waits for.", _WAIT_LABELS, counts)
    gauges.add("vacate_longest_wait_seconds", "The oldest of those waits.", _WAIT_LABELS, ages)


async def _limits(store: Reading, gauges: Gauges) -> None:
    pauses = Counter[tuple[str, ...]](
        (control.pause.scope, "vacate" if control.pause.by.partition("/")[0] in _OURSELVES else "person")
        for control in store.pauses.values()
    )
    gauges.add("vacate_pauses", "Pauses in force.", "scope paused_by", pauses)
    # A budget has a counter for each of its zones, workloads or nodes, which are without bound.
    fullest: dict[tuple[str, ...], float] = {}
    for use in await budget_use(store):
        share = 1.0 if use.full else (use.used or 0) / (use.limit or 1)
        fullest[use.budget, use.kind] = max(share, fullest.get((use.budget, use.kind), 0))
    gauges.add("vacate_budget_used_ratio", "The use of a budget's fullest counter.", "budget kind", fullest)
