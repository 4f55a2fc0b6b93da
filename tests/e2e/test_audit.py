"""The audit views, their role, and the queries of docs/audit.md."""

import re
import secrets
from contextlib import asynccontextmanager
from datetime import timedelta
from pathlib import Path

import asyncpg
import pytest

from tests.support.installation import REQUESTER
from tests.support.scene import BACKUP, BUDGETS, NASTY, start_drain
from tests.support.worlds import empty_store
from vacate.store.auditor import missing_role
from vacate.store.database import Database
from vacate.store.schema import migrate_schema

DOC = (Path(__file__).parents[2] / "docs" / "audit.md").read_text()
QUERIES = dict(re.findall(r"^### (.*?)\n.*?```sql\n(.*?)```", DOC, re.MULTILINE | re.DOTALL))
PROMISED = {
    "requests": "id cluster requester name origin source target override intent state reason created_at "
    "finished_at",
    "evictions": "id cluster namespace pod pod_uid node workload state reason blocker blocker_detail "
    "created_at called_at finished_at removed_by",
    "request_evictions": "request_id eviction_id",
    "nodes": "request_id cluster node state cordoned_at released_at",
    "responder_turns": "eviction_id responder priority state started_at finished_at message",
    "events": "position time type request_id eviction_id data cause_source cause_id",
    "rejections": "time topic kafka_partition kafka_offset error payload",
}


@asynccontextmanager
async def connected(url, role=None, **options):
    connection = await asyncpg.connect(url, **options)
    try:
        if role:
            await connection.execute(f'SET ROLE "{role}"')
        yield connection
    finally:
        await connection.close()


def auditor_of(url):
    return url.rpartition("/")[2] + "_auditor"


async def test_the_views_have_the_promised_columns_with_comments_and_the_log_is_append_only(sandbox):
    async with empty_store(sandbox) as url, connected(url) as owner:
        columns = await owner.fetch(
            """SELECT table_name, column_name,
                   col_description(('audit.' || table_name)::regclass, ordinal_position) AS comment
               FROM information_schema.columns WHERE table_schema = 'audit'"""
        )
        promised = {(view, name) for view, names in PROMISED.items() for name in names.split()}
        assert promised <= {(view, name) for view, name, _ in columns}
        assert [column for column in columns if not column["comment"]] == []
        await owner.execute("INSERT INTO vacate.events VALUES (1, now(), 't', NULL, NULL, '{}', '', '')")
        for statement in (
            "UPDATE vacate.events SET type = 'u'",
            "DELETE FROM vacate.events",
            "TRUNCATE vacate.events",
            "DELETE FROM audit.events",
            "UPDATE vacate.rejected_payloads SET payload = NULL",
        ):
            with pytest.raises(asyncpg.RestrictViolationError, match="append-only"):
                await owner.execute(statement)
        assert await owner.fetchval("SELECT type FROM audit.events") == "t"


async def test_an_auditor_reads_the_views_of_one_database_and_nothing_else(sandbox):
    async with empty_store(sandbox) as url, empty_store(sandbox) as other:
        async with connected(url, auditor_of(url)) as auditor:
            for view in PROMISED:
                assert await auditor.fetch(f"SELECT * FROM audit.{view}") == []
            for statement in (
                "SELECT * FROM vacate.events",
                "SELECT * FROM vacate.controls",
                "UPDATE audit.requests SET state = 'Failed'",
                "DELETE FROM audit.evictions",
                "INSERT INTO audit.events (position) VALUES (1)",
                "CREATE TABLE audit.mine ()",
            ):
                with pytest.raises(asyncpg.InsufficientPrivilegeError):
                    await auditor.execute(statement)
        async with connected(other, auditor_of(url)) as stranger:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await stranger.execute("SELECT * FROM audit.events")


async def test_an_owner_that_cannot_create_roles_migrates_and_grants_once_an_admin_has_made_the_role(sandbox):
    name, password = f"T-{secrets.token_hex(4)}", secrets.token_hex(8)
    url = f"postgresql://{name}:{password}@{sandbox.postgres_url.rpartition('@')[2].partition('/')[0]}/{name}"
    async with connected(sandbox.postgres_url) as admin:
        await admin.execute(f"""CREATE ROLE "{name}" LOGIN PASSWORD '{password}'""")
        await admin.execute(f'CREATE DATABASE "{name}" OWNER "{name}"')
        async with Database(url) as database, database.connect() as session:
            await migrate_schema(database)
            await admin.execute(f"CREATE ROLE {await missing_role(session)}")
            await migrate_schema(database)
            assert await missing_role(session) is None
        async with connected(sandbox.postgres_url, auditor_of(url), database=name) as auditor:
            assert await auditor.fetch("SELECT * FROM audit.events") == []
        await admin.execute(f'DROP DATABASE "{name}" WITH (FORCE)')
        await admin.execute(f'DROP ROLE "{name}", "{auditor_of(url)}"')


