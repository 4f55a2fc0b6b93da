"""Starts a drain or picks it up, follows it, and judges whether its nodes are safe."""

import asyncio
from contextlib import AsyncExitStack

from vacate.cli.acting import asking, wording
from vacate.cli.acting.desk import Desk, Errand, key_of
from vacate.cli.acting.executing import Executor
from vacate.cli.acting.screen import Line
from vacate.domain.model import Request, RequestKey
from vacate.errors import VacateError
from vacate.messages.intents import IntentData
from vacate.store import drains
from vacate.store.drains import Health, Outlook
from vacate.text import listed, stamp


async def _earlier(
    desk: Desk, intents: list[IntentData], wait: bool
) -> tuple[dict[RequestKey, Request], Outlook]:
    keys = [key_of(intent) for intent in intents]
    known, outlook = await desk.named(keys)
    if any(request.stands(outlook.nodes[request.id]) for request in known.values()):
        # If its release is still waiting in Kafka, picking it up would call a node safe that is back in use.
        while not await desk.has_read_everything():
            why = "the projector is behind or not running, so it is not known whether the drain still stands"
            if not wait:
                raise VacateError(f"{why}; nothing was sent")
            desk.screen.show([Line("vacate", why, style="red")])
            await asyncio.sleep(0.5)
        return await desk.named(keys)
    return known, outlook


def _errands(
    desk: Desk, intents: list[IntentData], known: dict[RequestKey, Request], outlook: Outlook
) -> list[Errand]:
    standing = [request for request in known.values() if request.stands(outlook.nodes[request.id])]
    began = min((request.created_at for request in standing), default=None)

    def errand(intent: IntentData) -> Errand:
        request = known.get(key_of(intent))
        if request is None or request.intent != "Eviction":
            return asking.afresh(intent, request)
        nodes = outlook.nodes[request.id]
        # A cluster that got through its part of this very run must not be drained a second time.
        of_this_run = began and request.finished_at and request.finished_at >= began
        same_target = request.target == asking.target_of(intent)
        if not (request.stands(nodes) or (of_this_run and same_target and request.state == "Evicted")):
            is_drain = request.target and request.target.nodes
            return asking.afresh(intent, request if is_drain else None)
        asking.check_same_target(desk, intent, request)
        if not request.wanted and nodes and all(node.state == "Draining" for node in nodes):
            # It has finished with a pod left, and only a new attempt can take that. One would also lift the
            # cordon of a safe node for a moment, and drain a released one again.
            return Errand(intent, "retried", [asking.about(request.key, "Withdrawn"), intent])
        where = f"{request.name} in {request.cluster}"
        if nodes and (target := asking.target_of(intent).nodes) and not target.names:
            desk.screen.say(f"{where} has chosen its nodes, and leaves out any that have joined since.")
        if request.wanted:
            return asking.amending(intent, request)
        if intent.terms().expires_at != request.terms.expires_at:
            desk.screen.say(f"{where} has finished, so its --expires cannot change.", warning=True)
        return Errand(intent, "picked up", request_id=request.id)

    return [errand(intent) for intent in intents]


def _no_node_matches(desk: Desk) -> list[str]:
    if desk.requests and all(r.state == "Evicted" and not desk.outlook.nodes[r.id] for r in desk.requests):
        return ["no node matches, so nothing was drained"]
    return []


async def _unsafe(desk: Desk, request: Request) -> list[str]:
    nodes = desk.outlook.nodes[request.id]
    if request.intent != "Eviction" and nodes:
        return [f"{request.name} in {request.cluster} was withdrawn or has expired"]
    if not nodes:
        return [] if request.state == "Evicted" else [asking.failure(request)]
    safe = {node.node for node in nodes if node.state == "SafeToPowerOff"}
    if left := {node.node for node in nodes if node.state in ("Released", "Gone")}:
        async with desk.database.connect() as session:
            safe |= left & await drains.left_when_safe(session, request)
    causes = [
        f"{node.node} in {node.cluster} is not safe to power off: "
        + (
            wording.explained(node.blocker, True)
            if node.blocker
            else f"it was {node.state} before it was safe"
        )
        for node in nodes
        if node.node not in safe
    ]
    stuck = [node.node for node in nodes if node.state == "Draining"]
    if 0 < len(stuck) < len(nodes):
        alone = desk.command("drain", stuck[:10], [request.cluster], request.requester)
        desk.screen.say(f"A rerun does not try again. To do that beside this drain: {alone}", warning=True)
    return causes


