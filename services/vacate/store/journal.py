"""The projector's reads and writes: the log, with the rows and offsets that go with it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import json
from uuid_utils import uuid7

from vacate.domain.events import TurnAssigned
from vacate.domain.fleet import Changes, Fleet
from vacate.domain.log import Entry
from vacate.errors import UnavailableError
from vacate.messages.records import Offset
from vacate.store import leases, tables
from vacate.store.database import CHANNEL, Session

_read_entry = json.Decoder(Entry).decode


class RewoundError(UnavailableError):
    def __init__(self) -> None:
        super().__init__("the log is not where this projector left it, so Postgres was restored")


@dataclass
class Bookmarks:
    offsets: list[Offset]
    published: int
    caught_up_at: datetime | None


@dataclass
class Batch:
    entries: list[Entry] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    rejected_payloads: dict[int, bytes | None] = field(default_factory=dict)


async def read_bookmarks(session: Session) -> Bookmarks:
    ((offsets, published, caught_up_at),) = await session.rows(
        "SELECT offsets::text, published, caught_up_at FROM vacate.progress"
    )
    return Bookmarks(json.decode(offsets, type=list[Offset]), published, caught_up_at)


async def load_fleet(session: Session, recent_seconds: float) -> Fleet:
    """All unfinished work, with the evictions that finished lately and still count against a rate."""
    # Ids that rise with time go to the end of each index, which stays in Postgres' cache.
    fleet = Fleet(lambda: str(uuid7()))
    settings = await tables.read_settings(session)
    fleet.policy, fleet.pauses = settings.policy, settings.pauses
    fleet.position = await session.value("SELECT position FROM vacate.progress")
    fleet.recall(
        tables.entities(await session.rows(f"SELECT {tables.tagged('clusters')} FROM vacate.clusters t"))
    )
    async for page in tables.stream(session, tables.live_rows(), recent_seconds):
        fleet.recall(page)
    return fleet


async def seen_before(session: Session, digests: Collection[str]) -> set[str]:
    if not digests:
        return set()
    sql = """SELECT replace(digest::text, '-', '') FROM vacate.seen_messages
             WHERE digest = ANY ($1::text[]::uuid[])"""
    return {digest for (digest,) in await session.rows(sql, list(digests))}


_ADVANCE = f"""
    renewed AS ({leases.RENEW_PROJECTOR}),
    advanced AS (UPDATE vacate.progress
        SET position = ${{0}}, offsets = ${{1}}::text::jsonb, published = ${{2}}, caught_up_at = ${{3}},
            settings_position = CASE WHEN ${{4}} THEN ${{0}} ELSE settings_position END)
    SELECT position, pg_notify('{CHANNEL}', '') FROM vacate.progress
"""
_COMMIT_IDLE = "WITH " + _ADVANCE.format(*range(1, 6))
_COMMIT = f"""
    WITH {", ".join(tables.upserts("vacate"))},
    logged AS (INSERT INTO vacate.events
        SELECT * FROM json_populate_recordset(NULL::vacate.events, $7::text::json)),
    seen AS (INSERT INTO vacate.seen_messages SELECT unnest($8::text[]::uuid[])),
    kept AS (INSERT INTO vacate.rejected_payloads SELECT * FROM unnest($9::bigint[], $10::bytea[])),
    {_ADVANCE.format(*range(11, 16))}
"""


async def write(session: Session, fleet: Fleet, changes: Changes, batch: Batch, bookmarks: Bookmarks) -> None:
    offsets = json.encode(bookmarks.offsets).decode()
    progress = fleet.position, offsets, bookmarks.published, bookmarks.caught_up_at, changes.settings
    if not batch.entries and not batch.digests:
        before = await session.value(_COMMIT_IDLE, *progress)
    else:
        before = await session.value(
            _COMMIT,
            *tables.changed_rows(fleet, changes),
            *(json.encode(batch.entries).decode(), batch.digests),
            *(list(batch.rejected_payloads), list(batch.rejected_payloads.values())),
            *progress,
        )
    # The fence does not show this, since a backup holds the lease too.
    if before != fleet.position - len(batch.entries):
        raise RewoundError


async def note_restore(session: Session) -> None:
    """Have every reconciler load its rows anew, also one that never saw the log shrink."""
    await session.run("UPDATE vacate.progress SET rebuilds = rebuilds + 1")


async def write_published(session: Session, position: int) -> None:
    await session.run("UPDATE vacate.progress SET published = least($1, position)", position)


async def read_log(session: Session, after: int, limit: int) -> list[Entry]:
    sql = """SELECT row_to_json(t)::text FROM vacate.events t
             WHERE position > $1 AND position <= $2 ORDER BY position"""
    return [_read_entry(row) for (row,) in await session.rows(sql, after, after + limit)]


async def ended_assignments(session: Session, entries: Sequence[Entry]) -> set[int]:
    """The positions of those assignments among the entries whose turn is over by now."""
    positions = [entry.position for entry in entries if entry.type == TurnAssigned.type]
    if not positions:
        return set()
    rows = await session.rows(
        """
        SELECT v.position FROM vacate.events v JOIN vacate.evictions e ON e.id = v.eviction_id
        WHERE v.position = ANY ($1::bigint[]) AND NOT e.turns @> jsonb_build_array(
            jsonb_build_object('responder', v.data -> 'responder', 'state', 'Active'))
        """,
        positions,
    )
    return {position for (position,) in rows}
