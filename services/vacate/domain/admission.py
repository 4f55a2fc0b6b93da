"""Lets evictions and nodes through the budgets, from requesters in turn."""

from collections.abc import Hashable, Iterator, Sequence
from datetime import datetime

from vacate.domain import drains, gates, rules, turns
from vacate.domain import events as ev
from vacate.domain.fleet import Fleet
from vacate.domain.model import Claim, DrainedNode, Eviction
from vacate.domain.queues import Line, Queue, Spot, Waiter
from vacate.domain.slots import Counter, Holding
from vacate.domain.values import Blocker


def count_eviction(fleet: Fleet, eviction: Eviction, now: datetime) -> None:
    """Bring the counters in line with what the eviction holds."""
    slots, is_open = fleet.agenda.slots, eviction.finished_at is None
    held: tuple[Counter, ...] = ()
    if eviction.admitted_at and eviction.admitted_for:
        counters = gates.eviction_counters(fleet.policy, eviction, eviction.admitted_for)
        age = (now - eviction.admitted_at).total_seconds()
        rates = tuple(counter for counter in counters if counter.kind == "rate" and age < counter.seconds)
        slots.start(eviction.id, eviction.admitted_at, rates)
        held = tuple(counter for counter in counters if counter.kind != "rate")
    else:
        slots.start(eviction.id, None, ())
    # A pod that will never go must not keep the critical ones waiting.
    # A pause is not that: it holds them all, and they must resume in order.
    blocker = eviction.blocker
    hopeless = blocker and not blocker.waiting_helps and blocker.kind not in ("Paused", "ClusterUnreachable")
    drained = any(claim.kind == "nodes" and claim.wanted for claim in eviction.claims)
    if drained and not eviction.pod.critical and not hopeless:
        held += (gates.ordinary_pods(eviction.cluster, eviction.pod.node),)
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
                ahead.append(gates.ordinary_pods(eviction.cluster, eviction.pod.node))
            ahead += gates.eviction_counters(fleet.policy, eviction, claim.requester)
        lines.append(Line(claim.requester, urgent, tuple(ahead)))
    return tuple(dict.fromkeys(lines))


def review_node(fleet: Fleet, node: DrainedNode) -> None:
    agenda, request = fleet.agenda, fleet.requests[node.request_id]
    member = gates.node_member(node)
    own, shared = gates.own_node_limit(request), gates.node_counters(fleet.policy, request, node)
    held = own + shared if node.out else ()
    if node.state == "Draining" and not node.listed:
        # More pods may be in the next chunk.
        held += (gates.ordinary_pods(node.cluster, node.node),)
    agenda.slots.hold((node.request_id, node.node), Holding(node.cluster, member, held))
    agenda.let_sleep(node)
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
            queues.park(queue, _spot(queue.line, stop[0]))
            yield from _explain(queue, *stop)
            continue
        queues.retry(queue)
        queues.served(queue)
        queues.place(waiter, ())
        if isinstance(waiter, Eviction):
            yield from _admit_eviction(fleet, waiter, queue.line, now)
            count_eviction(fleet, waiter, now)
        else:
            yield from _admit_node(fleet, waiter, now)


def _spot(line: Line, stop: Hashable) -> Spot:
    """Where to park a queue: at the gate that stopped it, behind the wider budgets before that."""

    def is_budget(gate: Hashable) -> bool:
        return isinstance(gate, Counter) and gate.kind in ("evictions", "rate")

    wider = filter(is_budget, line.gates[: line.gates.index(stop)]) if is_budget(stop) else ()
    return (*wider, stop)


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
    expiring = any(claim.terms.expires_at for claim in eviction.claims)
    if expiring and (
        rules.protection(eviction.pod, claims) or line not in eviction_lines(fleet, eviction, claims)
    ):
        # The claim, override or deadline that it stood in line with has expired since.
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
