"""What a pod requests, and which nodes have room for it."""

from collections.abc import Iterable
from functools import cache

from vacate.placement.gauge import Gauge
from vacate.placement.nodes import NodeIndex, NodeSet
from vacate.placement.pods import Pod, PodSpec
from vacate.placement.quantities import Amounts, add_to, amounts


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
        self._room: dict[str, Gauge] = {}
        self._short_of = cache(self._find_short_of)
        for pod in pods:
            add_to(self.requested[pod.spec.node_name], pod_requests(pod.spec))

    def change(self, node: str, requests: Amounts, times: int) -> None:
        before = {resource: self._free(node, resource) for resource in requests if resource in self._room}
        add_to(self.requested[node], requests, times)
        self._short_of.cache_clear()
        for resource, free in before.items():
            self._room[resource].change(self._nodes.bit[node], free, self._free(node, resource))

    def lacking(self, requests: Amounts) -> dict[str, NodeSet]:
        """For each resource asked for, the nodes with too little of it."""
        return {resource: self._short_of(resource, need) for resource, need in requests.items() if need > 0}

    def _free(self, node: str, resource: str) -> int:
        return max(0, self.allocatable[node].get(resource, 0) - self.requested[node].get(resource, 0))

    def _find_short_of(self, resource: str, need: int) -> NodeSet:
        if resource not in self._room:
            self._room[resource] = Gauge()
            for node, bit in self._nodes.bit.items():
                self._room[resource].change(bit, 0, self._free(node, resource))
        return self._nodes.all ^ self._room[resource].at_least(need, self._nodes.all)
