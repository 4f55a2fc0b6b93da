"""What reconcilers read: their clusters' rows, and how far those can be trusted."""

from collections.abc import AsyncIterator, Collection
from datetime import datetime

from msgspec import Struct, json

from vacate.domain.model import Entity
from vacate.errors import VacateError
from vacate.store import tables
from vacate.store.database import Session

PAGE_POSITIONS = 5000


class Head(Struct):
    """The store at one instant. It never runs ahead of the rows that are read with it."""

    now: datetime
    fleet_id: str
    position: int
    caught_up_at: datetime | None
    rebuilds: int
    # Changes with the policy and with the pauses.
    settings_version: tuple[int, int | None]
    # By name: the epoch and the expiry.
    leases: dict[str, tuple[datetime, datetime]]

    def is_held(self, lease: str) -> bool:
        return lease in self.leases and self.leases[lease][1] > self.now


_HEAD = """
    SELECT 'head', json_build_object(
        'now', now(), 'fleet_id', fleet_id, 'position', position, 'caught_up_at', caught_up_at,
        'rebuilds', rebuilds,
        'settings_version', json_build_array(settings_position, (SELECT max(id) FROM vacate.controls)),
        'leases', (SELECT coalesce(json_object_agg(name, json_build_array(epoch, expires_at)), '{}')
                   FROM vacate.leases))::text
    FROM vacate.progress
"""
_CHANGES = _HEAD + "".join(
    f"""
    UNION ALL SELECT {tables.tagged(table)} FROM vacate.{table} t
    WHERE position > $1 AND position <= $1 + {PAGE_POSITIONS} AND cluster || '' = ANY ($2::text[])
    """
    for table in ("requests", "nodes", "evictions")
)
# A drain can outlast the retention of its first evictions.
_OF_OPEN_REQUESTS = f"""
    UNION ALL SELECT {tables.tagged("evictions")} FROM vacate.evictions t
    WHERE t.finished_at <= now() - make_interval(secs => $1) AND t.id IN (
        SELECT l.eviction_id FROM live JOIN vacate.request_evictions l ON l.request_id = live.id)
"""


async def read_head(session: Session) -> Head:
    return json.decode((await session.rows(_HEAD))[0][1], type=Head)


async def read_changes(session: Session, after: int, clusters: Collection[str]) -> tuple[Head, list[Entity]]:
    """The rows last changed in the PAGE_POSITIONS after `after`. With one writer, none can be missed."""
    rows = await session.rows(_CHANGES, after, list(clusters))
    head = next(json.decode(row, type=Head) for table, row in rows if table == "head")
    return head, tables.entities(row for row in rows if row[0] != "head")


def read_cluster(session: Session, cluster: str, retention_seconds: float) -> AsyncIterator[list[Entity]]:
    return tables.stream(
        session, tables.live_rows("t.cluster = $2") + _OF_OPEN_REQUESTS, retention_seconds, cluster
    )


async def claim_identity(session: Session, cluster: str, uid: str) -> None:
    """Tie a cluster's name to the cluster that it first meant. In another, every pod would look gone."""
    await session.run(
        "INSERT INTO vacate.cluster_identities VALUES ($1, $2) ON CONFLICT DO NOTHING", cluster, uid
    )
    if uid != await session.value("SELECT uid FROM vacate.cluster_identities WHERE cluster = $1", cluster):
        raise VacateError(
            f"{cluster} now leads to a different cluster; correct its kubeconfig, "
            f"or if it was rebuilt, run `vacate migrate --forget-cluster {cluster}`"
        )


async def forget_identity(session: Session, cluster: str) -> bool:
    return bool(
        await session.rows("DELETE FROM vacate.cluster_identities WHERE cluster = $1 RETURNING 1", cluster)
    )
