"""What the metrics and `vacate doctor` read."""

from datetime import datetime
from typing import NamedTuple

from vacate.store.database import Database
from vacate.store.queries import rows
from vacate.store.queries.reading import Reading


class Waiting(NamedTuple):
    cluster: str
    kind: str
    waiting_helps: bool
    members: int
    since: datetime | None


async def waiting(reading: Reading, source: rows.Source) -> list[Waiting]:
    found = await reading.session.rows(
        f"""
        SELECT t.cluster, {source.kind}, NOT coalesce(t.blocker ? 'waitingHelps', false),
            count(*), min({source.since})
        FROM {source.table} t WHERE {source.open} AND {source.kind} IS NOT NULL GROUP BY 1, 2, 3
        """
    )
    return [Waiting(*row) for row in found]


async def published(reading: Reading) -> int:
    """The position up to which the log has reached Kafka."""
    return int(await reading.session.value("SELECT published FROM vacate.progress"))


async def identities(reading: Reading) -> dict[str, str]:
    """By cluster: the UID of its kube-system when a reconciler first saw it."""
    found = await reading.session.rows("SELECT cluster, uid FROM vacate.cluster_identities")
    return {row.cluster: row.uid for row in found}


async def server(database: Database) -> tuple[str, bool, datetime]:
    """Its version, whether it refuses writes, and its time."""
    async with database.connect() as session:
        ((version, read_only, now),) = await session.rows(
            """SELECT current_setting('server_version'), current_setting('transaction_read_only')::boolean,
                   clock_timestamp()"""
        )
    return version, read_only, now
