"""What an intent does to its request."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from vacate.domain import drains, grants, lifecycle
from vacate.domain import events as ev
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Intent, ObjectSeen
from vacate.domain.model import OBJECT_ORIGIN, Request, RequestKey
from vacate.domain.policy import Policy
from vacate.domain.values import NodeState, Target

STALE_AFTER = timedelta(hours=1)
# Keeps the answer to an intent inside the size of a Kafka message.
MAX_EMPTIED = 1000


def decide_intent(fleet: Fleet, intent: Intent, now: datetime) -> Iterator[ev.Event]:
    known = fleet.named.get((intent.cluster, intent.requester, intent.name))
    request = known if known and known.intent != "Deleted" else None
    if error := _refusal(fleet, intent, known, now):
        yield ev.Rejected(error, cluster=intent.cluster, requester=intent.requester, name=intent.name)
    elif intent.intent == "Eviction":
        attempt = request.attempt + (request.intent != "Eviction") if request else 1
        # A requester that has restarted would otherwise never hear of the nodes that wait for its release.
        nodes = fleet.nodes_of(request) if request and request.wanted else ()
        emptied = sorted((n.node, n.state) for n in nodes if n.state in ("Empty", "SafeToPowerOff"))
        request_id = request.id if request else fleet.new_id()
        yield _accepted(intent, request_id, attempt, now, tuple(emptied[:MAX_EMPTIED]))
    elif intent.intent == "Released":
        assert request is not None
        yield _accepted(intent, request.id, request.attempt, now)
        yield from drains.release(fleet, request, intent.nodes)
        yield from lifecycle.settle(fleet, request)
    else:
        # A deleted request hears more only from those who could have withdrawn it.
        is_theirs = known and (intent.may_withdraw_any or known.origin == intent.origin) and not intent.object
        if known and known.intent == "Deleted" and is_theirs:
            request, intent = known, _as_deletion(intent)
        request_id = request.id if request else fleet.new_id()
        yield _accepted(intent, request_id, request.attempt if request else 0, now)
        yield from withdraw(fleet, fleet.requests[request_id])


def withdraw(fleet: Fleet, request: Request) -> Iterator[ev.Event]:
    for eviction in fleet.evictions_of(request):
        yield from lifecycle.withdraw_claim(fleet, eviction, request)
    yield from drains.release(fleet, request, [node.node for node in fleet.nodes_of(request)])
    yield from lifecycle.settle(fleet, request)


def decide_policy(fleet: Fleet, policy: Policy) -> Iterator[ev.Event]:
    """What a new policy does not allow is withdrawn with it.

    That also stands in for any withdrawal left unread on a topic that has lost its grant.
    """
    before = fleet.policy
    yield ev.Configured(policy)
    for request in sorted(fleet.requests.values(), key=lambda request: request.created_position):
        if fleet.stands(request) and (cause := grants.revocation(before, policy, request)):
            yield ev.RequestRevoked(request.id, f"revoked: {cause}")
            yield from withdraw(fleet, request)


def object_key(cluster: str, seen: ObjectSeen) -> RequestKey:
    return cluster, seen.requester, f"{seen.object.namespace}/{seen.object.name}"


def decide_object(fleet: Fleet, cluster: str, seen: ObjectSeen, now: datetime) -> Iterator[ev.Event]:
    """An EvictionRequest object is an intent each time that its generation goes up."""
    key = object_key(cluster, seen)
    source = f"/clusters/{cluster}/namespaces/{seen.object.namespace}/evictionrequests/{seen.object.name}"
    target = Target(pod=seen.pod) if seen.pod else None
    intent = Intent(*key, seen.intent, OBJECT_ORIGIN, source, now, target, object=seen.object)
    request = fleet.named.get(key)
    if request and request.object and request.object.uid == seen.object.uid:
        repeated = seen.intent != "Deleted" and seen.object.generation <= request.object.generation
        if repeated or request.intent == "Deleted":
            return
        if request.finished_at and request.intent == seen.intent == "Eviction":
            # It was withdrawn and made again between two looks.
            yield from decide_intent(fleet, Intent(*key, "Withdrawn", OBJECT_ORIGIN, source, now), now)
    elif seen.intent == "Deleted":
        return
    elif request and request.object and request.intent != "Deleted":
        # The name now belongs to another object, so the old one was deleted.
        yield from decide_intent(fleet, Intent(*key, "Deleted", OBJECT_ORIGIN, source, now), now)
    yield from decide_intent(fleet, intent, now)


def _as_deletion(intent: Intent) -> Intent:
    return Intent(
        *(
            intent.cluster,
            intent.requester,
            intent.name,
            "Deleted",
            intent.origin,
            intent.source,
            intent.time,
        ),
        partition=intent.partition,
    )


def _accepted(
    intent: Intent,
    request_id: str,
    attempt: int,
    now: datetime,
    emptied: tuple[tuple[str, NodeState], ...] = (),
) -> ev.RequestAccepted:
    asks = intent.intent == "Eviction"
    return ev.RequestAccepted(
        *(request_id, intent.cluster, intent.requester, intent.name, attempt),
        *(intent.intent, intent.origin, intent.source),
        target=intent.target if asks else None,
        terms=intent.terms if asks else None,
        intent_time=min(intent.time, now) if asks else None,
        nodes=intent.nodes,
        object=intent.object,
        emptied=emptied,
        partition=None
        if intent.intent in ("Eviction", "Released")
        else f"{intent.origin}/{intent.partition}",
    )


def _refusal(fleet: Fleet, intent: Intent, known: Request | None, now: datetime) -> str | None:
    withdraws = intent.intent in ("Withdrawn", "Deleted")
    request = known if known and known.intent != "Deleted" else None
    if intent.cluster not in fleet.policy.clusters and not (withdraws and known):
        return f"data.cluster: unknown cluster {intent.cluster!r}"
    if error := grants.refusal(fleet.policy, intent, request):
        return error
    if withdraws:
        return None
    if intent.intent == "Released":
        if request is None:
            return "data.name: there is no such request"
        drained = {node.node for node in fleet.nodes_of(request)}
        strangers = [name for name in intent.nodes if name not in drained]
        return f"data.nodes: not drained by this request: {', '.join(strangers[:10])}" if strangers else None
    return _refusal_to_evict(fleet, intent, known, request, now)


def _refusal_to_evict(
    fleet: Fleet, intent: Intent, known: Request | None, request: Request | None, now: datetime
) -> str | None:
    if now - intent.time > STALE_AFTER:
        return (
            f"time: stale: {intent.time:%Y-%m-%dT%H:%M:%S%z} is over an hour ago; send it anew if it stands"
        )
    if intent.target is None:
        return "data.target: required when the intent is Eviction"
    if known and known.withdrawn_on:
        # Partitions have no order between them, so this one may be older than the withdrawal.
        topic, _, partition = known.withdrawn_on.rpartition("/")
        if topic == intent.origin and int(partition) != intent.partition:
            return f"data.intent: withdrawn on partition {partition}, and only that partition can ask again"
    if request and request.target not in (None, intent.target):
        return "data.target: a request's target cannot change; use another name, or send Deleted first"
    if request and request.intent == "Eviction" and request.finished_at:
        return f"data.intent: this request has finished as {request.state}; withdraw it or use another name"
    opens = request is None or request.finished_at is not None
    if opens and fleet.open_requests[intent.requester] >= fleet.policy.max_open_requests:
        return f"data.requester: it has {fleet.policy.max_open_requests:,} open requests, which is the limit"
    return None
