"""Sets up the schema and the topics."""

from vacate.config import Settings
from vacate.kafka.topics import create_topics
from vacate.store.database import Database
from vacate.store.schema import migrate_schema


async def migrate(settings: Settings) -> list[str]:
    """Safe to run again, and from several places at once. Returns the topics that it created."""
    async with Database(settings.postgres.url.get_secret_value()) as database:
        await migrate_schema(database)
    return await create_topics(settings.kafka)