async def test_the_documented_queries_answer_an_auditor(install, cluster, ns):
    vacate = await install(budgets=BUDGETS)
    began = await vacate.value("SELECT now()")
    first, second = await start_drain(vacate, cluster, ns)
    guarded, db = [await cluster.get("pods", name, ns) for name in ("guarded", "db")]
    for name, ticket in (("stays", "see CHG-1."), ("leaves", "CHG-2")):
        await vacate.evict(guarded, name, requester=f"acme.io/{name}", reason=ticket)
        await vacate.request(name, pods=1)
    await vacate.intent("leaves", "Withdrawn", requester="acme.io/leaves")
    await vacate.request("leaves", state="Canceled")
    midway = await vacate.value("SELECT now()")
    await vacate.progress((await vacate.eviction(db))["id"], BACKUP, "Completed")
    await cluster.delete("poddisruptionbudgets", "guarded", ns)
    await vacate.node(first, state="SafeToPowerOff")
    await vacate.intent("patch", "Released", nodes=[first])
    await vacate.request("patch", state="Evicted")
    await vacate.evict(await cluster.pod(ns, "other"), reason="CHG-12", override=["OptOut"])
    await vacate.request("other", state="Evicted")
    # A later attempt must not rewrite the reason for the first.
    await vacate.intent("stays", "Withdrawn", requester="acme.io/stays")
    await vacate.evict(guarded, "stays", requester="acme.io/stays", reason="CHG-3")
    await vacate.request("stays", attempt=2, state="Failed")

    asked = set()

    async def ask(title, *columns, **variables):
        asked.add(title)
        variables = {"since": began} | variables
        async with connected(vacate.url, auditor_of(vacate.url)) as auditor:
            found = await auditor.fetch(re.sub(r":'(\w+)'", lambda m: f"'{variables[m[1]]}'", QUERIES[title]))
        return [tuple(row[column] for column in columns) for row in found]

    who = await ask(
        "Who had this pod evicted, and why", "requester", "reason", "removed_by", namespace=ns, pod="guarded"
    )
    assert who == [(REQUESTER, NASTY, "vacate"), ("acme.io/stays", "see CHG-1.", "vacate")]

    for ticket, pods in (("CHG-1", [("guarded",)]), ("CHG-12", [("other",)]), ("CHG-2", []), ("CHG-3", [])):
        assert await ask("What one ticket disrupted", "pod", ticket=ticket) == pods

    held = await ask("Which budgets held drains longest", "budget", "waits", "longest")
    assert [row[0] for row in held] == ["budget fleet", f"PodDisruptionBudget {ns}/guarded"]
    assert held[0][1] == 1
    eviction = await vacate.eviction(guarded)
    assert timedelta(0) < held[1][2] < eviction["called_at"] - eviction["created_at"]

    turn = await vacate.until("SELECT * FROM audit.responder_turns WHERE responder = $1", BACKUP)
    assert await ask("The slowest responders", "responder", "turns", "interrupted", "longest") == [
        (BACKUP, 1, 0, turn["finished_at"] - turn["started_at"])
    ]

    # Naming a pod lifts Unmanaged, so `guarded` needed no override, and nor did `other`.
    assert await ask("The overrides that were used", "pod", "override", "given_by") == [
        ("free", "Unmanaged", [REQUESTER]),
        ("db", "Unmanaged", [REQUESTER]),
    ]

    open_at = "What was open at a given time"
    assert await ask(open_at, "what", "name", at=midway) == [
        ("eviction", f"{ns}/db"),
        ("eviction", f"{ns}/guarded"),
        ("node", first),
        ("request", "patch"),
        ("request", "stays"),
    ]
    assert await ask(open_at, "name", at=began) == []
    assert await ask(open_at, "what", "name", at="infinity") == [("node", second)]
    assert asked == QUERIES.keys()
