"""Brings the database to this version's schema, and checks that it is there."""

from pathlib import Path

from sqlalchemy import Connection

from vacate.errors import VacateError
from vacate.store.auditor import grant_views
from vacate.store.database import Database

MIGRATIONS = Path(__file__).parent / "migrations"
# Each migration's file begins with its revision.
HEAD = max(path.name[:4] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


async def _revision(database: Database) -> str | None:
    async with database.connect() as session:
        if await session.value("SELECT to_regclass('vacate.alembic_version')::text") is None:
            return None
        revision: str | None = await session.value("SELECT version_num FROM vacate.alembic_version")
    if revision and revision > HEAD:
        raise VacateError(
            f"the database has schema {revision}, newer than this vacate's {HEAD}: upgrade vacate"
        )
    return revision


async def check_schema(database: Database) -> None:
    if (revision := await _revision(database)) != HEAD:
        found = f"has schema {revision} and needs {HEAD}" if revision else "has no vacate schema"
        raise VacateError(f"the database at {database.address} {found}: run `vacate migrate`")


def _upgrade(connection: Connection, revision: str) -> None:
    from alembic import command, config

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, revision)


async def migrate_schema(database: Database, revision: str = HEAD) -> None:
    await _revision(database)
    async with database.transaction() as session:
        # Alembic takes no lock of its own.
        await session.run("SELECT pg_advisory_xact_lock(hashtext('vacate migrate'))")
        await session.run("CREATE SCHEMA IF NOT EXISTS vacate")
        await session.connection.run_sync(_upgrade, revision)
        await grant_views(session)
