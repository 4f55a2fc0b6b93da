"""The timeline of a pod, a node, a request or an eviction."""

from typing import Any

from msgspec import json

from vacate.domain import events as ev
from vacate.domain.log import Entry
from vacate.errors import VacateError
from vacate.store.queries import wording
from vacate.store.queries.filters import Where, check_limit
from vacate.store.queries.reading import Reading
from vacate.store.queries.records import History, Moment
from vacate.store.queries.subjects import Subject

DEFAULT_EVENTS = 200
# A node or a request with more evictions than this shows only how each of them ended.
TOLD_IN_FULL = 20
_OF_A_NODE = "starts_with(t.type, 'dev.vacate.node.')"


async def _column(reading: Reading, column: str, table: str, where: Where | None) -> list[Any]:
    if where is None:
        return []
    sql = f"SELECT array_agg({column}) FROM vacate.{table} t WHERE {where.sql}"
    return await reading.session.value(sql, *where.parameters) or []


async def _selections(reading: Reading, subject: Subject) -> list[Where]:
    evictions = await _column(reading, "t.id", "evictions", subject.evictions)
    requests = await _column(reading, "t.id", "requests", subject.requests)
    of_evictions = Where().also("t.eviction_id = ANY ({0}::uuid[])", evictions)
    if subject.kind in ("node", "request") and len(evictions) > TOLD_IN_FULL:
        of_evictions = of_evictions.also("t.type = {0}", ev.EvictionFinished.type)
    own = "t.request_id = ANY ({0}::uuid[]) AND t.eviction_id IS NULL"
    if subject.kind == "request":
        return [of_evictions, Where().also(own, requests)]
    selections = [of_evictions]
    if subject.kind == "node":
        drains = await _column(reading, "t.request_id", "nodes", subject.nodes)
        requests += drains
        selections.append(
            Where().also(
                f"{_OF_A_NODE} AND t.data ->> 'node' = {{0}} AND t.request_id = ANY ({{1}}::uuid[])",
                subject.name,
                drains,
            )
        )
    else:
        links = Where().also("t.eviction_id = ANY ({0}::uuid[])", evictions)
        requests += await _column(reading, "t.request_id", "request_evictions", links)
    # A drain's release of other nodes is no part of this story.
    released_here = "t.data ->> 'intent' IS DISTINCT FROM 'Released' OR t.data -> 'nodes' ? {0}"
    return [
        *selections,
        Where().also(f"{own} AND NOT {_OF_A_NODE}", requests).also(released_here, subject.name),
    ]


async def history(
    reading: Reading, subject: Subject, before: int | None = None, limit: int = DEFAULT_EVENTS
) -> History:
    check_limit(limit)
    if before is not None and not 0 < before < 2**63:
        raise VacateError("before: must be a position in the log")
    positions: list[int] = []
    for where in await _selections(reading, subject):
        earlier = where.also("t.position + 0 < {0}", before or reading.position + 1)
        # The sum keeps the planner from walking the whole log backwards in search of a few events.
        found = await reading.session.rows(
            f"SELECT position FROM vacate.events t WHERE {earlier.sql} "
            f"ORDER BY position + 0 DESC LIMIT {limit + 1}",
            *earlier.parameters,
        )
        positions += [position for (position,) in found]
    shown = sorted(positions)[-limit:]
    found = await reading.session.rows(
        """
        SELECT row_to_json(t)::text,
            (SELECT name FROM vacate.requests WHERE id = t.request_id),
            (SELECT requester FROM vacate.requests WHERE id = t.request_id),
            (SELECT concat(pod ->> 'namespace', '/', pod ->> 'name')
             FROM vacate.evictions WHERE id = t.eviction_id)
        FROM vacate.events t WHERE position = ANY ($1::bigint[]) ORDER BY position
        """,
        shown,
    )
    moments = [_moment(json.decode(entry, type=Entry), *names) for entry, *names in found]
    return History(subject.title, moments, shown[0] if len(positions) > limit else None)


def _moment(entry: Entry, request: str | None, requester: str | None, pod: str | None) -> Moment:
    event = entry.event()
    about = f"pod {pod}" if pod else f"request {request}"
    if isinstance(event, ev.NodeEvent | ev.NodeChanged):
        about = f"node {event.node}"
    text = wording.event_text(event, f"request {request} of {requester}")
    return Moment(
        *(entry.position, entry.time, entry.type, about, text),
        *(entry.request_id, entry.eviction_id, entry.cause_source, entry.cause_id, json.decode(entry.data)),
    )
