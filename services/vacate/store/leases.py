"""Who may act as the projector, or for a cluster. An epoch is the time at which its holder took the lease."""

import os
import socket
from collections.abc import Collection, Mapping
from datetime import datetime

from vacate.errors import UnavailableError
from vacate.store.database import Session

PROJECTOR = "projector"
LEASE_SECONDS = 3
_EXPIRY = f"clock_timestamp() + interval '{LEASE_SECONDS} s'"
# A frozen holder keeps its row locked until Postgres ends its transaction.
_END_IF_FROZEN = "set_config('idle_in_transaction_session_timeout', '10s', true)"


class FencedError(UnavailableError):
    """Another process has taken the lease."""


def of_cluster(cluster: str) -> str:
    return f"reconciler/{cluster}"


def _holder() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


async def acquire(session: Session, names: Collection[str], *, by_force: bool = False) -> dict[str, datetime]:
    """Take those of the leases that are free, and return their epochs."""
    rows = await session.rows(
        f"""
        INSERT INTO vacate.leases AS held
        SELECT name, $2, clock_timestamp(), {_EXPIRY} FROM unnest($1::text[]) AS name
        WHERE $3 OR NOT EXISTS (
            SELECT FROM vacate.leases l WHERE l.name = name.name AND l.expires_at > clock_timestamp())
        ORDER BY name
        ON CONFLICT (name) DO UPDATE
            SET holder = $2, expires_at = {_EXPIRY},
                epoch = greatest(clock_timestamp(), held.epoch + interval '1 microsecond')
            WHERE $3 OR held.expires_at <= clock_timestamp()
        RETURNING name, epoch
        """,
        *(list(names), _holder(), by_force),
    )
    return {name: epoch for name, epoch in rows}  # noqa: C416


async def extend(
    session: Session, epochs: Mapping[str, datetime], seconds: float = LEASE_SECONDS
) -> set[str]:
    """Keep the leases for so much longer, and return those still held. Zero hands them over."""
    rows = await session.rows(
        """
        UPDATE vacate.leases l SET expires_at = clock_timestamp() + make_interval(secs => $3)
        FROM unnest($1::text[], $2::timestamptz[]) AS mine (name, epoch)
        WHERE l.name = mine.name AND l.epoch = mine.epoch RETURNING l.name
        """,
        *(list(epochs), list(epochs.values()), seconds),
    )
    return {name for (name,) in rows}


async def fence(session: Session, epoch: datetime) -> tuple[datetime, bool]:
    """Lock the projector's lease until the commit. Returns the time, and whether controls await logging."""
    rows = await session.rows(
        f"""
        SELECT clock_timestamp(), EXISTS (SELECT FROM vacate.controls WHERE NOT logged), {_END_IF_FROZEN}
        FROM vacate.leases WHERE name = '{PROJECTOR}' AND epoch = $1 FOR UPDATE
        """,
        epoch,
    )
    if not rows:
        raise FencedError("another projector, or a rebuild, has taken over")
    return rows[0][0], rows[0][1]


RENEW_PROJECTOR = f"UPDATE vacate.leases SET expires_at = {_EXPIRY} WHERE name = '{PROJECTOR}'"
