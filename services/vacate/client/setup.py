"""Sets up the schema and the topics."""

from vacate.config import Settings
from vacate.errors import VacateError
from vacate.kafka.topics import create_topics
from vacate.store.auditor import missing_role
from vacate.store.database import Database
from vacate.store.feed import forget_identity
from vacate.store.schema import migrate_schema


async def migrate(settings: Settings) -> list[str]:
    """Safe to run again, and from several places at once. Returns the topics that it created."""
    async with Database(settings.postgres.url.get_secret_value()) as database:
        await migrate_schema(database)
    return await create_topics(settings.kafka)


async def missing_auditor_role(settings: Settings) -> str | None:
    async with Database(settings.postgres.url.get_secret_value()) as database, database.connect() as session:
        return await missing_role(session)


async def forget_cluster(settings: Settings, name: str) -> None:
    async with Database(settings.postgres.url.get_secret_value()) as database, database.connect() as session:
        if not await forget_identity(session, name):
            raise VacateError(f"no cluster has been seen under the name {name!r}")
