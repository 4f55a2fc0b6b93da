"""Which pod is on which node, with the indexes that every placement rule reads."""

from functools import cached_property

from vacate.placement.capacity import Capacity
from vacate.placement.nodes import NodeIndex
from vacate.placement.peers import PodIndex
from vacate.placement.snapshot import Snapshot


class Layout:
    def __init__(self, snapshot: Snapshot, nodes: NodeIndex | None = None) -> None:
        self.snapshot = snapshot
        self.nodes = NodeIndex(snapshot.nodes.values()) if nodes is None else nodes
        self.active = [
            pod
            for pod in snapshot.pods.values()
            if pod.spec.node_name in snapshot.nodes and not pod.is_finished
        ]
        """The pods that took up room on a node when the snapshot was made."""

    @cached_property
    def peers(self) -> PodIndex:
        return PodIndex(self.active, self.snapshot.namespaces)

    @cached_property
    def capacity(self) -> Capacity:
        return Capacity(self.nodes, self.active)
