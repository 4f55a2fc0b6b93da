"""Pauses. They are rows outside the fold, so that they work with nothing but Postgres."""

from datetime import datetime

from vacate.domain.inputs import Control
from vacate.domain.values import Pause, pause_key
from vacate.store.database import CHANNEL, Session

_COLUMNS = "scope, name, by, reason, paused, at"


def _control(scope: str, name: str, by: str, reason: str, paused: bool, at: datetime) -> Control:
    return Control(Pause(scope, name, by, reason), paused, at)  # type: ignore[arg-type]


async def set_paused(session: Session, pause: Pause, paused: bool) -> None:
    """Needs a transaction."""
    # Writers take turns, so that ids are in the order of the commits.
    await session.run("SELECT pg_advisory_xact_lock(hashtext('vacate controls'))")
    await session.run(
        f"""
        WITH added AS (
            INSERT INTO vacate.controls (scope, name, by, reason, paused) VALUES ($1, $2, $3, $4, $5))
        SELECT pg_notify('{CHANNEL}', '')
        """,
        *(pause.scope, pause.name, pause.by, pause.reason, paused),
    )


async def latest_controls(session: Session) -> dict[str, Control]:
    """The last pause or resume of each thing, by `pause_key`."""
    rows = await session.rows(
        f"SELECT DISTINCT ON (scope, name) {_COLUMNS} FROM vacate.controls ORDER BY scope, name, id DESC"
    )
    return {pause_key(row.scope, row.name): _control(*row) for row in rows}


def pauses_in_force(latest: dict[str, Control]) -> dict[str, Pause]:
    return {key: control.pause for key, control in latest.items() if control.paused}


async def take_unlogged(session: Session) -> list[tuple[int, Control]]:
    rows = await session.rows(
        f"UPDATE vacate.controls SET logged = true WHERE NOT logged RETURNING id, {_COLUMNS}"
    )
    return [(row.id, _control(*row[1:])) for row in sorted(rows)]
