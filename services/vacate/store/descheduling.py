"""What the descheduler reads of its own past. It keeps no state besides its requests."""

from datetime import datetime
from typing import NamedTuple

from vacate.domain.model import Request
from vacate.store import tables
from vacate.store.database import Session


class Move(NamedTuple):
    """A running pod that was evicted, and where its replacement became Ready, if it has."""

    workload: str
    pod: str
    node: str
    reason: str
    asked_at: datetime
    gone_at: datetime
    replacement: str | None
    replacement_node: str | None


def lease_of(cluster: str) -> str:
    return f"descheduler/{cluster}"


async def lease_holder(session: Session, cluster: str) -> str | None:
    holder: str | None = await session.value(
        "SELECT holder FROM vacate.leases WHERE name = $1", lease_of(cluster)
    )
    return holder


async def open_or_failed(
    session: Session, cluster: str, requester: str, prefix: str, failed_since: datetime
) -> list[Request]:
    """The requests whose names have this prefix, oldest first."""
    rows = await session.rows(
        f"""
        SELECT {tables.tagged("requests")} FROM vacate.requests t
        WHERE (finished_at IS NULL OR state = 'Failed' AND finished_at > $4)
            AND cluster = $1 AND requester = $2 AND starts_with(name, $3)
        ORDER BY created_position
        """,
        *(cluster, requester, prefix, failed_since),
    )
    return tables.entities(rows)


async def read_moves(session: Session, cluster: str, requester: str, since: datetime) -> list[Move]:
    """A workload is given as `namespace/Kind/name`."""
    rows = await session.rows(
        """
        SELECT concat(e.pod ->> 'namespace', '/', e.pod ->> 'workload'), e.pod ->> 'name', e.pod ->> 'node',
            coalesce(r.terms ->> 'reason', ''), e.created_at, e.finished_at,
            e.replacement ->> 'pod', e.replacement ->> 'node'
        FROM vacate.requests r
        JOIN vacate.request_evictions l ON l.request_id = r.id
        JOIN vacate.evictions e ON e.id = l.eviction_id
        WHERE r.finished_at > $3 AND r.cluster = $1 AND r.requester = $2 AND r.state = 'Evicted'
            AND e.state = 'Evicted' AND e.called_at IS NOT NULL
            AND e.pod ? 'workload' AND NOT e.pod ? 'finished'
        """,
        *(cluster, requester, since),
    )
    return [Move(*row) for row in rows]
