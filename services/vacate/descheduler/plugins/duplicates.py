"""RemoveDuplicates: pods of one owner, with the same images, that crowd one node."""

import math
from collections import defaultdict
from typing import ClassVar

from vacate.descheduler.framework import Balance, Scoped, Turn
from vacate.descheduler.schema import IncludeExclude, Names
from vacate.placement.nodes import union
from vacate.placement.pods import Pod


class RemoveDuplicates(Balance):
    otherwise: ClassVar[str] = "no other evictable pod on its node has the same owner and images"

    namespaces: IncludeExclude = IncludeExclude.model_validate({})
    exclude_owner_kinds: Names

    def run(self, turn: Turn) -> None:
        groups = defaultdict(list)
        for pod in turn.pods(Scoped(namespaces=self.namespaces)):
            owners = frozenset((owner.kind, owner.name) for owner in pod.metadata.owner_references)
            if self.exclude_owner_kinds and pod.owner_kinds.intersection(self.exclude_owner_kinds):
                turn.explain(pod, "its owner's kind is in excludeOwnerKinds")
            elif owners:
                images = tuple(sorted(container.image for container in pod.spec.containers))
                groups[pod.namespace, owners, images].append(pod)
        for pods in groups.values():
            if len({pod.spec.node_name for pod in pods}) < len(pods):
                _thin_out([pod for pod in pods if turn.is_evictable(pod)], turn)


def _thin_out(pods: list[Pod], turn: Turn) -> None:
    nodes = turn.cluster.nodes
    by_node = defaultdict(list)
    for pod in pods:
        by_node[pod.spec.node_name].append(pod)
    crowds = [crowd for crowd in by_node.values() if len(crowd) > 1]
    options = (
        turn.cluster.in_scope & nodes.wanted_by(pod.spec) & nodes.tolerated_by(pod.spec)
        for crowd in crowds
        for pod in crowd
    )
    eligible = union(option for option in options if option.bit_count() > 1).bit_count()
    share = math.ceil(len(pods) / eligible) if eligible else len(pods)
    for crowd in crowds:
        for position, pod in enumerate(sorted(crowd, key=turn.cheapest_first)):
            if position < len(crowd) - share:
                turn.evict(pod, f"its node runs {len(crowd)} such pods, and an even share is {share}")
            else:
                turn.explain(pod, f"it is within its node's even share of {share}")