def _no_longer_held(desk: Desk, earlier: Outlook) -> list[str]:
    """A script powers off every node on exit 0, unless the drain rolls and so hands them back as it goes."""
    drained = [(request, desk.outlook.nodes[request.id]) for request in desk.requests]
    for request, nodes in drained:
        target = request.target and request.target.nodes
        if target and target.max_nodes and target.max_nodes < len(nodes):
            return []
    # A node that went before this command began may have registered again since.
    gone = {
        (n.request_id, n.attempt, n.node) for ns in earlier.nodes.values() for n in ns if n.state == "Gone"
    }
    lost = [
        f"{node.node} in {node.cluster}"
        for _, nodes in drained
        for node in nodes
        if node.state == "Released" or (node.request_id, node.attempt, node.node) in gone
    ]
    if not lost:
        return []
    return [
        f"not safe to power off, since released or gone and maybe back in service: {listed(lost)}. "
        "Drain those by themselves, or start again after: "
        + desk.withdrawal([request.key for request in desk.requests])
    ]


def _sum_up(desk: Desk) -> None:
    for request in desk.requests:
        nodes = desk.outlook.nodes[request.id]
        if held := [node.node for node in nodes if node.held]:
            release = desk.command("release", held if len(held) <= 10 else ["NODE"], [request.cluster])
            target = request.target and request.target.nodes
            verdict = "Clear of the selected pods" if target and target.pod_selector else "Safe to power off"
            expiry = request.terms.expires_at
            until = f", until the drain expires at {stamp(expiry)}" if expiry else ""
            desk.screen.say(f"{verdict}: {listed(held)}{until}. Afterwards: {release}")
        if released := [desk.subject(node.cluster, node.node) for node in nodes if not node.held]:
            desk.screen.say(f"Drained, and since released or gone: {listed(released)}.")


async def drain(desk: Desk, intents: list[IntentData], wait: bool, command: str | None) -> None:
    executor = Executor(desk, command) if command else None
    async with AsyncExitStack() as stack:
        if executor:
            session = await stack.enter_async_context(desk.database.connect())
            if not await drains.lock_commands(session, [key_of(intent) for intent in intents]):
                raise VacateError("another `vacate drain --exec` is running for this drain")
            # If Kafka is away, that is better learnt before a command has run than at its release.
            await desk.client()
            stack.push_async_callback(executor.finish)
        asked_at = (await desk.health()).now
        known, earlier = await _earlier(desk, intents, wait)
        await desk.submit(_errands(desk, intents, known, earlier), wait)
        if not wait:
            failures = await asking.look_briefly(desk) + _no_node_matches(desk)
            return desk.conclude(failures or _no_longer_held(desk, earlier))
        if not executor and (target := asking.target_of(intents[0]).nodes) and target.max_nodes:
            desk.screen.say("Each safe node keeps its place under --max-nodes until `vacate release NODE`.")

        def is_over(health: Health) -> bool:
            nodes = [node for nodes in desk.outlook.nodes.values() for node in nodes]
            if executor:
                executor.start_for_safe_nodes(health, asked_at)
                if executor.failures or executor.is_busy:
                    return not executor.is_busy
            unseen = any(node.held and not health.vouches_for(node, asked_at) for node in nodes)
            pending = {"Empty", "SafeToPowerOff"} if executor else {"Empty"}
            busy = any(node.busy or node.state in pending for node in nodes)
            return all(request.finished_at for request in desk.requests) and not busy and not unseen

        await desk.watch(is_over)
    if executor and executor.failures:
        raise VacateError(f"{'; '.join(executor.failures[:5])}; {desk.what_stands()}")
    desk.conclude([why for r in desk.requests for why in await _unsafe(desk, r)] + _no_node_matches(desk))
    if not executor:
        desk.conclude(_no_longer_held(desk, earlier))
    return _sum_up(desk)
