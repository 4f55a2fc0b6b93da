"""Applies one event to the fleet.

It decides nothing and words nothing: every later version must fold a stored log to the same tables.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

from vacate.domain import events as ev
from vacate.domain.fleet import Fleet
from vacate.domain.model import EVICTOR, Claim, Cluster, DrainedNode, Eviction, Replacement, Request, Turn
from vacate.domain.values import Blocker, pause_key

_Rule = TypeVar("_Rule", bound=Callable[[Fleet, Any, datetime], None])
_RULES: dict[type[ev.Event], Callable[[Fleet, Any, datetime], None]] = {}
_TERMINATING = Blocker("Terminating")


def evolve(fleet: Fleet, event: ev.Event, at: datetime) -> None:
    fleet.position += 1
    _RULES[type(event)](fleet, event, at)


def _on(*kinds: type[ev.Event]) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _RULES.update(dict.fromkeys(kinds, rule))
        return rule

    return register


def _request(fleet: Fleet, request_id: str) -> Request:
    request = fleet.requests[request_id]
    fleet.changed(request)
    return request


def _eviction(fleet: Fleet, event: ev.EvictionEvent) -> Eviction:
    eviction = fleet.evictions[event.eviction]
    fleet.changed(eviction)
    return eviction


def _node(fleet: Fleet, event: ev.NodeEvent | ev.NodeChanged) -> DrainedNode:
    node = fleet.nodes[event.request][event.node]
    fleet.changed(node)
    return node


def _block(entity: Eviction | DrainedNode, blocker: Blocker | None, at: datetime) -> None:
    if blocker != entity.blocker:
        entity.blocker, entity.blocked_since = blocker, at if blocker else None


def _turn(fleet: Fleet, event: ev.TurnStarted | ev.TurnProgressed | ev.TurnEnded) -> Turn:
    turn = _eviction(fleet, event).turn_of(event.responder)
    assert turn is not None
    return turn


@_on(ev.RequestAccepted)
def _accepted(fleet: Fleet, event: ev.RequestAccepted, at: datetime) -> None:
    if event.request not in fleet.requests:
        identity = event.request, event.cluster, event.requester, event.name
        fleet.add_request(
            Request(*identity, event.origin, event.source, event.intent, at, fleet.position, at)
        )
        fleet.open_requests[event.requester] += 1
    request = _request(fleet, event.request)
    request.object = event.object or request.object
    if event.intent == "Released":
        return
    request.intent, request.withdrawn_on = event.intent, event.partition
    if event.attempt > request.attempt:
        fleet.open_requests[request.requester] += request.finished_at is not None
        request.attempt, request.target, request.intent_time = event.attempt, event.target, event.intent_time
        request.source, request.asked_at, request.state = event.source, at, "Waiting"
        request.outcome = request.message = request.blocker = request.finished_at = None
        request.resolved = request.deadline_missed = False
        request.pods, request.evicted, request.failed = 0, 0, {}
        for eviction in fleet.evictions_of(request):
            _detach(fleet, eviction, request.id)
    if event.terms is not None and event.terms != request.terms:
        request.terms, request.asked_at = event.terms, at
        for eviction in fleet.evictions_of(request):
            if (claim := eviction.claim_of(request.id)) and claim.wanted:
                claim.terms, claim.asked_at = event.terms, at
                fleet.changed(eviction)
        for node in fleet.nodes_of(request):
            fleet.agenda.touch(node)


@_on(ev.RequestExpired)
def _expired(fleet: Fleet, event: ev.RequestExpired, at: datetime) -> None:
    _request(fleet, event.request).intent = "Withdrawn"


@_on(ev.RequestRevoked)
def _revoked(fleet: Fleet, event: ev.RequestRevoked, at: datetime) -> None:
    request = _request(fleet, event.request)
    request.intent = "Withdrawn"
    if request.finished_at is None:
        request.message = event.cause


@_on(ev.RequestBlocked)
def _request_blocked(fleet: Fleet, event: ev.RequestBlocked, at: datetime) -> None:
    _request(fleet, event.request).blocker = event.blocker


@_on(ev.RequestResolved)
def _resolved(fleet: Fleet, event: ev.RequestResolved, at: datetime) -> None:
    request = _request(fleet, event.request)
    request.resolved, request.blocker = True, None


@_on(ev.DeadlineMissed)
def _deadline_missed(fleet: Fleet, event: ev.DeadlineMissed, at: datetime) -> None:
    _request(fleet, event.request).deadline_missed = True


@_on(ev.RequestFinished)
def _request_finished(fleet: Fleet, event: ev.RequestFinished, at: datetime) -> None:
    request = _request(fleet, event.request)
    request.state, request.outcome, request.message = event.state, event.reason, event.message
    request.finished_at, request.blocker = at, None
    fleet.open_requests[request.requester] -= 1


@_on(ev.NodeChanged)
def _node_changed(fleet: Fleet, event: ev.NodeChanged, at: datetime) -> None:
    if event.state == "Waiting":
        identity = event.request, event.node, event.cluster, event.attempt
        fresh = DrainedNode(*identity, event.uid, event.zone)
        if earlier := fleet.nodes.get(event.request, {}).get(event.node):
            # One row is one object, also across attempts: a commit cannot write a row twice.
            for field in fresh.__struct_fields__:
                setattr(earlier, field, getattr(fresh, field))
        else:
            fleet.add_node(fresh)
    node = _node(fleet, event)
    node.state, node.out = event.state, event.out
    node.emptied |= event.state in ("Empty", "SafeToPowerOff")
    if event.state == "Released":
        node.released_at = at
    elif event.state == "Draining":
        node.emptied = False
        _activate(fleet, event.request)
    _block(node, None, at)
    fleet.index_node(node)


@_on(ev.NodeBlocked)
def _node_blocked(fleet: Fleet, event: ev.NodeBlocked, at: datetime) -> None:
    node = _node(fleet, event)
    _block(node, event.blocker, at)
    fleet.index_node(node)


@_on(ev.NodeCordoned)
def _node_cordoned(fleet: Fleet, event: ev.NodeCordoned, at: datetime) -> None:
    node = _node(fleet, event)
    node.cordoned_at, node.listed = event.at, True


@_on(ev.PodArrived)
def _pod_arrived(fleet: Fleet, event: ev.PodArrived, at: datetime) -> None:
    arrivals = _node(fleet, event).arrivals
    arrivals[event.workload] = arrivals.get(event.workload, 0) + 1


@_on(ev.NodeReturned)
def _node_returned(fleet: Fleet, event: ev.NodeReturned, at: datetime) -> None:
    node = _node(fleet, event)
    node.out = False
    _block(node, None, at)


def _activate(fleet: Fleet, request_id: str) -> None:
    if fleet.requests[request_id].state == "Waiting":
        _request(fleet, request_id).state = "Active"


def _detach(fleet: Fleet, eviction: Eviction, request_id: str) -> None:
    claim = eviction.claim_of(request_id)
    assert claim is not None
    claim.attached = False
    del fleet.attached[request_id][eviction.id]
    fleet.changed(eviction)


@_on(ev.EvictionOpened, ev.EvictionJoined)
def _claimed(fleet: Fleet, event: ev.EvictionOpened | ev.EvictionJoined, at: datetime) -> None:
    if isinstance(event, ev.EvictionOpened):
        fleet.add_eviction(Eviction(event.eviction, event.cluster, event.pod, at, []))
    eviction, request = _eviction(fleet, event), _request(fleet, event.request)
    assert request.target is not None
    if eviction.claims and not eviction.wanted:
        eviction.round += 1
    if earlier := eviction.claim_of(request.id):
        eviction.claims.remove(earlier)
    else:
        fleet.changes.links.append((request.id, eviction.id))
    kind = "pod" if request.target.pod else "pods" if request.target.pods else "nodes"
    eviction.claims.append(
        Claim(
            request.id,
            request.requester,
            request.attempt,
            request.asked_at,
            request.terms,
            kind,
            request.object,
        )
    )
    fleet.attached.setdefault(request.id, {})[eviction.id] = eviction
    request.pods += 1
    if kind == "pod":
        request.bound_uid, request.resolved = eviction.pod.uid, True
    if eviction.state == "Active":
        _activate(fleet, request.id)


@_on(ev.ClaimWithdrawn)
def _claim_withdrawn(fleet: Fleet, event: ev.ClaimWithdrawn, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    claim = eviction.claim_of(event.request)
    assert claim is not None
    claim.wanted = False
    if not event.awaits_evictor:
        _detach(fleet, eviction, event.request)


@_on(ev.PodChanged)
def _pod_changed(fleet: Fleet, event: ev.PodChanged, at: datetime) -> None:
    _eviction(fleet, event).pod = event.pod


@_on(ev.EvictionBlocked)
def _blocked(fleet: Fleet, event: ev.EvictionBlocked, at: datetime) -> None:
    _block(_eviction(fleet, event), event.blocker, at)


@_on(ev.EvictionAdmitted)
def _admitted(fleet: Fleet, event: ev.EvictionAdmitted, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    eviction.state, eviction.admitted_at, eviction.admitted_for = "Active", at, event.requester
    eviction.metered = event.metered
    eviction.round += 1
    eviction.turns += [Turn(responder.name, responder.priority) for responder in event.responders]
    _block(eviction, None, at)
    for claim in eviction.claims:
        if claim.attached:
            _activate(fleet, claim.request)


@_on(ev.TurnStarted, ev.TurnAssigned)
def _turn_started(fleet: Fleet, event: ev.TurnStarted, at: datetime) -> None:
    turn = _turn(fleet, event)
    turn.state, turn.started_at = "Active", at
    if isinstance(event, ev.TurnAssigned):
        turn.heartbeat_deadline_seconds = event.heartbeat_deadline_seconds
    blocker = None if event.responder == EVICTOR else Blocker("Responder", event.responder)
    _block(fleet.evictions[event.eviction], blocker, at)


@_on(ev.TurnProgressed)
def _turn_progressed(fleet: Fleet, event: ev.TurnProgressed, at: datetime) -> None:
    turn = _turn(fleet, event)
    turn.heartbeat_at, turn.channel, turn.mark = at, event.channel, event.mark
    turn.expected_completion_time = event.expected_completion_time or turn.expected_completion_time
    if event.message is not None:
        turn.message = event.message


@_on(ev.TurnEnded)
def _turn_ended(fleet: Fleet, event: ev.TurnEnded, at: datetime) -> None:
    turn = _turn(fleet, event)
    turn.state, turn.finished_at = event.state, at
    turn.message = turn.message or event.message or ""


@_on(ev.EvictionRefused)
def _refused(fleet: Fleet, event: ev.EvictionRefused, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    eviction.refused = True
    if event.slots_returned:
        eviction.admitted_at = None
    _block(eviction, event.blocker, at)


@_on(ev.EvictionCleared)
def _cleared(fleet: Fleet, event: ev.EvictionCleared, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    eviction.refused = False
    _block(eviction, None, at)


@_on(ev.EvictionCalled)
def _called(fleet: Fleet, event: ev.EvictionCalled, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    # A call that was on its way when the slots were returned takes them again.
    eviction.called_at, eviction.admitted_at = event.at, eviction.admitted_at or at
    eviction.leaving, eviction.refused = True, False
    _block(eviction, _TERMINATING, at)


@_on(ev.PodTerminating)
def _terminating(fleet: Fleet, event: ev.PodTerminating, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    eviction.leaving, eviction.refused = True, False
    _block(eviction, event.blocker, at)


@_on(ev.EvictionFinished)
def _finished(fleet: Fleet, event: ev.EvictionFinished, at: datetime) -> None:
    eviction = _eviction(fleet, event)
    eviction.state, eviction.reason, eviction.message = event.state, event.reason, event.message or None
    eviction.finished_at, eviction.removed_by, eviction.refused = at, event.removed_by, False
    _block(eviction, None, at)
    if eviction.at_evictor:
        evictor = eviction.turns[-1]
        evictor.state, evictor.finished_at = "Canceled" if event.state == "Canceled" else "Completed", at
    del fleet.open_by_pod[eviction.cluster, eviction.pod.uid]
    for claim in eviction.claims:
        if claim.attached:
            request = _request(fleet, claim.request)
            request.evicted += event.state == "Evicted"
            if event.state == "Failed":
                request.failed[eviction.pod.uid] = event.message
            del fleet.attached[request.id][eviction.id]


@_on(ev.PodReplaced)
def _replaced(fleet: Fleet, event: ev.PodReplaced, at: datetime) -> None:
    _eviction(fleet, event).replacement = Replacement(event.pod, event.node, event.ready_at)


@_on(ev.Configured)
def _configured(fleet: Fleet, event: ev.Configured, at: datetime) -> None:
    fleet.policy, fleet.changes.settings = event.policy, True


@_on(ev.Paused, ev.Resumed)
def _controlled(fleet: Fleet, event: ev.Paused | ev.Resumed, at: datetime) -> None:
    key = pause_key(event.pause.scope, event.pause.name)
    if isinstance(event, ev.Paused):
        fleet.pauses[key] = event.pause
    else:
        fleet.pauses.pop(key, None)
    fleet.changes.settings = True


@_on(ev.ClusterChanged)
def _cluster_changed(fleet: Fleet, event: ev.ClusterChanged, at: datetime) -> None:
    cluster = fleet.clusters.setdefault(event.cluster, Cluster(event.cluster, event.state, at, event.epoch))
    if event.state == "Reachable" or cluster.state == "Reachable":
        cluster.since = at
    cluster.state, cluster.epoch, cluster.error = event.state, event.epoch, event.error
    fleet.changed(cluster)


@_on(ev.Rejected)
def _rejected(fleet: Fleet, event: ev.Rejected, at: datetime) -> None:
    """A rejection changes nothing."""
