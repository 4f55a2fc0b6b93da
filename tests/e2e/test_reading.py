"""`get`, `why` and `history`, on what the real services wrote."""

import asyncio
import json

from typer.testing import CliRunner

from tests.support.installation import REQUESTER
from tests.support.scene import BACKUP, BUDGETS, DISARMED, NASTY, pause_fleet, start_drain
from vacate.cli.main import app


async def text(vacate, *arguments):
    """In this process, to save its start. Colour is on, so that nothing strips an escape for us."""
    arguments = [*arguments, "--config", str(vacate.config)]
    result = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False, color=True)
    assert result.exit_code == 0, result.output
    for ours in ("0", "1", "2", "31", "33", "36"):
        result.output_bytes = result.output_bytes.replace(f"\x1b[{ours}m".encode(), b"")
    assert result.output.replace("\n", "").isprintable()
    return result.output


async def data(vacate, *arguments):
    return json.loads(await text(vacate, *arguments, "-o", "json"))


async def test_a_drain_under_way_is_listed_explained_and_told(install, cluster, ns):
    vacate = await install(budgets=BUDGETS)
    first, second = await start_drain(vacate, cluster, ns)
    await vacate.produce(NASTY.encode())
    await vacate.until("SELECT count(*) FROM audit.rejections", count=1)

    overview = await text(vacate, "get")
    for expected in ("Projector running", "2 evictions open", "Reachable", "0/2 nodes, 1/3 pods", DISARMED):
        assert expected in overview
    (cordon,) = (await data(vacate, "get", "cordons"))["items"]
    assert (cordon["node"], cordon["requester"], cordon["reason"]) == (first, REQUESTER, NASTY)
    budgets = (await data(vacate, "get", "budgets"))["items"]
    assert [(b["kind"], b["used"], b["full"]) for b in budgets] == [
        ("nodes", 1, True),
        ("evictions", 1, False),
    ]
    assert (await data(vacate, "get", "rejections"))["items"][0]["payload"] == NASTY
    assert "not valid JSON" in await text(vacate, "get", "rejections")
    assert "! DisruptionBudget" in await text(vacate, "get", "requests")
    assert "NodeLimit" in await text(vacate, "get", "node", "--node", second)
    page = await text(vacate, "get", "evictions", "-n", ns, "--limit", "2")
    assert f"{ns}/free" not in page
    assert f"{ns}/free" in await text(vacate, "get", "evictions", "--after", page.split()[-1])

    guarded = await text(vacate, "why", f"{ns}/guarded")
    for expected in (f"PodDisruptionBudget {ns}/guarded", "Since", "Waiting will not help", "Add a replica"):
        assert expected in guarded
    db = await text(vacate, "why", f"{ns}/db")
    for expected in (f"Responder: {BACKUP}: {DISARMED}", "expects to finish in", "its deadline is in 19m"):
        assert expected in db
    assert f"Nothing holds up pod {ns}/free" in await text(vacate, "why", f"{ns}/free")
    for subject, kinds in (
        ([first], ["DisruptionBudget", "Responder"]),
        ([second], ["NodeLimit"]),
        (["patch"], ["DisruptionBudget", "Responder", "NodeLimit"]),
        ([], ["DisruptionBudget", "Responder", "NodeLimit"]),
    ):
        assert [wait["kind"] for wait in (await data(vacate, "why", *subject))["waits"]] == kinds

    story = [moment["text"] for moment in (await data(vacate, "history", f"{ns}/free"))["items"]]
    assert story[0].endswith(f"override Unmanaged: {NASTY}")
    assert story[-2:] == [
        "the API server accepted the call, override Unmanaged",
        "finished as Evicted (PodDeleted, by vacate)",
    ]
    assert (await text(vacate, "history", "patch")).count(DISARMED) == 2
    assert "cordoned" in await text(vacate, "history", first)


async def test_with_postgres_alone_why_names_the_stopped_services_and_a_pause_that_is_not_logged(
    install, cluster, ns
):
    vacate = await install(start=False)
    await vacate.start("projector")
    await vacate.evict(await cluster.pod(ns, "p"))
    await vacate.request("p", state="Waiting")
    assert [wait["kind"] for wait in (await data(vacate, "why", f"{ns}/p"))["waits"]] == [
        "NoReconciler",
        "Resolving",
    ]

    await vacate.stop()
    await pause_fleet(vacate, NASTY)
    vacate.configure(kafka={"bootstrapServers": "127.0.0.1:1"})
    code, out, _ = await vacate.cli("why", f"{ns}/p")
    assert code == 0
    for expected in ("vacate run projector", "vacate run reconciler", f"paused by ana: {DISARMED}"):
        assert expected in out
    assert DISARMED in await text(vacate, "get", "pauses")
    code, out, error = await vacate.cli("history", f"{ns}/other")
    assert (code, out, error.count("\n")) == (1, "", 1)
    assert "no projector is running" in error
