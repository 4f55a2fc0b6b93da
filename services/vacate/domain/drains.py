"""The nodes of a drain, from being found to being back in service."""

from collections.abc import Iterable, Iterator

from vacate.domain import events as ev
from vacate.domain import lifecycle
from vacate.domain.fleet import Fleet
from vacate.domain.inputs import NodeBack, NodeSeen, NodesFound, PodsFound
from vacate.domain.model import DrainedNode, Request
from vacate.domain.values import NodeState, Pod

MAX_RETURNS = 5
MAX_ARRIVALS = 500


def change(request: Request, node: DrainedNode, state: NodeState, out: bool) -> ev.NodeChanged:
    return ev.NodeChanged(*lifecycle.answering(request), node.node, state, out)


def add_nodes(fleet: Fleet, request: Request, found: NodesFound) -> Iterator[ev.Event]:
    for node in found.nodes:
        earlier = fleet.nodes.get(request.id, {}).get(node.name)
        if earlier is None or earlier.attempt != request.attempt:
            # A node that has not come back from the last attempt is still out of service.
            out = earlier is not None and earlier.out
            yield ev.NodeChanged(
                *lifecycle.answering(request), node.name, "Waiting", out, node.uid, node.zone
            )


def take_pods(fleet: Fleet, request: Request, node: DrainedNode, found: PodsFound) -> Iterator[ev.Event]:
    if not node.held:
        return
    for pod in found.pods:
        # Giving up on one pod may have finished the request.
        if not request.wanted or pod.node != node.node or lifecycle.has_claimed(fleet, request, pod):
            continue
        if node.state != "Draining":
            yield change(request, node, "Draining", out=True)
        yield from lifecycle.claim_pod(fleet, request, pod)
        if node.listed:
            yield from _count_arrival(fleet, request, node, pod)
    if found.last and found.cordoned_at and not node.listed:
        yield ev.NodeCordoned(request.id, node.node, found.cordoned_at)


def _count_arrival(fleet: Fleet, request: Request, node: DrainedNode, pod: Pod) -> Iterator[ev.Event]:
    workload = f"{pod.namespace}/{pod.workload or pod.name}"
    yield ev.PodArrived(request.id, node.node, workload)
    if node.arrivals[workload] > MAX_RETURNS or sum(node.arrivals.values()) > MAX_ARRIVALS:
        eviction = fleet.open_by_pod[request.cluster, pod.uid]
        # An eviction that someone else wants too goes ahead; the pod after it will be ours alone.
        if len(eviction.claims) == 1 and not eviction.turns:
            message = f"{workload} keeps coming back to node {node.node} in spite of the cordon"
            ending = ev.EvictionFinished(eviction.id, "Failed", lifecycle.NO_RESPONDER, message)
            yield from lifecycle.finish(fleet, eviction, ending)


def note_node(fleet: Fleet, request: Request, node: DrainedNode, seen: NodeSeen) -> Iterator[ev.Event]:
    if seen.state == "Gone":
        if node.state == "Waiting" or node.out:
            yield change(request, node, "Gone", out=False)
    elif node.state == "Released":
        if node.out and seen.state == "Released" and seen.blocker != node.blocker:
            yield ev.NodeBlocked(request.id, node.node, seen.blocker)
    elif seen.state == "Released":
        yield from release(fleet, request, [node.node] if node.held else [])
    elif node.held and seen.state != "Waiting":
        if seen.state != node.state:
            yield change(request, node, seen.state, out=True)
        if seen.blocker != node.blocker:
            yield ev.NodeBlocked(request.id, node.node, seen.blocker)
    yield from lifecycle.settle(fleet, request)


def return_node(node: DrainedNode, back: NodeBack) -> Iterator[ev.Event]:
    if node.state == "Released" and node.out:
        yield ev.NodeReturned(back.request, back.node)


def release(fleet: Fleet, request: Request, names: Iterable[str]) -> Iterator[ev.Event]:
    nodes = {name: fleet.nodes[request.id][name] for name in names}
    if not nodes:
        return
    for node in nodes.values():
        if node.held or node.state == "Waiting":
            yield change(request, node, "Released", node.out)
    for eviction in fleet.evictions_of(request):
        if eviction.pod.node in nodes:
            yield from lifecycle.withdraw_claim(fleet, eviction, request)
