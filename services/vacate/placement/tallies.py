"""Where the pods of a group are, kept up as they move so that no rule has to count them again."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from vacate.placement.gauge import Gauge
from vacate.placement.nodes import NodeIndex, NodeSet
from vacate.placement.pods import Pod


class Tally:
    """The nodes that have a pod of the group."""

    def __init__(self, nodes: NodeIndex) -> None:
        self._nodes = nodes
        self._on_node: dict[str, int] = {}
        self.hosts: NodeSet = 0

    def add(self, pod: Pod, node: str, times: int) -> None:
        before = self._on_node.get(node, 0)
        self._on_node[node] = after = before + times
        if not (before and after):
            self.hosts ^= self._nodes.bit[node]


class DomainTally(Tally):
    """How many pods of the group are in each domain of a topology key."""

    def __init__(self, nodes: NodeIndex, key: str) -> None:
        super().__init__(nodes)
        self._key = key
        self._counted = nodes.with_label(key)
        self._in_domain: dict[str, int] = {}
        self.sizes = Gauge()
        """For each node, the count in its domain."""

    def add(self, pod: Pod, node: str, times: int) -> None:
        super().add(pod, node, times)
        if self._nodes.bit[node] & self._counted:
            self._add_to_domain(node, times)

    def holding(self, count: int) -> NodeSet:
        """The nodes whose domain has at least so many."""
        return self.sizes.at_least(count, self._nodes.all)

    def _add_to_domain(self, node: str, times: int) -> None:
        value = self._nodes.by_name[node].labels[self._key]
        before = self._in_domain.get(value, 0)
        self._in_domain[value] = before + times
        self.sizes.change(self._nodes.domain(self._key, value), before, before + times)


class SpreadTally(DomainTally):
    """A spread constraint counts no terminating pod, and only the pods on some nodes."""

    def add(self, pod: Pod, node: str, times: int) -> None:
        if not (pod.is_terminating and node == pod.spec.node_name):
            super().add(pod, node, times)

    def count_only(self, counted: NodeSet) -> None:
        for node in self._nodes.names((counted ^ self._counted) & self.hosts):
            sign = 1 if self._nodes.bit[node] & counted else -1
            self._add_to_domain(node, sign * self._on_node[node])
        self._counted = counted


_T = TypeVar("_T", bound=Tally)


class Whereabouts:
    """Each pod's node, and the tallies to tell when it changes."""

    def __init__(self, pods: Iterable[Pod]) -> None:
        self._node_of = {pod: pod.spec.node_name for pod in pods}
        self._tallies: defaultdict[Pod, list[Tally]] = defaultdict(list)

    def follow(self, pods: Iterable[Pod], tally: _T) -> _T:
        for pod in pods:
            self._tallies[pod].append(tally)
            if node := self._node_of.get(pod):
                tally.add(pod, node, +1)
        return tally

    def move(self, pod: Pod, node: str | None) -> str | None:
        """Put a pod on a node, or on none. Return where it was."""
        before = self._node_of.pop(pod, None)
        if node:
            self._node_of[pod] = node
        for tally in self._tallies.get(pod, ()):
            if before:
                tally.add(pod, before, -1)
            if node:
                tally.add(pod, node, +1)
        return before
