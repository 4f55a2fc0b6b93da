"""Folds the whole log again, to check the tables or to replace them."""

from collections.abc import Callable
from typing import NamedTuple

from vacate.domain.events import Rejected
from vacate.domain.evolve import evolve
from vacate.domain.fleet import Fleet
from vacate.errors import VacateError
from vacate.store import journal, leases, tables
from vacate.store.database import CHANNEL, Database, Session

# Called with the events folded so far and their total.
OnProgress = Callable[[int, int], None]
_PAGE = 10_000


class Difference(NamedTuple):
    table: str
    rows: int
    example: str


async def _fold_into(session: Session, schema: str, on_progress: OnProgress) -> int:
    """Only unfinished work is kept in memory; a finished row is read back if an event names it again."""
    await session.run("SELECT set_config('jit', 'off', true), set_config('enable_seqscan', 'off', true)")
    total: int = await session.value("SELECT coalesce(max(position), 0) FROM vacate.events")
    write = f"WITH {', '.join(tables.upserts(schema))} SELECT"
    fleet = Fleet()
    while fleet.position < total:
        entries = await journal.read_log(session, fleet.position, _PAGE)
        if len(entries) != min(_PAGE, total - fleet.position):
            raise VacateError(f"the log has a gap soon after position {fleet.position}")
        named = [entry for entry in entries if entry.type != Rejected.type]
        requests = {entry.request_id for entry in named if entry.request_id} - fleet.requests.keys()
        evictions = {entry.eviction_id for entry in named if entry.eviction_id} - fleet.evictions.keys()
        fleet.recall(await tables.recall(session, schema, (), requests, evictions))
        for entry in entries:
            evolve(fleet, entry.event(), entry.time)
        changes = fleet.take_changes()
        await session.run(write, *tables.changed_rows(fleet, changes))
        fleet.forget_finished(fleet.agenda.touched.values())
        fleet.agenda.touched.clear()
        on_progress(fleet.position, total)
    await session.run("SELECT set_config('enable_seqscan', 'on', true)")
    return total


async def verify(
    database: Database, on_progress: OnProgress = lambda *_: None
) -> tuple[int, list[Difference]]:
    """The number of events, and how the tables differ from their fold. The projector may go on meanwhile."""
    differences = []
    async with database.transaction(snapshot=True) as session:
        for name, table in tables.TABLES.items():
            key = ", ".join(table.key)
            await session.run(
                f"CREATE TEMP TABLE {name} (LIKE vacate.{name}, PRIMARY KEY ({key})) ON COMMIT DROP"
            )
        total = await _fold_into(session, "pg_temp", on_progress)
        for name, table in tables.TABLES.items():
            key = ", ".join(table.key)
            ((count, example),) = await session.rows(
                f"""
                SELECT count(*), min(concat_ws('/', {key})) FROM vacate.{name} stored
                FULL JOIN pg_temp.{name} folded USING ({key})
                WHERE ROW(stored.*) IS DISTINCT FROM ROW(folded.*)
                """
            )
            if count:
                differences.append(Difference(name, count, example))
    return total, differences


async def rebuild(database: Database, on_progress: OnProgress = lambda *_: None) -> int:
    """Replace the tables in one commit. The projector waits meanwhile, and then loads them anew."""
    async with database.transaction() as session:
        epochs = await leases.acquire(session, [leases.PROJECTOR], by_force=True)
        for name in tables.TABLES:
            await session.run(f"DELETE FROM vacate.{name}")
        total = await _fold_into(session, "vacate", on_progress)
        await session.run("UPDATE vacate.progress SET position = $1, rebuilds = rebuilds + 1", total)
        await session.run(f"NOTIFY {CHANNEL}")
        await leases.extend(session, epochs, seconds=0)
    return total
