"""Everything that holds up a pod, a node, a request or the fleet."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from vacate.errors import VacateError
from vacate.store.queries import listings, rows, subjects, waits
from vacate.store.queries.filters import Where
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import (
    EvictionRecord,
    Explanation,
    NodeRecord,
    Overview,
    RequestRecord,
    Wait,
)
from vacate.store.queries.subjects import Subject

# Of each kind of wait, so many objects are named; the rest share one line.
_NAMED = 5
_PARTS = 10


def _part(reading: Reading, source: rows.Source, row: Any) -> tuple[Wait | None, dict[str, str]]:
    record: RequestRecord | NodeRecord | EvictionRecord
    if source is rows.EVICTIONS:
        record = rows.eviction_record(reading, row)
        return record.wait, {"unit": "pod", "example": f"{record.namespace}/{record.pod}"}
    if source is rows.NODES:
        record = rows.node_record(reading, row)
        return record.wait, {"unit": "node", "example": record.node}
    record = rows.request_record(reading, row)
    return record.wait, {"unit": "request", "example": record.name}


async def _summary(reading: Reading, source: rows.Source, where: Where) -> tuple[list[Wait], set[str]]:
    """The waits of the open rows, those with one blocker together, and the clusters that they are in."""
    unresolved = "AND NOT t.resolved" if source is rows.REQUESTS else ""
    # A node's position is its own, and so can stand for it.
    key, key_type = ("position", "bigint") if source is rows.NODES else ("id", "uuid")
    found = await reading.session.rows(
        f"""
        WITH alike AS (
            SELECT t.cluster, t.blocker, {source.kind} AS kind, count(*) AS members,
                min({source.since}) AS since, min(t.{key}::text COLLATE "C") AS example
            FROM {source.table} t WHERE {where.sql} AND {source.open} {unresolved} GROUP BY 1, 2, 3),
        ranked AS (
            SELECT *, blocker ? 'waitingHelps' AS stuck, least({_NAMED + 1}, row_number() OVER (
                PARTITION BY kind, blocker ? 'waitingHelps' ORDER BY members DESC, since, example)) AS rank
            FROM alike),
        lines AS (
            SELECT sum(members)::bigint AS members, count(*) AS blockers, min(since) AS earliest,
                min(example) AS example, array_agg(DISTINCT cluster) AS clusters
            FROM ranked GROUP BY kind, stuck, rank)
        SELECT members, blockers, earliest, clusters, {source.select}
        FROM lines, LATERAL (SELECT * FROM {source.table} WHERE {key} = example::{key_type} LIMIT 1) t
        """,
        *where.parameters,
    )
    summary = []
    for row in found:
        wait, naming = _part(reading, source, row)
        assert wait is not None
        wait = replace(wait, count=row.members, **naming)
        if row.earliest and wait.since and wait.kind not in ("Withdrawing", "NoReconciler"):
            wait.since = min(wait.since, row.earliest)
        if row.blockers > 1:
            wait = replace(wait, object=f"{row.blockers:,} others", detail="", until=None, turn=None)
            wait.cluster = wait.cluster if len(row.clusters) == 1 else None
        summary.append(wait)
    return summary, {cluster for row in found for cluster in row.clusters}


def _merged(found: Iterable[Wait]) -> list[Wait]:
    """A pause or an outage is one line, although it is also the logged blocker of some of what it holds."""
    lines: dict[tuple[object, ...], Wait] = {}
    for wait in found:
        same = wait.kind, wait.object, wait.detail, wait.cluster
        if counted := lines.pop((*same, None), None):
            wait = replace(wait, since=counted.since or wait.since)
        if wait.unit is None and any(key[:4] == same for key in lines):
            continue
        if earlier := lines.get((*same, wait.unit)):
            wait = replace(earlier, count=earlier.count + wait.count)
        lines[*same, wait.unit] = wait
    return list(lines.values())


async def waits_of(reading: Reading, subject: Subject, cluster: str | None = None) -> list[Wait]:
    """Outages and pauses first, then what needs a person, then the rest."""
    own: list[Wait] = []
    clusters: set[str] = set()
    for source, where in subject.parts():
        if source is rows.EVICTIONS and subject.kind == "request" and subject.requests:
            # An eviction that goes on for others no longer holds up a request that has left it.
            where = where.also(
                "EXISTS (SELECT FROM jsonb_array_elements(t.claims) c "
                "WHERE (c ->> 'request')::uuid = ANY ({0}) AND NOT c ? 'attached')",
                where.parameters[0],
            )
        summary, where_they_are = await _summary(reading, source, where)
        own += summary
        clusters |= where_they_are
    if any(wait.unit == "pod" for wait in own):
        own = [wait for wait in own if wait.kind != "Emptying"]
    if subject.kind == "fleet":
        clusters |= {name for name in reading.cluster_names(cluster) if name in reading.policy.clusters}
    elif not own:
        return []
    outer = [*waits.of_projector(reading)]
    outer += [wait for name in sorted(clusters) for wait in waits.of_cluster(reading, name)]
    if subject.kind in ("pod", "eviction"):
        for row in await reading.session.rows(
            f"SELECT row_to_json(t)::text AS entity FROM vacate.evictions t "
            f"WHERE {subject.evictions.sql} AND t.finished_at IS NULL",
            *subject.evictions.parameters,
        ):
            eviction = rows.read_eviction(row)
            wanting = [claim.requester for claim in eviction.claims if claim.wanted and not eviction.leaving]
            outer += waits.holding_all(reading, eviction.cluster, wanting)
            own += waits.protections(eviction)
    if subject.kind not in ("pod", "eviction") or any(wait.unit == "request" for wait in own):
        outer += waits.of_pauses(reading, clusters, await _paused_requesters(reading, subject))
    first = {(wait.kind, wait.object) for wait in outer}
    return sorted(_merged([*outer, *own]), key=lambda w: ((w.kind, w.object) not in first, waits.urgency(w)))


async def _paused_requesters(reading: Reading, subject: Subject) -> list[str]:
    paused = [control.pause.name for control in reading.pauses.values() if control.pause.scope == "requester"]
    if subject.kind == "fleet":
        return paused
    involved = []
    for requester in paused:
        for source, where in subject.parts():
            if source is rows.EVICTIONS and subject.kind == "request":
                continue
            theirs = where.also(source.open).also(source.filters["requester"], requester)
            if await reading.session.rows(
                f"SELECT 1 FROM {source.table} t WHERE {theirs.sql} LIMIT 1", *theirs.parameters
            ):
                involved.append(requester)
    return involved


async def explain(reading: Reading, subject: Subject, cluster: str | None = None) -> Explanation:
    explanation = Explanation(
        reading.now, subject.title, await waits_of(reading, subject, cluster), [], [], []
    )
    if subject.kind == "fleet":
        return explanation
    explanation.evictions = (await listings.evictions(reading, subject.evictions, None, _PARTS)).items
    if subject.nodes:
        explanation.nodes = (await listings.nodes(reading, subject.nodes, None, _PARTS)).items
    ids = []
    if subject.requests:
        named = f"SELECT id::text FROM vacate.requests t WHERE {subject.requests.sql}"
        ids += [row.id for row in await reading.session.rows(named, *subject.requests.parameters)]
    if subject.kind == "node":
        ids += [node.request_id for node in explanation.nodes]
    elif subject.kind != "request":
        ids += [claim.request_id for eviction in explanation.evictions for claim in eviction.claims]
    involved = Where().also("t.id = ANY ({0}::uuid[])", ids)
    explanation.requests = (await listings.requests(reading, involved, None, _PARTS)).items
    return explanation


async def explain_name(
    reading: Reading, name: str | None, cluster: str | None = None, requester: str | None = None
) -> Explanation:
    """With no name, the fleet."""
    if name is not None:
        return await explain(reading, await subjects.find(reading, name, cluster, requester))
    if requester:
        raise VacateError("requester: needs the name of a request")
    return await explain(reading, subjects.fleet(reading, cluster), cluster)


async def overview(reading: Reading, cluster: str | None = None) -> Overview:
    """The projector, pauses, budgets and rejections are the whole fleet's, whatever the `cluster`."""
    fleet = subjects.fleet(reading, cluster)
    within = fleet.evictions
    recent = within.also(
        "t.finished_at > {0}::timestamptz - interval '1 hour' AND t.finished_at <= {0}", reading.now
    )
    per_minute = [0] * 60
    for minute, count in await reading.session.rows(
        f"""SELECT date_bin('1 minute', t.finished_at, ${len(recent.parameters)}), count(*)
            FROM vacate.evictions t WHERE {recent.sql} GROUP BY 1""",
        *recent.parameters,
    ):
        per_minute[min(59, 60 + int((minute - reading.now).total_seconds() // 60))] += count
    rejected = await reading.session.value(
        """SELECT count(*) FROM (SELECT time FROM audit.rejections ORDER BY position DESC LIMIT 1000) latest
           WHERE time > $1::timestamptz - interval '1 hour'""",
        reading.now,
    )
    return Overview(
        now=reading.now,
        projector=reading.projector(),
        clusters=[found for found in await listings.all_clusters(reading) if cluster in (None, found.name)],
        pauses=await listings.all_pauses(reading),
        waits=await waits_of(reading, fleet, cluster),
        drains=await listings.drains(reading, within, None, _PARTS),
        budgets=await listings.budgets(reading, Where(), None, _PARTS),
        cordons=await listings.cordons(reading, within, None, _PARTS),
        finished_per_minute=per_minute,
        recent_rejections=rejected,
    )
