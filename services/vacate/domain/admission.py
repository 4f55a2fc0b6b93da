"""Lets evictions and nodes through the budgets, from requesters in turn."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime

from vacate.domain import drains, gates, rules, turns
from vacate.domain import events as ev
from vacate.domain.fleet import Fleet
from vacate.domain.model import Claim, DrainedNode, Eviction
from vacate.domain.queues import Line, Queue, Waiter
from vacate.domain.slots import Counter, Holding
from vacate.domain.values import Blocker


def count_eviction(fleet: Fleet, eviction: Eviction) -> None:
    """Bring the counters in line with what the eviction holds."""
    slots, is_open = fleet.agenda.slots, eviction.finished_at is None
    held: tuple[Counter, ...] = ()
    if eviction.admitted_at and eviction.admitted_for:
        counters = gates.eviction_counters(fleet.policy, eviction, eviction.admitted_for)
        slots.start(eviction.id, eviction.admitted_at, tuple(c for c in counters if c.kind == "rate"))
        held = tuple(counter for counter in counters if counter.kind != "rate")
    else:
        slots.start(eviction.id, None, ())
    # A pod that will never go must not keep the critical ones waiting.
    hopeless = eviction.blocker is not None and not eviction.blocker.waiting_helps
    drained = any(claim.kind == "nodes" and claim.wanted for claim in eviction.claims)
    if drained and not eviction.pod.critical and not hopeless:
        held += (gates.ordinary_pods(eviction),)
    slots.hold(eviction.id, Holding(eviction.cluster, eviction.id, held) if is_open else None)
    if not is_open:
        slots.close(eviction.id)


def eviction_lines(fleet: Fleet, eviction: Eviction, claims: Sequence[Claim]) -> tuple[Line, ...]:
    """One line for each requester: it goes as soon as any of them may have it."""
    lines = []
    for claim in claims:
        urgent = claim.terms.deadline is not None
        ahead: list[Hashable] = [gates.Access(eviction.cluster, claim.requester)]
        if not urgent:
            ahead += gates.windows(fleet.policy, eviction.cluster, eviction)
            if eviction.pod.critical and claim.kind == "nodes":
                ahead.append(gates.ordinary_pods(eviction))
            ahead += gates.eviction_counters(fleet.policy, eviction, claim.requester)
        lines.append(Line(claim.requester, urgent, tuple(ahead)))
    return tuple(dict.fromkeys(lines))


def review_node(fleet: Fleet, node: DrainedNode) -> None:
    agenda, request = fleet.agenda, fleet.requests[node.request_id]
    member = gates.node_member(node)
    own, shared = gates.own_node_limit(request), gates.node_counters(fleet.policy, request, node)
    agenda.slots.hold(
        (node.request_id, node.node), Holding(node.cluster, member, own + shared) if node.out else None
    )
    lines: tuple[Line, ...] = ()
    if node.state == "Waiting" and request.wanted:
        agenda.wake(node, request.asked_at)
        if request.asked_at <= agenda.caught_up_at:
            urgent = request.terms.deadline is not None
            budgets = () if urgent else (*gates.windows(fleet.policy, node.cluster, None), *shared)
            ahead = (gates.Access(node.cluster, request.requester), *own, *budgets, gates.OnlyNode(member))
            lines = (Line(request.requester, urgent, ahead),)
    agenda.queues.place(node, lines)


def admit(fleet: Fleet, now: datetime) -> Iterator[ev.Event]:
    queues = fleet.agenda.queues
    for queue in queues.candidates(lambda gate: gates.shut(fleet, gate, now) is None):
        waiter = queue.head
        if stop := _first_shut(fleet, queue.line, waiter, now):
            queues.park(queue, stop[0])
            yield from _explain(queue, *stop)
            continue
        queues.retry(queue)
        queues.served(queue)
        queues.place(waiter, ())
        if isinstance(waiter, Eviction):
            yield from _admit_eviction(fleet, waiter, queue.line, now)
            count_eviction(fleet, waiter)
        else:
            yield from _admit_node(fleet, waiter, now)


def _first_shut(fleet: Fleet, line: Line, waiter: Waiter, now: datetime) -> tuple[Hashable, Blocker] | None:
    member = gates.node_member(waiter) if isinstance(waiter, DrainedNode) else None
    for gate in line.gates:
        if member and isinstance(gate, Counter) and fleet.agenda.slots.counts(gate, member):
            continue
        if blocker := gates.shut(fleet, gate, now):
            return gate, blocker
    return None


def _explain(queue: Queue, gate: Hashable, blocker: Blocker) -> Iterator[ev.Event]:
    # Behind the head, one full counter is as good a reason as another. Telling every waiter of each
    # change between them would make a freed slot cost as much as the queue is long.
    kind = Counter if isinstance(gate, Counter) and gate.kind != "ordinary" else blocker
    waiters = [queue.head, *queue.untold.values()] if kind == queue.told else list(queue.waiters.values())
    queue.told, queue.untold = kind, {}
    for waiter in waiters:
        if waiter.blocker == blocker:
            continue
        if isinstance(waiter, Eviction):
            yield ev.EvictionBlocked(waiter.id, blocker)
        else:
            yield ev.NodeBlocked(waiter.request_id, waiter.node, blocker)


def _admit_eviction(fleet: Fleet, eviction: Eviction, line: Line, now: datetime) -> Iterator[ev.Event]:
    claims = eviction.live_claims(fleet.agenda.caught_up_at, now)
    if not any(claim.requester == line.requester for claim in claims):
        # It expired while it stood in line.
        fleet.agenda.touch(eviction)
        return
    first = not eviction.turns
    yield ev.EvictionAdmitted(
        eviction.id,
        line.requester,
        metered=bool(gates.eviction_counters(fleet.policy, eviction, line.requester)),
        responders=rules.responder_chain(fleet.policy, eviction.cluster, eviction.pod) if first else (),
        overrides=rules.overrides_used(eviction.pod, claims),
        deadline=rules.deadline(claims),
    )
    if first:
        yield from turns.start_next_turn(fleet, eviction, now)


def _admit_node(fleet: Fleet, node: DrainedNode, now: datetime) -> Iterator[ev.Event]:
    request = fleet.requests[node.request_id]
    if request.terms.expires_at and request.terms.expires_at <= now:
        return
    yield drains.change(request, node, "Draining", out=True)
    review_node(fleet, node)
    for drained in fleet.nodes.values():
        # Another drain that waits for this very node needs no slot of its own now.
        if (twin := drained.get(node.node)) and twin.cluster == node.cluster and twin.state == "Waiting":
            fleet.agenda.queues.place(twin, ())
            review_node(fleet, twin)
