"""How evictions open and end, and how their requests end with them."""

from collections.abc import Iterator

from vacate.domain import events as ev
from vacate.domain.fleet import Fleet
from vacate.domain.model import Eviction, Request
from vacate.domain.values import Pod

MAX_CLAIMS = 1000
NO_REQUESTERS = "CanceledDueToNoRequesters"
NO_RESPONDER = "NoFurtherResponder"
INVALID = "EvictionInvalid"


def answering(request: Request) -> tuple[str, str, str, str, int]:
    return request.id, request.cluster, request.requester, request.name, request.attempt


def has_claimed(fleet: Fleet, request: Request, pod: Pod) -> bool:
    eviction = fleet.open_by_pod.get((request.cluster, pod.uid))
    claim = eviction.claim_of(request.id) if eviction else None
    return pod.uid in request.failed or (claim is not None and claim.attempt == request.attempt)


def claim_pod(fleet: Fleet, request: Request, pod: Pod) -> Iterator[ev.Event]:
    if has_claimed(fleet, request, pod):
        return
    eviction = fleet.open_by_pod.get((request.cluster, pod.uid))
    if eviction is None:
        yield ev.EvictionOpened(fleet.new_id(), request.id, request.cluster, pod)
    elif len(eviction.claims) >= MAX_CLAIMS and request.target and request.target.pod:
        yield from fail_request(
            request, f"{MAX_CLAIMS:,} requests share this pod's eviction, which is the limit"
        )
    else:
        yield ev.EvictionJoined(eviction.id, request.id)
        if pod != eviction.pod and not eviction.leaving:
            yield ev.PodChanged(eviction.id, pod)
        for claim in eviction.claims:
            if claim.attached and not claim.wanted and eviction.called_at is None:
                # The evictor will not stop now, so there is no confirmation left to wait for.
                yield ev.ClaimWithdrawn(eviction.id, claim.request, awaits_evictor=False)
                yield from settle(fleet, fleet.requests[claim.request])


def withdraw_claim(fleet: Fleet, eviction: Eviction, request: Request) -> Iterator[ev.Event]:
    claim = eviction.claim_of(request.id)
    if claim is None or not claim.wanted:
        return
    last = not any(other.wanted for other in eviction.claims if other is not claim)
    awaits_evictor = eviction.called_at is not None or (last and eviction.at_evictor)
    yield ev.ClaimWithdrawn(eviction.id, request.id, awaits_evictor)
    if last and not awaits_evictor:
        yield from finish(fleet, eviction, ev.EvictionFinished(eviction.id, "Canceled", NO_REQUESTERS))


def finish(fleet: Fleet, eviction: Eviction, ending: ev.EvictionFinished) -> Iterator[ev.Event]:
    if not eviction.at_evictor and (turn := eviction.active_turn):
        yield ev.TurnEnded(eviction.id, turn.responder, "Canceled")
    yield ending
    for claim in eviction.claims:
        if claim.attached:
            yield from settle(fleet, fleet.requests[claim.request], last=eviction)


def fail_request(request: Request, message: str) -> Iterator[ev.Event]:
    yield ev.RequestFinished(*answering(request), "Failed", INVALID, message, request.pods, request.evicted)


def settle(fleet: Fleet, request: Request, last: Eviction | None = None) -> Iterator[ev.Event]:
    """Finish the request if nothing of it is open."""
    if request.finished_at or fleet.attached.get(request.id) or fleet.busy_nodes.get(request.id):
        return
    if request.wanted and not request.resolved:
        return
    nodes_done = all(node.emptied or node.state == "Gone" for node in fleet.nodes_of(request))
    counts = request.pods, request.evicted
    # A withdrawal that catches a drain between two pods has not come too late.
    if (
        request.resolved
        and nodes_done
        and request.evicted == request.pods
        and (request.wanted or request.pods)
    ):
        reason = last.reason if last and request.pods == 1 else "PodDeleted"
        message = "" if request.pods else "no pod matched"
        if not request.wanted:
            message = "withdrawn too late: the pod was already going"
        yield ev.RequestFinished(*answering(request), "Evicted", reason, message, *counts)
    elif request.wanted and request.failed:
        first, *others = request.failed.values()
        message = first + (f" (and {len(others)} more)" if others else "")
        yield ev.RequestFinished(*answering(request), "Failed", NO_RESPONDER, message, *counts)
    else:
        why = request.message or ("withdrawn" if request.withdrawn_on else "expired")
        message = "released before it was empty" if request.wanted else why
        yield ev.RequestFinished(*answering(request), "Canceled", NO_REQUESTERS, message, *counts)
