"""Asks for evictions, in view of what the same name has asked for before."""

import asyncio
import re
from hashlib import blake2b
from typing import Any

from msgspec import json, structs

from vacate.cli.acting.desk import Desk, Errand, key_of
from vacate.client.requester import check_intent
from vacate.domain.model import Request
from vacate.domain.values import IntentKind, Target
from vacate.errors import VacateError
from vacate.messages.intents import IntentData
from vacate.store.drains import Health
from vacate.store.queries import wording

# Without --wait, how long a reconciler is given to say that the target does not exist.
_LOOK_SECONDS = 2.0


def target_of(intent: IntentData) -> Target:
    assert intent.target is not None
    return intent.target.value()


def default_name(target: Target) -> str:
    """The same for the same target, however it was spelt."""
    if target.pod:
        return f"{target.pod.namespace}/{target.pod.name}"
    if nodes := target.nodes:
        if len(nodes.names) == 1 and not nodes.pod_selector:
            return f"drain-{nodes.names[0]}"
        # With a name of its own, a rerun with another --max-nodes would be a second drain of the same nodes.
        target = Target(nodes=structs.replace(nodes, max_nodes=None))
        words = f"drain {nodes.selector or next(iter(nodes.names), 'all')}"
    else:
        pods = target.pods
        assert pods is not None
        words = (
            f"pods {pods.namespace or ''} {pods.owner or pods.selector or pods.runtime_class_name or 'all'}"
        )
    stem = "-".join(re.findall("[a-z0-9]+", words.lower()))[:50].rstrip("-")
    return f"{stem}-{blake2b(json.encode(target), digest_size=4).hexdigest()}"


def eviction(
    cluster: str, requester: str, name: str | None, target: Any, terms: dict[str, Any]
) -> IntentData:
    data = {"cluster": cluster, "requester": requester, "intent": "Eviction", "target": target} | terms
    if name is None:
        name = default_name(target_of(check_intent(data | {"name": "default"})))
    return check_intent(data | {"name": name})


def about(key: tuple[str, str, str], kind: IntentKind, **more: Any) -> IntentData:
    return check_intent(
        dict(zip(("cluster", "requester", "name"), key, strict=True)) | {"intent": kind} | more
    )


def afresh(intent: IntentData, known: Request | None) -> Errand:
    """A request stays bound to its first target and pod, so a name that has been used is freed first."""
    return Errand(intent, "requested", [about(known.key, "Deleted"), intent] if known else [intent])


def amending(intent: IntentData, known: Request) -> Errand:
    return Errand(intent, "picked up" if intent.terms() == known.terms else "amended", [intent], known.id)


def check_same_target(desk: Desk, intent: IntentData, known: Request) -> None:
    if known.target not in (None, target_of(intent)):
        raise VacateError(
            f"{known.name} in {known.cluster} is for {wording.target(known.target)}, and a target "
            f"cannot change; use another name, or first run: {desk.withdrawal([known.key])} --delete"
        )


def _errand(desk: Desk, intent: IntentData, known: Request | None, name_is_default: bool) -> Errand:
    if intent.intent != "Eviction":
        return Errand(intent, "withdrew", [intent])
    # The request of an object in the cluster is not ours to delete; vacate's refusal will say so.
    if known is None or known.origin != desk.settings.kafka.sends_to:
        return afresh(intent, None)
    if name_is_default and not known.wanted:
        return afresh(intent, known)
    asked, standing = target_of(intent).pod, known.target and known.target.pod
    if asked and standing and intent.target and intent.target.pod:
        same_name = (asked.namespace, asked.name) == (standing.namespace, standing.name)
        if same_name and asked.uid in (None, known.bound_uid):
            # It is the same pod, with or without its UID.
            pod = intent.target.pod.model_copy(update={"uid": standing.uid})
            intent = intent.model_copy(update={"target": intent.target.model_copy(update={"pod": pod})})
    check_same_target(desk, intent, known)
    if known.wanted:
        return amending(intent, known)
    if known.intent == "Eviction":
        # Someone who chose the name can repeat the command without the replacement being evicted too.
        return Errand(intent, "already finished", request_id=known.id)
    return afresh(intent, None)


async def look_briefly(desk: Desk) -> list[str]:
    """Without waiting for the outcome, learn whether the targets exist. Returns the failures."""
    loop = asyncio.get_running_loop()
    until = loop.time() + _LOOK_SECONDS

    def is_over(health: Health) -> bool:
        looked_at = all(r.resolved or r.finished_at or r.blocker for r in desk.requests)
        return looked_at or not health.projector_runs or bool(health.outages) or loop.time() > until

    await desk.watch(is_over)
    return [
        failure(request)
        for request in desk.requests
        if request.state == "Failed" and request.intent == "Eviction"
    ]


def failure(request: Request) -> str:
    return f"{request.name} in {request.cluster} ended as {request.state}: {request.message}"


async def ask(desk: Desk, intents: list[IntentData], name_is_default: bool, wait: bool) -> None:
    known, _ = await desk.named([key_of(intent) for intent in intents])
    errands = [_errand(desk, intent, known.get(key_of(intent)), name_is_default) for intent in intents]
    await desk.submit(errands, wait)
    if not wait:
        return desk.conclude(await look_briefly(desk))
    await desk.watch(lambda _: all(request.finished_at for request in desk.requests))
    asked = {errand.request_id for errand in errands if errand.intent.intent == "Eviction"}
    return desk.conclude([failure(r) for r in desk.requests if r.id in asked and r.state != "Evicted"])
