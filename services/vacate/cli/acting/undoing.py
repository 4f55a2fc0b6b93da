"""Withdraws requests and releases nodes."""

import asyncio
from difflib import get_close_matches

from vacate.cli.acting.asking import about, failure
from vacate.cli.acting.desk import CAUSES_SHOWN, Desk, Errand
from vacate.domain.model import Request, RequestKey
from vacate.errors import UnavailableError, VacateError
from vacate.store import drains
from vacate.text import counted

# A withdrawal must not wait long for a database that it can do without.
_CHECK_SECONDS = 6.0


async def _hint(desk: Desk, name: str) -> str:
    async with desk.database.connect() as session:
        standing = await drains.standing_names(session, name)
    names = [other for _, _, other in standing]
    # Someone may give the pod or the node for the request.
    meant = get_close_matches(name, names, 1, 0.7) or [other for other in names if name in other]
    if meant:
        return f"did you mean: {desk.withdrawal([standing[names.index(meant[0])]])}"
    return "`vacate get` lists the requests"


async def _existing(desk: Desk, keys: list[RequestKey]) -> tuple[list[RequestKey], dict[RequestKey, Request]]:
    async def look() -> dict[RequestKey, Request]:
        # Attempt 0 is only the memory of an earlier withdrawal.
        return {key: request for key, request in (await desk.named(keys))[0].items() if request.attempt}

    known = await look()
    if len(known) == len(keys):
        return keys, known
    if not await desk.has_read_everything():
        # The intent that it takes back may still be waiting in Kafka.
        desk.screen.say("No such request is on record yet, so check the name's spelling.", warning=True)
        return keys, known
    known = await look()
    return [key for key in keys if key in known], known


async def withdraw(desk: Desk, keys: list[RequestKey], delete: bool, wait: bool) -> None:
    intents = {key: about(key, "Deleted" if delete else "Withdrawn") for key in keys}
    existing, known, has_store = keys, dict[RequestKey, Request](), True
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            existing, known = await _existing(desk, keys)
    except (UnavailableError, TimeoutError) as error:
        has_store, cause = False, str(error) or "Postgres does not answer"
        desk.screen.say(f"The name cannot be checked, and is withdrawn as given: {cause}", warning=True)
    action = "deleted" if delete else "withdrew"
    await desk.submit([Errand(intents[key], action, [intents[key]]) for key in existing], wait)

    def has_ended(_: object) -> bool:
        nodes = [node for nodes in desk.outlook.nodes.values() for node in nodes]
        return all(request.finished_at for request in desk.requests) and not any(node.out for node in nodes)

    if wait or has_store:
        await desk.watch(has_ended if wait else lambda _: True, show=wait)
    were_open = {request.id for request in known.values() if not request.finished_at}
    for request in () if wait else desk.requests:
        if not request.finished_at:
            desk.screen.say(
                f"{request.name}: a call that has already been sent cannot be undone; --wait tells."
            )
        elif request.evicted:
            desk.screen.say(f"{request.name}: {counted(request.evicted, 'pod')} had already gone.")
    found = {name for _, _, name in existing}
    missing = {key[2]: key for key in keys if key[2] not in found}
    failures = [
        f"{requester} has no request named {name!r}, so nothing was withdrawn"
        + (f"; {await _hint(desk, name)}" if number < CAUSES_SHOWN else "")
        for number, (_, requester, name) in enumerate(missing.values())
    ]
    failures += [failure(r) for r in desk.requests if wait and r.id in were_open and r.state == "Evicted"]
    desk.conclude(failures)


async def release(
    desk: Desk, cluster: str, nodes: list[str], requester: str | None, name: str | None, wait: bool
) -> None:
    nodes = about((cluster, "vacate.dev/check", "check"), "Released", nodes=nodes).nodes or []
    async with desk.database.connect() as session:
        holders = await drains.holders(session, cluster, nodes)
    by_drain: dict[RequestKey, list[str]] = {}
    for node, holding in holders.items():
        chosen = [key for key in holding if requester in (None, key[1]) and name in (None, key[2])]
        if not holding:
            raise VacateError(f"no drain holds the node {node} in {cluster}, so nothing was released")
        if len(chosen) != 1:
            choices = " or ".join(f"--requester {whose} --name {drain}" for _, whose, drain in holding)
            raise VacateError(f"say which of the drains that hold {node} is done with it: {choices}")
        by_drain.setdefault(chosen[0], []).append(node)
        for _, whose, drain in (other for other in holding if other != chosen[0]):
            desk.screen.say(f"{node} stays cordoned for {drain} of {whose}.", warning=True)
    intents = [about(key, "Released", nodes=names) for key, names in by_drain.items()]
    await desk.submit([Errand(intent, "released", [intent]) for intent in intents], wait)

    def are_back(_: object) -> bool:
        rows = [row for rows in desk.outlook.nodes.values() for row in rows]
        return not any(row.out for row in rows if row.node in holders and not row.held)

    await desk.watch(are_back if wait else lambda _: True, show=wait)
    desk.conclude()
