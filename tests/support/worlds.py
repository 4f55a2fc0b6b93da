"""Puts a history that the domain played on a fake clock into a real store."""

import secrets
from contextlib import asynccontextmanager

from msgspec import json

from vacate.store import refold
from vacate.store.database import Database
from vacate.store.queries.reading import Lease, reading
from vacate.store.schema import migrate_schema


@asynccontextmanager
async def empty_store(sandbox):
    """The URL of a migrated database, with no topics to go with it."""
    name = f"t{secrets.token_hex(4)}"
    url = f"{sandbox.postgres_url.rpartition('/')[0]}/{name}"
    async with Database(sandbox.postgres_url) as admin, admin.connect() as session:
        await session.run(f"CREATE DATABASE {name}")
        try:
            async with Database(url) as database:
                await migrate_schema(database)
            yield url
        finally:
            await session.run(f"DROP DATABASE {name} WITH (FORCE)")


async def append(session, entries):
    await session.run(
        "INSERT INTO vacate.events "
        "SELECT * FROM json_populate_recordset(NULL::vacate.events, $1::text::json)",
        json.encode(entries).decode(),
    )


async def store(url, world):
    """May be repeated as the world goes on."""
    async with Database(url) as database:
        async with database.transaction() as session:
            await append(session, world.log[await session.value("SELECT count(*) FROM vacate.events") :])
        await refold.rebuild(database)


@asynccontextmanager
async def reading_of(url, world):
    """The store at the world's time, with its services running."""
    await store(url, world)
    async with Database(url) as database, reading(database) as now:
        now.now, now.caught_up_at = world.now, world.caught_up_at
        names = ["projector", *(f"reconciler/{cluster}" for cluster in now.policy.clusters)]
        now.leases = dict.fromkeys(names, Lease("host:1", world.later(4)))
        yield now
