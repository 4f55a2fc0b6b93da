"""What a pod requests, and which nodes have room for it."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate
from operator import or_

from vacate.placement.nodes import NodeIndex, NodeSet
from vacate.placement.pods import Pod, PodSpec
from vacate.placement.quantities import Amounts, add_to, amounts

_CHANGES_BEFORE_SORTING_AGAIN = 64


def pod_requests(spec: PodSpec) -> Amounts:
    """The most that a pod asks for at any time in its life, with its overhead and its one slot in `pods`."""
    total: Amounts = {"pods": 1}
    starting: list[Amounts] = []
    for container in spec.init_containers:
        requests = amounts(container.resources.requests)
        if container.is_sidecar:
            add_to(total, requests)
        else:
            add_to(requests, total)  # the sidecars before it are already running
            starting.append(requests)
    for container in spec.containers:
        add_to(total, amounts(container.resources.requests))
    for requests in starting:
        for resource, value in requests.items():
            total[resource] = max(total.get(resource, 0), value)
    total.update(amounts(spec.resources.requests))
    add_to(total, amounts(spec.overhead))
    return total


class Capacity:
    """The allocatable and the requested amounts of each node."""

    def __init__(self, nodes: NodeIndex, pods: Iterable[Pod]) -> None:
        self._nodes = nodes
        self.allocatable = {
            name: amounts(node.status.allocatable or node.status.capacity)
            for name, node in nodes.by_name.items()
        }
        self.requested: dict[str, Amounts] = {name: {} for name in nodes.by_name}
        self._ladders: dict[str, tuple[list[int], list[NodeSet]]] = {}
        self._changed: set[str] = set()
        for pod in pods:
            add_to(self.requested[pod.spec.node_name], pod_requests(pod.spec))

    def free(self, node: str, resource: str) -> int:
        return self.allocatable[node].get(resource, 0) - self.requested[node].get(resource, 0)

    def change(self, node: str, requests: Amounts, times: int) -> None:
        add_to(self.requested[node], requests, times)
        self._changed.add(node)
        if len(self._changed) > _CHANGES_BEFORE_SORTING_AGAIN:
            self._ladders.clear()
            self._changed.clear()

    def lacking(self, requests: Amounts) -> dict[str, NodeSet]:
        """For each resource asked for, the nodes with too little of it."""
        return {resource: self._short_of(resource, need) for resource, need in requests.items() if need > 0}

    def _short_of(self, resource: str, need: int) -> NodeSet:
        bit = self._nodes.bit
        if resource not in self._ladders:
            # Sorted by what is free, the nodes with too little are a prefix, whatever the need.
            rungs = sorted((self.free(node, resource), node) for node in bit)
            prefixes = accumulate((bit[node] for _, node in rungs), or_, initial=0)
            self._ladders[resource] = [free for free, _ in rungs], list(prefixes)
        levels, below = self._ladders[resource]
        short = below[bisect_left(levels, need)]
        for node in self._changed:
            short = short | bit[node] if self.free(node, resource) < need else short & ~bit[node]
        return short
