"""The fold's tables. Rows travel as JSON, so an entity's fields are the only list of its table's columns."""

from collections.abc import AsyncIterator, Collection, Iterable, Sequence
from typing import Any, NamedTuple

from msgspec import Struct, json

from vacate.domain.fleet import Changes, Fleet
from vacate.domain.model import Cluster, DrainedNode, Entity, Eviction, Request, RequestKey
from vacate.domain.policy import UNCONFIGURED, Policy
from vacate.domain.values import Pause
from vacate.store.database import Session


class Link(Struct, gc=False):
    request_id: str
    eviction_id: str


class StoredSettings(Struct):
    policy: Policy
    pauses: dict[str, Pause]
    singleton: bool = True


class Table(NamedTuple):
    row: type[Struct]
    key: tuple[str, ...]


TABLES = {
    "requests": Table(Request, ("id",)),
    "evictions": Table(Eviction, ("id",)),
    "nodes": Table(DrainedNode, ("request_id", "node")),
    "clusters": Table(Cluster, ("name",)),
    "request_evictions": Table(Link, ("request_id", "eviction_id")),
    "settings": Table(StoredSettings, ("singleton",)),
}
_DECODERS = {name: json.Decoder(table.row) for name, table in TABLES.items()}


def tagged(table: str, alias: str = "t") -> str:
    """The select list that `entities` reads."""
    return f"'{table}', row_to_json({alias})::text"


def entities(rows: Iterable[Sequence[Any]]) -> list[Any]:
    return [_DECODERS[table].decode(row) for table, row in rows]


def upserts(schema: str) -> list[str]:
    """One common table expression for each table, taking the JSON arrays of `changed_rows` as $1 and on."""
    expressions = []
    for number, (name, table) in enumerate(TABLES.items(), 1):
        changing = [field for field in table.row.__struct_fields__ if field not in table.key]
        update = ", ".join(f'"{field}" = excluded."{field}"' for field in changing)
        conflict = f"ON CONFLICT ({', '.join(table.key)}) DO UPDATE SET {update}" if changing else ""
        expressions.append(
            f"new_{name} AS (INSERT INTO {schema}.{name} "
            f"SELECT * FROM json_populate_recordset(NULL::vacate.{name}, ${number}::text::json) {conflict})"
        )
    return expressions


def changed_rows(fleet: Fleet, changes: Changes) -> list[str]:
    # Rows keep the order of their first change: an eviction ends before the next one for its pod opens.
    rows: dict[type[Struct], list[Struct]] = {table.row: [] for table in TABLES.values()}
    for entity in changes.entities.values():
        rows[type(entity)].append(entity)
    rows[Link] += [Link(*link) for link in changes.links]
    if changes.settings:
        rows[StoredSettings].append(StoredSettings(fleet.policy, fleet.pauses))
    return [json.encode(batch).decode() for batch in rows.values()]


async def read_settings(session: Session) -> StoredSettings:
    rows = await session.rows(f"SELECT {tagged('settings')} FROM vacate.settings t")
    return entities(rows)[0] if rows else StoredSettings(UNCONFIGURED, {})


def live_rows(cluster_test: str = "true") -> str:
    """Unfinished work, and what finished within $1 seconds. Requests come before their nodes."""
    recent = "t.finished_at > now() - make_interval(secs => $1)"
    return f"""
        WITH live AS (
            SELECT id FROM vacate.requests t WHERE (t.finished_at IS NULL OR {recent}) AND {cluster_test}
            UNION SELECT request_id FROM vacate.nodes t WHERE t.out AND {cluster_test})
        SELECT {tagged("requests")} FROM live JOIN vacate.requests t USING (id)
        UNION ALL SELECT {tagged("nodes")} FROM live JOIN vacate.nodes t ON t.request_id = live.id
        UNION ALL SELECT {tagged("evictions")} FROM vacate.evictions t
            WHERE (t.finished_at IS NULL OR {recent}) AND {cluster_test}
    """


async def stream(session: Session, sql: str, *parameters: Any) -> AsyncIterator[list[Entity]]:
    async for page in session.pages(sql, *parameters):
        yield entities(page)


async def recall(
    session: Session,
    schema: str,
    names: Collection[RequestKey],
    requests: Collection[str],
    evictions: Collection[str],
) -> list[Entity]:
    """The latest request of each name, and the requests and evictions of these ids, with their nodes."""
    if not (names or requests or evictions):
        return []
    rows = await session.rows(
        f"""
        WITH asked AS (
            SELECT t.* FROM unnest($1::text[], $2::text[], $3::text[]) AS k (cluster, requester, name),
                LATERAL (SELECT * FROM {schema}.requests r
                         WHERE r.name = k.name AND r.requester = k.requester AND r.cluster = k.cluster
                         ORDER BY created_position DESC LIMIT 1) t
            UNION ALL SELECT * FROM {schema}.requests WHERE id = ANY ($4::text[]::uuid[]))
        SELECT {tagged("requests")} FROM asked t
        UNION ALL SELECT {tagged("nodes")} FROM {schema}.nodes t
            WHERE request_id = ANY (ARRAY(SELECT id FROM asked WHERE target ? 'nodes'))
        UNION ALL SELECT {tagged("evictions")} FROM {schema}.evictions t WHERE id = ANY ($5::text[]::uuid[])
        """,
        *([name[part] for name in names] for part in range(3)),
        list(requests),
        list(evictions),
    )
    return sorted(entities(rows), key=lambda entity: isinstance(entity, DrainedNode))
