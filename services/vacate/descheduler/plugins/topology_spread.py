"""RemovePodsViolatingTopologySpreadConstraint: the fewest moves that bring domains within `maxSkew`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

from pydantic import Field

from vacate.descheduler.framework import Balance, Scoped, Turn
from vacate.placement.neighbours import nodes_counted_for_spread
from vacate.placement.nodes import NodeSet, union
from vacate.placement.peers import spread_selector
from vacate.placement.pods import NodeAffinity, Pod
from vacate.placement.selectors import Selector


@dataclass(frozen=True)
class _Spread:
    """A constraint, with everything that it takes from the pod that carries it."""

    namespace: str
    selector: Selector
    key: str
    max_skew: int
    nodes: NodeSet


class RemovePodsViolatingTopologySpreadConstraint(Scoped, Balance):
    otherwise: ClassVar[str] = "no spread constraint of the listed kinds needs it to move"

    constraints: list[Literal["DoNotSchedule", "ScheduleAnyway"]] = Field(default_factory=list)
    topology_balance_node_fit: bool = True

    def run(self, turn: Turn) -> None:
        cluster = turn.cluster
        pods = [pod for pod in turn.pods(self) if turn.passes_filter(pod)]
        kinds = self.constraints or ["DoNotSchedule"]
        spreads = dict.fromkeys(
            _Spread(
                pod.namespace,
                selector,
                constraint.topology_key,
                constraint.max_skew,
                cluster.in_scope & nodes_counted_for_spread(constraint, pod.spec, cluster.nodes),
            )
            for pod in pods
            for constraint in pod.spec.topology_spread_constraints
            if constraint.when_unsatisfiable in kinds
            and (selector := spread_selector(pod, constraint)) is not None
        )
        counted = {pod for pod in pods if not pod.is_terminating}
        for spread in spreads:
            domains = defaultdict(list)
            for pod in cluster.peers.selected(spread.namespace, spread.selector):
                if (
                    pod in counted
                    and (value := cluster.nodes.label(pod.spec.node_name, spread.key)) is not None
                ):
                    domains[value].append(pod)
            if domains:
                self._balance(spread, domains, turn)

    def _balance(self, spread: _Spread, domains: dict[str, list[Pod]], turn: Turn) -> None:
        nodes = turn.cluster.nodes
        occupied = sum(1 for value in domains if nodes.domain(spread.key, value) & spread.nodes)
        empty = nodes.count_domains(spread.key, spread.nodes) - occupied
        sizes = [len(pods) for pods in domains.values()]
        skew = max(sizes) - (0 if empty else min(sizes))
        if skew <= spread.max_skew:
            return
        average = sum(sizes) / (len(domains) + empty)
        full = union(
            nodes.domain(spread.key, value) for value, pods in domains.items() if len(pods) >= average
        )
        fits = {
            pod: turn.cluster.fits_elsewhere(pod, spread.nodes & ~full)
            for pods in domains.values()
            for pod in pods
        }

        def first_to_move(pod: Pod) -> tuple[object, ...]:
            is_choosy = bool(pod.spec.node_selector) or pod.spec.affinity.node_affinity != NodeAffinity()
            return not fits[pod], not turn.is_leaving(pod), is_choosy, turn.cheapest_first(pod)

        # Empty domains beyond one for each pod could receive nothing, and there may be thousands.
        queues: list[list[Pod]] = [[] for _ in range(min(empty, sum(sizes)))]
        queues += sorted(
            (sorted(domains[value], key=first_to_move) for value in sorted(domains)),
            key=lambda pods: (len(pods), sum(map(turn.is_leaving, pods))),
        )
        reason = f"its group's skew over {spread.key} is {skew}, above maxSkew {spread.max_skew}"
        for pod in _moves(queues, average, spread.max_skew):
            if fits[pod] or not self.topology_balance_node_fit:
                turn.evict(pod, reason)
            else:
                turn.explain(pod, f"{reason}, but it fits on no node of a smaller domain")


def _moves(domains: list[list[Pod]], average: float, max_skew: int) -> Iterator[Pod]:
    """Pair the largest domains with the smallest, working inward. `domains` is sorted by size."""
    small, large = 0, len(domains) - 1
    while small < large:
        if len(domains[large]) <= average:
            large -= 1
        source, target = domains[large], domains[small]
        excess_skew = len(source) - len(target) - max_skew
        count = math.ceil(min(len(source) - average, average - len(target), excess_skew / 2))
        if count <= 0:
            small += 1
            continue
        yield from source[:count]
        target += source[:count]
        del source[:count]
