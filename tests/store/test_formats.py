"""What earlier releases stored still migrates, and still folds to the same tables."""

import json

import pytest

from tests.store.record_format import FORMATS, insert, read_table
from vacate.domain.events import EVENT_TYPES
from vacate.store import refold
from vacate.store.database import Database
from vacate.store.schema import HEAD, migrate_schema

FILES = sorted(FORMATS.glob("*.json"))


def test_the_recorded_formats_hold_every_type_of_event_and_reach_this_schema():
    recorded = {event["type"] for file in FILES for event in json.loads(file.read_bytes())["events"]}
    assert recorded == EVENT_TYPES.keys(), "run python -m tests.store.record_format"
    assert FILES[-1].name.startswith(HEAD)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
async def test_a_recorded_store_migrates_folds_to_the_same_tables_and_is_served(store, file):
    recorded = json.loads(file.read_bytes())
    await store.sql("DROP SCHEMA audit, vacate CASCADE")
    async with Database(store.url) as database:
        await migrate_schema(database, file.name[:4])
        async with database.connect() as session:
            for table, rows in recorded.items():
                await insert(session, table, rows)
        await migrate_schema(database)
        assert await refold.verify(database) == (len(recorded["events"]), [])

        await refold.rebuild(database)
        async with database.connect() as session:
            for table, rows in recorded.items():
                folded = map(json.loads, await read_table(session, table))
                assert [{column: row[column] for column in rows[0]} for row in folded] == rows

    await store.start("projector")
    await store.intent("drain", "Withdrawn", cluster="c1", requester="a.io/one")
    await store.node("n2", state="Released")
