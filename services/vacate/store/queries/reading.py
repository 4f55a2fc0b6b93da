"""One consistent look at the store, with the state of the services at that instant."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from vacate.domain.agenda import FRESH_FOR
from vacate.domain.inputs import Control
from vacate.domain.model import Cluster
from vacate.domain.policy import Policy
from vacate.errors import VacateError
from vacate.store import controls, leases, tables
from vacate.store.database import Database, RefusedDataError, Session
from vacate.store.queries.records import ProjectorRecord

# The best plan depends on the filter's value: one state may be all of a table or none of it.
_SETTINGS = """
    SELECT set_config('transaction_read_only', 'on', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_custom_plan', true), set_config('work_mem', '32MB', true),
        set_config('random_page_cost', '1.1', true), set_config('statement_timeout', '30s', true),
        clock_timestamp(), position, caught_up_at
    FROM vacate.progress
"""


class NotFoundError(VacateError):
    """The store has no record of what was asked about."""


class Lease(NamedTuple):
    holder: str
    expires_at: datetime


@dataclass
class Reading:
    session: Session
    now: datetime
    position: int
    caught_up_at: datetime | None
    policy: Policy
    clusters: dict[str, Cluster]
    leases: dict[str, Lease]
    # From the controls, so it includes those that the projector has yet to log.
    pauses: dict[str, Control]

    def holder(self, name: str) -> str | None:
        lease = self.leases.get(name)
        return lease.holder if lease and lease.expires_at > self.now else None

    def projector(self) -> ProjectorRecord:
        holder = self.holder(leases.PROJECTOR)
        fresh = self.caught_up_at is not None and self.now - self.caught_up_at < FRESH_FOR
        state = "Stopped" if holder is None else "Running" if fresh else "Behind"
        return ProjectorRecord(state, holder, self.caught_up_at, self.position)  # type: ignore[arg-type]

    def cluster_names(self, only: str | None = None) -> list[str]:
        """Those of the configuration, and those that have left it."""
        names = sorted({*self.policy.clusters, *self.clusters})
        if only and only not in names:
            raise NotFoundError(f"unknown cluster {only!r}; the store knows {', '.join(names) or 'none'}")
        return [only] if only else names


@asynccontextmanager
async def reading(database: Database) -> AsyncIterator[Reading]:
    try:
        async with database.transaction(snapshot=True) as session:
            ((*_, now, position, caught_up_at),) = await session.rows(_SETTINGS)
            clusters = await session.rows(f"SELECT {tables.tagged('clusters')} FROM vacate.clusters t")
            held = await session.rows("SELECT name, holder, expires_at FROM vacate.leases")
            latest = await controls.latest_controls(session)
            yield Reading(
                *(session, now, position, caught_up_at),
                policy=(await tables.read_settings(session)).policy,
                clusters={cluster.name: cluster for cluster in tables.entities(clusters)},
                leases={name: Lease(*lease) for name, *lease in held},
                pauses={key: control for key, control in latest.items() if control.paused},
            )
    except RefusedDataError as error:
        raise VacateError(f"a filter or cursor is not valid: {error}") from None
