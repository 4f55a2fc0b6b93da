"""`python -m tests.store.record_format RELEASE` adds to formats/ a log of every event type, and its tables.

Run it when a release adds a migration or an event. Never change or remove the files of earlier releases.
"""

import argparse
import asyncio
import json
from datetime import time
from pathlib import Path

import msgspec

from benchmarks.harness import open_bench
from tests.domain.world import START, A, B, World, pod, policy
from vacate.domain import inputs as seen
from vacate.domain.policy import Attachment, Breaker, Budget, Grant, Rate, Window
from vacate.domain.values import Blocker, ObjectRef, PodTarget, Responder
from vacate.store import refold
from vacate.store.database import Database
from vacate.store.schema import HEAD
from vacate.store.tables import TABLES

FORMATS = Path(__file__).parent / "formats"
BACKUP = Responder("x.io/backup", 2000)
ALWAYS = Window(tuple(range(7)), time(0), time(0), "Europe/Berlin")
BUDGET = Budget("fleet", ("cluster",), "region", "", 2, 1, Rate(100, 60), (ALWAYS,))
OPTIONS = {
    "breaker": Breaker(10, 300),
    "responders": (Attachment(BACKUP, "region=eu", ("shop",), "backup"),),
    "grants": {"vacate.intents.team": Grant((B,), ("c1",), ("shop",), ("OptOut",), True, True)},
}


def _one_pod(world):
    world.ask(pod("cart", labels={"backup": "é"}, workload="Deployment/cart"), name="cart", reason="CHG-1")
    world.ask(pod("cart"), name="also", requester="c.io/three", grace_period_seconds=5)
    world.progress(BACKUP.name, name="cart", message="half", expected_completion_time=world.later(9))
    world.wait(1)
    world.progress(BACKUP.name, True, name="cart")
    world.about("cart", seen.Refused, 1, Blocker("DisruptionBudget", "PodDisruptionBudget shop/cart"))
    world.withdraw("also", "c.io/three")
    world.wait(1)
    world.about("cart", seen.Cleared, 1)
    world.about("cart", seen.Called, world.now, 30, ("OptOut",))
    world.about("cart", seen.Terminating, Blocker("Finalizers", "Pod shop/cart", "held"))
    world.gone("cart")
    world.about("cart", seen.Replaced, "cart-2", "n2", world.later(3))


def _drain(world):
    world.drain("n1", "n2", name="drain", max_nodes=1)
    world.found(pod("first"), name="drain", node="n1")
    world.found(pod("late"), name="drain", node="n1")
    world.tick()
    for name in ("first", "late"):
        world.gone(name)
    world.about_request(seen.NodeSeen, "n1", "Empty", Blocker("VolumeAttached"), name="drain")
    world.about_request(seen.NodeSeen, "n1", "SafeToPowerOff", name="drain")
    world.intend("Released", "drain", nodes=("n1",))
    world.tick()
    world.about_request(seen.NodeBack, "n1", name="drain")


def _in_vain(world):
    held = pod("held", holds=(Blocker("OptOut", "Pod shop/held", waiting_helps=False),))
    world.ask(held, pod("free"), name="expiring", deadline=world.later(5), expires_at=world.later(20))
    world.wait(25)
    world.intend("Eviction", "awaited", target=world.request("drain").target)
    world.tick()
    world.about_request(seen.TargetAwaited, Blocker("NodeMissing", "Node n1"), name="awaited")
    world.intend("Eviction", "nowhere", cluster="unknown")
    world.intend("Deleted", "cart")
    world.observe(
        seen.ObjectSeen(ObjectRef("shop", "o", "uid-o", 1), A, "Eviction", PodTarget("shop", "o", "u"))
    )
    granted = {"origin": "vacate.intents.team", "may_withdraw_any": False}
    world.intend("Eviction", "team", B, target=world.request("cart").target, **granted)
    world.tick()
    world.send(seen.Configure(policy(BUDGET)))
    world.control(True)
    world.control(False)
    world.control(True, "cluster", "c2")
    world.observe(cluster="c2", error="no answer", epoch=START)
    world.tick()


def story():
    world = World(BUDGET, **OPTIONS)
    for chapter in (_one_pod, _drain, _in_vain):
        world.wait(1)
        chapter(world)
    return world.log


async def insert(session, table, rows):
    query = f"""INSERT INTO vacate.{table}
                SELECT * FROM json_populate_recordset(NULL::vacate.{table}, $1::text::json)"""
    await session.run(query, msgspec.json.encode(rows).decode())


async def read_table(session, table):
    """As JSON, a line to a row."""
    order = ", ".join(TABLES[table].key) if table in TABLES else "position"
    query = f"SELECT row_to_json(t)::text FROM vacate.{table} t ORDER BY {order}"
    return [row for (row,) in await session.rows(query)]


async def _record(bench):
    async with bench.vacate() as vacate, Database(vacate.url) as database:
        async with database.connect() as session:
            await insert(session, "events", story())
        await refold.rebuild(database)
        async with database.connect() as session:
            tables = {table: await read_table(session, table) for table in ("events", *TABLES)}
    parts = (f"{json.dumps(table)}: [\n" + ",\n".join(rows) + "\n]" for table, rows in tables.items())
    return "{" + ",\n".join(parts) + "}\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m tests.store.record_format")
    parser.add_argument("release", help="Such as 0.2.0.")
    path = FORMATS / f"{HEAD}-{parser.parse_args().release}.json"
    with open_bench() as running:
        text = asyncio.run(_record(running))
    with path.open("x", encoding="utf-8") as file:
        file.write(text)
    print(f"Wrote {path}")
