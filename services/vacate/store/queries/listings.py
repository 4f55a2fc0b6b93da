"""The paged lists. Open work comes first, then what finished, latest first."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from vacate.errors import VacateError
from vacate.store import leases
from vacate.store.queries import rows, waits
from vacate.store.queries.budgets import budget_use
from vacate.store.queries.filters import (
    DEFAULT_LIMIT,
    Filters,
    Section,
    Where,
    check_limit,
    checked,
    fetch_page,
    one_of,
    read_cursor,
    write_cursor,
)
from vacate.store.queries.kinds import KINDS
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import (
    BudgetRecord,
    ClusterRecord,
    EvictionRecord,
    NodeRecord,
    Page,
    PauseRecord,
    RejectionRecord,
    RequestRecord,
    Wait,
)

T = TypeVar("T")
Work = TypeVar("Work", RequestRecord, EvictionRecord, NodeRecord)

# How many of a request's open evictions or nodes are looked at for its line in a list.
_SAMPLE = 100
_PAYLOAD_BYTES = 500


def as_id(text: str) -> UUID | None:
    try:
        return UUID(text)
    except ValueError:
        return None


async def request_ids(reading: Reading, name_or_id: str) -> list[UUID]:
    found = await reading.session.rows(
        "SELECT id FROM vacate.requests WHERE name = $1 OR id = $2", name_or_id, as_id(name_or_id)
    )
    return [request_id for (request_id,) in found]


async def matching(reading: Reading, source: rows.Source, filters: Filters) -> Where:
    where = Where()
    for name, value in filters.items():
        if name == "state":
            state = one_of(name, value, ("Open", *source.states))
            where = where.also(source.open) if state == "Open" else where.also("t.state = {0}", state)
            if state in ("Waiting", "Active"):
                where = where.also(source.open)
        elif name == "blocker":
            kind = source.kind.replace("{", "{{").replace("}", "}}")
            where = where.also(f"{source.open} AND {kind} = {{0}}", one_of(name, value, list(KINDS)))
        elif name == "request":
            where = where.also(source.filters[name], await request_ids(reading, value))
        else:
            where = where.also(source.filters[name], value)
    return where


async def _work(
    reading: Reading,
    source: rows.Source,
    record: Callable[[Reading, Any], Work],
    where: Where,
    after: str | None,
    limit: int,
) -> Page[Work]:
    found, more = await fetch_page(
        reading.session, source.select, source.table, where, source.sections, after, limit
    )
    items = [record(reading, row) for row in found]
    for item in items:
        item.wait = item.wait and waits.headline(reading, item.wait, rows.wanted_by(item))
    return Page(reading.now, items, more)


async def evictions(reading: Reading, where: Where, after: str | None, limit: int) -> Page[EvictionRecord]:
    return await _work(reading, rows.EVICTIONS, rows.eviction_record, where, after, limit)


async def nodes(reading: Reading, where: Where, after: str | None, limit: int) -> Page[NodeRecord]:
    return await _work(reading, rows.NODES, rows.node_record, where, after, limit)


async def cordons(reading: Reading, where: Where, after: str | None, limit: int) -> Page[NodeRecord]:
    held = "t.out AND t.cordoned_at IS NOT NULL AND t.state IN ('Draining', 'Empty', 'SafeToPowerOff')"
    return await nodes(reading, where.also(held), after, limit)


async def requests(reading: Reading, where: Where, after: str | None, limit: int) -> Page[RequestRecord]:
    page = await _work(reading, rows.REQUESTS, rows.request_record, where, after, limit)
    unexplained = {r.id: r for r in page.items if r.wait is None and (r.finished_at is None or r.nodes)}
    found: dict[str, list[Wait]] = {}
    for request_id, part in await _pressing_parts(reading, list(unexplained)) if unexplained else ():
        if part.wait:
            found.setdefault(request_id, []).append(waits.headline(reading, part.wait, rows.wanted_by(part)))
    for request_id, request_waits in found.items():
        unexplained[request_id].wait = min(request_waits, key=waits.urgency)
    return page


async def _pressing_parts(
    reading: Reading, ids: Sequence[str]
) -> list[tuple[str, EvictionRecord | NodeRecord]]:
    """For each request, the eviction and the node that are most in need of a look."""
    linked = """vacate.request_evictions l JOIN vacate.evictions t ON t.id = l.eviction_id
        WHERE l.request_id = asked.id AND NOT t.claims @> jsonb_build_array(
            jsonb_build_object('request', asked.id, 'attached', false))"""
    parts: list[tuple[str, EvictionRecord | NodeRecord]] = []
    for source, among, record in (
        (rows.EVICTIONS, linked, rows.eviction_record),
        (rows.NODES, "vacate.nodes t WHERE t.request_id = asked.id", rows.node_record),
    ):
        found = await reading.session.rows(
            f"""
            SELECT asked.id::text AS request, {source.select} FROM unnest($1::uuid[]) AS asked (id), LATERAL (
                SELECT * FROM (SELECT t.* FROM {among} AND {source.open} LIMIT {_SAMPLE}) t
                ORDER BY t.blocker ? 'waitingHelps' DESC NULLS LAST, t.blocker ->> 'kind' = 'Terminating',
                    t.blocked_since LIMIT 1) t
            """,
            ids,
        )
        parts += [(row.request, record(reading, row)) for row in found]
    return parts


async def drains(reading: Reading, where: Where, after: str | None, limit: int) -> Page[RequestRecord]:
    """Those that are under way, or that still keep a node out of service."""
    standing = f"""t.id = ANY (ARRAY(
        SELECT t.request_id FROM vacate.nodes t WHERE {rows.NODES.open}
        UNION SELECT id FROM vacate.requests
        WHERE NOT resolved AND finished_at IS NULL AND target ? 'nodes'))"""
    return await requests(reading, where.also(standing), after, limit)


async def rejections(reading: Reading, _: Where, after: str | None, limit: int) -> Page[RejectionRecord]:
    found, more = await fetch_page(
        reading.session,
        f"position, time, topic, kafka_partition, kafka_offset, error, substr(payload, 1, {_PAYLOAD_BYTES})",
        *("audit.rejections", Where(), [Section("true", {"t.position": "bigint"})], after, limit),
    )
    items = [
        RejectionRecord(
            position, time, topic, partition, offset, error, (raw or b"").decode(errors="replace")
        )
        for position, time, topic, partition, offset, error, raw, _ in found
    ]
    return Page(reading.now, items, more)


async def all_clusters(reading: Reading) -> list[ClusterRecord]:
    async def by_cluster(rows_counted: str, count: str) -> dict[str, int]:
        found = await reading.session.rows(f"SELECT cluster, {count} FROM {rows_counted} GROUP BY cluster")
        return {cluster: number for cluster, number in found}  # noqa: C416

    evicting = await by_cluster("vacate.evictions WHERE finished_at IS NULL", "count(*)")
    out = await by_cluster("vacate.nodes WHERE out", "count(DISTINCT node)")
    records = []
    for name in reading.cluster_names():
        seen, configured = reading.clusters.get(name), reading.policy.clusters.get(name)
        if not (configured or name in evicting or name in out):
            continue
        holder, outage = reading.holder(leases.of_cluster(name)), next(waits.of_cluster(reading, name), None)
        records.append(
            ClusterRecord(
                name=name,
                state="NoReconciler" if holder is None else seen.state if seen else "Unknown",
                since=outage.since if outage else seen.since if seen else None,
                error=outage.detail if outage else "",
                mode=configured.mode if configured else None,
                labels=configured.labels if configured else {},
                reconciler=holder,
                paused=any(waits.of_pauses(reading, [name], ())),
                open_evictions=evicting.get(name, 0),
                nodes_out=out.get(name, 0),
            )
        )
    return records


async def all_pauses(reading: Reading) -> list[PauseRecord]:
    return [
        PauseRecord(
            control.pause.scope, control.pause.name, control.pause.by, control.pause.reason, control.at
        )
        for control in reading.pauses.values()
    ]


Fetch = Callable[[Reading, Where, str | None, int], Awaitable[Page[T]]]


def _sliced(everything: Callable[[Reading], Awaitable[list[T]]]) -> Fetch[T]:
    async def fetch(reading: Reading, _: Where, after: str | None, limit: int) -> Page[T]:
        check_limit(limit)
        items, (start,) = await everything(reading), read_cursor(after, [1])[1] if after else ("0",)
        if not start.isdecimal():
            raise VacateError("after: not a cursor that this listing gave")
        end = int(start) + limit
        more = write_cursor(0, [str(end)]) if end < len(items) else None
        return Page(reading.now, items[int(start) : end], more)

    return fetch


budgets: Fetch[BudgetRecord] = _sliced(budget_use)


class Listing(NamedTuple):
    about: str
    record: type
    fetch: Fetch[Any]
    source: rows.Source | None = None

    @property
    def filters(self) -> tuple[str, ...]:
        if self.source is None:
            return ()
        # A request mostly waits through its evictions and nodes, which have the filter.
        return (*self.source.filters, "state", *(() if self.source is rows.REQUESTS else ("blocker",)))


LISTINGS = {
    "requests": Listing("What was asked for", RequestRecord, requests, rows.REQUESTS),
    "drains": Listing("Drains that are under way or hold a node", RequestRecord, drains, rows.REQUESTS),
    "evictions": Listing("What is done about each pod", EvictionRecord, evictions, rows.EVICTIONS),
    "nodes": Listing("The nodes of each drain", NodeRecord, nodes, rows.NODES),
    "cordons": Listing("Nodes that a drain keeps cordoned", NodeRecord, cordons, rows.NODES),
    "clusters": Listing("Clusters and their health", ClusterRecord, _sliced(all_clusters)),
    "pauses": Listing("Pauses in force", PauseRecord, _sliced(all_pauses)),
    "budgets": Listing("Budgets and their use, the fullest first", BudgetRecord, budgets),
    "rejections": Listing("Messages that were refused", RejectionRecord, rejections),
}


async def listed(
    reading: Reading, name: str, filters: Filters, after: str | None = None, limit: int = DEFAULT_LIMIT
) -> Page[Any]:
    listing = LISTINGS[name]
    for key, value in filters.items():
        if key not in listing.filters:
            known = ", ".join(listing.filters) or "none"
            raise VacateError(f"{name} cannot be filtered by {key}; their filters are: {known}")
        checked(key, value)
    if "cluster" in filters:
        reading.cluster_names(filters["cluster"])
    where = await matching(reading, listing.source, filters) if listing.source else Where()
    return await listing.fetch(reading, where, after, limit)
