"""What the passing of time decides: expiry, silence and admission. A tick ends every batch."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from vacate.domain import admission, gates, intents, lifecycle, rules, turns
from vacate.domain import events as ev
from vacate.domain.agenda import FRESH_FOR, LONG_AGO
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import Tick
from vacate.domain.model import Cluster, DrainedNode, Eviction, Request
from vacate.domain.queues import Line, Queues
from vacate.domain.slots import Slots

# Longer than a reconciler's lease, so that a failover does not count as an outage.
SILENT_AFTER = timedelta(seconds=15)


def decide_tick(fleet: Fleet, tick: Tick, now: datetime) -> Iterator[ev.Event]:
    agenda = fleet.agenda
    agenda.advance(tick.caught_up_at, now, tick.reaching)
    if agenda.policy is not fleet.policy:
        _start_over(fleet)
    if agenda.pauses != fleet.pauses:
        agenda.pauses = dict(fleet.pauses)
        agenda.queues.retry_all()
    yield from _watch_clusters(fleet)
    while True:
        while agenda.touched:
            touched, agenda.touched = agenda.touched, {}
            for entity in touched.values():
                match entity:
                    case Eviction():
                        yield from _review_eviction(fleet, entity, now)
                    case Request():
                        yield from _review_request(fleet, entity)
                    case DrainedNode():
                        admission.review_node(fleet, entity)
                    case Cluster():
                        _review_cluster(fleet, entity)
        if now - agenda.caught_up_at < FRESH_FOR:
            yield from admission.admit(fleet, now)
        if not agenda.touched:
            return


def _start_over(fleet: Fleet) -> None:
    """Count and queue everything anew, under a new policy or after a reload."""
    agenda = fleet.agenda
    agenda.policy, agenda.queues = fleet.policy, Queues()
    agenda.slots = Slots(agenda.queues.stir)
    agenda.touched = {}
    for cluster in fleet.clusters.values():
        agenda.touch(cluster)
    for request in fleet.requests.values():
        agenda.touch(request)
    # Rates and queues both go by order of arrival.
    for eviction in sorted(fleet.evictions.values(), key=lambda e: (e.admitted_at or LONG_AGO, e.created_at)):
        agenda.touch(eviction)
    for nodes in fleet.nodes.values():
        for name in sorted(nodes):
            agenda.touch(nodes[name])


def _watch_clusters(fleet: Fleet) -> Iterator[ev.Event]:
    agenda = fleet.agenda
    away_after = timedelta(seconds=fleet.policy.cluster_away_seconds)
    for cluster in fleet.clusters.values():
        if cluster.state == "Reachable":
            heard_at = max(agenda.heard_at.get(cluster.name, LONG_AGO), agenda.hearing_since())
            if agenda.caught_up_at - heard_at > SILENT_AFTER:
                yield ev.ClusterChanged(
                    cluster.name, "Unreachable", cluster.epoch, "its reconciler is silent"
                )
        elif cluster.state == "Unreachable":
            if agenda.caught_up_at - max(cluster.since, agenda.hearing_since()) > away_after:
                yield ev.ClusterChanged(cluster.name, "Away", cluster.epoch, cluster.error)


def _review_cluster(fleet: Fleet, cluster: Cluster) -> None:
    agenda = fleet.agenda
    if cluster.state == "Away":
        agenda.slots.away.add(cluster.name)
    else:
        agenda.slots.away.discard(cluster.name)
    agenda.queues.retry_all(
        lambda line: cluster.state == "Away" or (cluster.name, line.requester) == line.gates[0]
    )
    if cluster.state == "Reachable":
        for eviction in fleet.open_by_pod.values():
            if eviction.cluster == cluster.name and eviction.turns and not eviction.at_evictor:
                agenda.touch(eviction)


def _review_request(fleet: Fleet, request: Request) -> Iterator[ev.Event]:
    agenda, terms = fleet.agenda, request.terms
    if not fleet.stands(request):
        agenda.let_sleep(request)
        return
    if terms.deadline and request.wanted and not request.deadline_missed:
        agenda.wake(request, terms.deadline)
        if terms.deadline <= agenda.caught_up_at:
            yield ev.DeadlineMissed(request.id, request.pods - request.evicted)
    if terms.expires_at:
        agenda.wake(request, terms.expires_at)
        if terms.expires_at <= agenda.caught_up_at:
            yield ev.RequestExpired(request.id)
            yield from intents.withdraw(fleet, request)


def _review_eviction(fleet: Fleet, eviction: Eviction, now: datetime) -> Iterator[ev.Event]:
    agenda = fleet.agenda
    admission.count_eviction(fleet, eviction, now)
    lines: tuple[Line, ...] = ()
    if eviction.finished_at is not None:
        agenda.let_sleep(eviction)
        agenda.unshown_at.pop(eviction.id, None)
        agenda.queues.place(eviction, lines)
        return
    for claim in eviction.claims:
        agenda.wake(eviction, claim.asked_at)
    claims = eviction.live_claims(agenda.caught_up_at, now)
    unconfirmed = eviction.blocker is not None and eviction.blocker.kind == "TerminationUnconfirmed"
    if unconfirmed and rules.overridden("Unconfirmed", claims):
        pod = eviction.pod
        message = (
            f"{pod.namespace}/{pod.name} may still be running: node {pod.node} has not confirmed its end"
        )
        ending = ev.EvictionFinished(
            eviction.id, "Failed", lifecycle.NO_RESPONDER, message, None, ("Unconfirmed",)
        )
        yield from lifecycle.finish(fleet, eviction, ending)
    elif eviction.admitted_at is None:
        if claims and not eviction.refused and not eviction.leaving:
            hold = rules.protection(eviction.pod, claims)
            hold = hold or rules.overlong_chain(fleet.policy, eviction.cluster, eviction.pod)
            if hold is None:
                lines = admission.eviction_lines(fleet, eviction, claims)
            elif hold != eviction.blocker:
                yield ev.EvictionBlocked(eviction.id, hold)
    elif not eviction.at_evictor and (turn := eviction.active_turn):
        yield from turns.watch_turn(fleet, eviction, turn, now)
    elif eviction.refused and not eviction.metered and eviction.blocker and eviction.admitted_for:
        # It was refused before any budget counted it, and must not now go around a new one.
        if gates.eviction_counters(fleet.policy, eviction, eviction.admitted_for):
            yield ev.EvictionRefused(eviction.id, eviction.blocker, slots_returned=True)
    agenda.queues.place(eviction, lines)
