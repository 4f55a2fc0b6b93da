"""What the demo shows. Each scene checks that it ended as it says."""

import asyncio

from vacate.cli.display import say
from vacate.cli.tour.props import NAMESPACE, Props
from vacate.cli.tour.stage import BACKUP, Stage
from vacate.client import Ticket
from vacate.domain import events as ev
from vacate.errors import VacateError
from vacate.text import aligned

MAINTENANCE, AUTOSCALER = "acme.io/maintenance", "acme.io/autoscaler"
AUDIT_QUERY = """\
SELECT e.cluster, e.pod, e.state, e.removed_by,
       string_agg(r.requester || ' (' || r.reason || ')', ', ' ORDER BY r.created_at) AS asked_by
FROM audit.evictions e
JOIN audit.request_evictions l ON l.eviction_id = e.id
JOIN audit.requests r ON r.id = l.request_id
GROUP BY 1, 2, 3, 4, e.created_at ORDER BY e.created_at"""


async def story(stage: Stage) -> None:
    await asyncio.gather(_furnish_first(stage.props["cluster-1"]), _furnish_second(stage.props["cluster-2"]))
    await stage.narrator.until(
        lambda event: isinstance(event, ev.ClusterChanged) and event.state == "Reachable", 2
    )
    for scene in (_sharing, _waiting, _withdrawing, _draining, _evidence):
        await scene(stage)


async def _furnish_first(props: Props) -> None:
    await props.namespace()
    await props.node("eu-1", kernel="old")
    await props.deployment("web", 2)
    await props.budget("web", maxUnavailable=1)
    await props.deployment("db", 1, responders=f"{BACKUP}=20000")
    await props.until_ready(3)
    await props.node("eu-2", kernel="new")
    for app in ("cart", "search", "ledger"):
        await props.pod(f"{app}-0", app, "eu-2")
    for app in ("search", "ledger"):
        await props.budget(app, minAvailable=1)
    await props.until_ready(6)


async def _furnish_second(props: Props) -> None:
    await props.namespace()
    await props.node("us-1", kernel="old")
    await props.deployment("checkout", 1, responders="vacate.dev/surge=10000")
    await props.budget("checkout", minAvailable=1)
    await props.until_ready(1)
    await props.node("us-2", kernel="new")


async def _expect(state: str, *tickets: Ticket) -> None:
    for ticket in tickets:
        if (outcome := await ticket.outcome()).state != state:
            raise VacateError(
                f"the request {ticket.name} ended as {outcome.state}, not {state}: {outcome.message}"
            )


def _is_refusal(event: ev.Event) -> bool:
    return isinstance(event, ev.EvictionRefused)


async def _sharing(stage: Stage) -> None:
    await stage.narrator.scene("1. Two requesters ask for the same pod, and share one eviction")
    cart = {"intent": "Eviction", "target": {"pod": {"namespace": NAMESPACE, "name": "cart-0"}}}
    asked = await stage.client.send_all(
        [
            cart | {"requester": MAINTENANCE, "name": "patch-cart", "reason": "CHG-1042"},
            cart | {"requester": AUTOSCALER, "name": "pack-cart", "reason": "scale down"},
        ]
    )
    await _expect("Evicted", *asked)


async def _waiting(stage: Stage) -> None:
    await stage.narrator.scene("2. A pod waits on its PodDisruptionBudget, and goes the moment that opens")
    asked = await stage.client.evict_pod(
        NAMESPACE, "search-0", requester=MAINTENANCE, name="patch-search", reason="CHG-1042"
    )
    await stage.narrator.until(_is_refusal)
    await asyncio.sleep(1)
    await stage.narrator.aside("Its team starts a second replica.")
    await stage.props["cluster-1"].pod("search-1", "search", "eu-2")
    await _expect("Evicted", asked)


async def _withdrawing(stage: Stage) -> None:
    props = stage.props["cluster-1"]
    await stage.narrator.scene("3. A request is withdrawn in time, and its pod stays")
    asked = await stage.client.evict_pod(
        NAMESPACE, "ledger-0", requester=AUTOSCALER, name="pack-ledger", reason="scale down"
    )
    await stage.narrator.until(_is_refusal)
    await stage.client.withdraw(asked.name, requester=AUTOSCALER)
    await _expect("Canceled", asked)
    await props.pod("ledger-1", "ledger", "eu-2")
    await props.until_ready(6)
    await asyncio.sleep(1)
    if not await props.has_pod("ledger-0"):
        raise VacateError("ledger-0 was evicted after its withdrawal")
    await stage.narrator.aside("Its budget has opened since, and ledger-0 is still running.")


async def _draining(stage: Stage) -> None:
    await stage.narrator.scene(
        "4. Two clusters are drained of an old kernel; a backup and a surge take their turns first"
    )

    async def drain(cluster: str) -> None:
        asked = await stage.client.drain(
            selector="kernel=old", cluster=cluster, requester=MAINTENANCE, name="kernel", reason="CHG-1043"
        )
        safe = [change.node async for change in asked.nodes() if change.state == "SafeToPowerOff"]
        await _expect("Evicted", asked)
        await (
            await stage.client.release(asked.name, *safe, cluster=cluster, requester=MAINTENANCE)
        ).accepted()

    await asyncio.gather(*map(drain, stage.props))


async def _evidence(stage: Stage) -> None:
    await stage.narrator.scene("5. The clusters and SQL both remember")
    for context in stage.sandbox.contexts:
        command = ["--context", context, "-n", NAMESPACE, "get", "evictions.vacate.dev"]
        say(f"$ kubectl {' '.join(command)}", bold=True)
        # Objects follow the store a moment later.
        while "AwaitingEviction" in (table := await _kubectl(stage, command)):
            await asyncio.sleep(0.2)
        for line in (*table.splitlines(), ""):
            say(line)
    for line in AUDIT_QUERY.splitlines():
        say(line, bold=True)
    async with stage.database.connect() as session:
        found = await session.rows(AUDIT_QUERY)
    rows = [found[0]._fields, *([value or "" for value in row] for row in found)]
    for line in aligned(rows, " | "):
        say(line)


async def _kubectl(stage: Stage, arguments: list[str]) -> str:
    sandbox = stage.sandbox
    options = [f"--kubeconfig={sandbox.kubeconfig}", f"--cache-dir={sandbox.directory / 'kubectl'}"]
    process = await asyncio.create_subprocess_exec(
        sandbox.kubectl, *options, *arguments, stdout=asyncio.subprocess.PIPE
    )
    return (await process.communicate())[0].decode()
