"""LowNodeUtilization spreads load off busy nodes. HighNodeUtilization empties idle ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.framework import Balance, Needs, Turn
from vacate.descheduler.schema import Count, IncludeExclude, Section
from vacate.descheduler.usage import METRIC_RESOURCE, Usage, measured_usage, queried_usage, requested_usage
from vacate.placement.objects import NodeMetrics, PodMetrics
from vacate.placement.pods import Pod
from vacate.placement.quantities import Amounts, add_to
from vacate.placement.taints import ALL_EFFECTS

Percentages = Mapping[str, float]
Thresholds = Annotated[dict[str, Annotated[float, Field(ge=0, le=100)]], Field(min_length=1)]


@dataclass(frozen=True)
class _Node:
    name: str
    is_cordoned: bool
    capacity: Amounts
    used: Amounts

    def percent(self, resource: str) -> float:
        capacity = self.capacity.get(resource)
        return self.used[resource] / capacity * 100 if capacity else 0

    def is_above(self, thresholds: Percentages) -> bool:
        return any(self.percent(resource) > limit for resource, limit in thresholds.items())

    def headroom(self, thresholds: Percentages) -> Amounts:
        """What is left below the thresholds. A resource without one may be filled."""
        left = {}
        for resource, used in self.used.items():
            capacity = self.capacity.get(resource, 0)
            limit = int(thresholds[resource] * 0.01 * capacity) if resource in thresholds else capacity
            left[resource] = limit - used
        return left

    def describe(self, thresholds: Percentages) -> str:
        return ", ".join(
            f"{name} {self.percent(name):.0f}% against {limit:.3g}%" for name, limit in thresholds.items()
        )


def _nodes(cluster: Cluster, usage: Usage) -> list[_Node]:
    """The least used first."""
    nodes = (
        _Node(
            name,
            cluster.snapshot.nodes[name].spec.unschedulable,
            cluster.capacity.allocatable[name] | {METRIC_RESOURCE: 100},
            used,
        )
        for name, used in usage.of_node.items()
    )
    return sorted(nodes, key=lambda node: sum(node.used.values()))


class _Destinations:
    """The nodes that take the load, and their room, counted together."""

    def __init__(self, nodes: list[_Node], thresholds: Percentages, cluster: Cluster) -> None:
        self.nodes = cluster.nodes.named(node.name for node in nodes)
        self.room: Amounts = {}
        for node in nodes:
            add_to(self.room, node.headroom(thresholds))


class _Utilization(Balance):
    thresholds: Thresholds
    number_of_nodes: int = 0
    evictable_namespaces: IncludeExclude = IncludeExclude.model_validate({})

    @field_validator("evictable_namespaces")
    @classmethod
    def _exclude_only(cls, namespaces: IncludeExclude) -> IncludeExclude:
        if namespaces.include:
            raise ValueError("this plugin can only exclude namespaces")
        return namespaces

    def _resources(self) -> list[str]:
        return list(dict.fromkeys([*self.thresholds, "cpu", "memory", "pods"]))

    def _has_enough(self, underused: list[_Node], turn: Turn) -> bool:
        needed = max(self.number_of_nodes, 0) + 1
        if len(underused) < needed:
            turn.note = f"{len(underused)} nodes are underused, and the plugin acts from {needed}"
        return len(underused) >= needed

    def _objection(self, pod: Pod) -> str | None:
        if not self.evictable_namespaces.admits(pod.namespace):
            return "its namespace is left out by evictableNamespaces"
        return None

    def _unload(
        self,
        node: _Node,
        reason: str,
        destinations: _Destinations,
        usage: Usage,
        turn: Turn,
        *,
        down_to: Percentages | None = None,
        most_pods: int | None = None,
    ) -> None:
        headroom = node.headroom(down_to or {})
        taken = 0
        for pod in sorted(turn.cluster.unfinished_on(node.name), key=turn.cheapest_first):
            if down_to is not None and min(headroom.values()) >= 0:
                turn.explain(pod, "the pods ahead of it bring its node down to targetThresholds")
            elif min(destinations.room.values()) <= 0:
                turn.explain(pod, "the nodes that would take it have no room left")
            elif taken == most_pods:
                turn.explain(pod, f"at most {most_pods} of a node's pods go in one cycle")
            elif not destinations.nodes & turn.cluster.nodes.tolerated_by(pod.spec, ALL_EFFECTS):
                turn.explain(pod, "every node that would take it has a taint that it does not tolerate")
            elif (freed := usage.of_pod(pod) if usage.of_pod else {}) is None:
                turn.explain(pod, "the metrics API has no data on it")
            elif turn.accepts(pod, self._objection(pod)) and turn.evict(pod, reason):
                taken += 1
                relief = {resource: freed.get(resource, 0) for resource in usage.resources}
                add_to(headroom, relief)
                add_to(destinations.room, relief, -1)


class Query(Section):
    query: str = Field(min_length=1)


class MetricsUtilization(Section):
    metrics_server: bool = False
    source: Literal["KubernetesMetrics", "Prometheus"] | None = None
    prometheus: Query | None = None

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.metrics_server == (self.source is not None):
            raise ValueError("set either source or the older metricsServer: true")
        if (self.source == "Prometheus") != (self.prometheus is not None):
            raise ValueError("prometheus.query and source: Prometheus go together")
        return self


class EvictionLimits(Section):
    node: Count | None = None


class LowNodeUtilization(_Utilization):
    target_thresholds: Thresholds
    use_deviation_thresholds: bool = False
    metrics_utilization: MetricsUtilization | None = None
    eviction_limits: EvictionLimits = Field(default_factory=EvictionLimits)

    @model_validator(mode="after")
    def _thresholds_agree(self) -> Self:
        if self.thresholds.keys() != self.target_thresholds.keys():
            raise ValueError("thresholds and targetThresholds must name the same resources")
        for resource, low in self.thresholds.items():
            if low > self.target_thresholds[resource] and not self.use_deviation_thresholds:
                raise ValueError(f"thresholds.{resource} is above targetThresholds.{resource}")
        if self.needs().queries and list(self.thresholds) != [METRIC_RESOURCE]:
            raise ValueError(f"with Prometheus, the thresholds must name {METRIC_RESOURCE} and nothing else")
        return self

    def needs(self) -> Needs:
        if self.metrics_utilization is None:
            return Needs()
        if prometheus := self.metrics_utilization.prometheus:
            return Needs(queries=frozenset([prometheus.query]))
        return Needs(kinds=frozenset([NodeMetrics, PodMetrics]))

    def run(self, turn: Turn) -> None:
        usage = self._usage(turn.cluster)
        nodes = _nodes(turn.cluster, usage)
        low, high = self._bounds(nodes)
        underused = [node for node in nodes if not node.is_cordoned and not node.is_above(low)]
        if not self._has_enough(underused, turn):
            return
        destinations = _Destinations(underused, high, turn.cluster)
        most_pods = self.eviction_limits.node
        if most_pods is None and usage.of_pod is None:
            most_pods = 1  # the effect of an eviction on the query cannot be predicted
        for node in reversed(nodes):
            if node.is_above(high):
                reason = f"its node is overused ({node.describe(high)})"
                self._unload(node, reason, destinations, usage, turn, down_to=high, most_pods=most_pods)
            else:
                turn.explain_node(node.name, f"its node is not overused ({node.describe(high)})")

    def _usage(self, cluster: Cluster) -> Usage:
        if self.metrics_utilization is None:
            return requested_usage(cluster, self._resources())
        if prometheus := self.metrics_utilization.prometheus:
            return queried_usage(cluster, prometheus.query)
        return measured_usage(cluster, self._resources())

    def _bounds(self, nodes: list[_Node]) -> tuple[Percentages, Percentages]:
        if not self.use_deviation_thresholds:
            return self.thresholds, self.target_thresholds
        average = {
            resource: fmean(percentages)
            for resource in self.thresholds
            if (percentages := [node.percent(resource) for node in nodes if resource in node.capacity])
        }
        return (
            {resource: _clamp(mean - self.thresholds[resource]) for resource, mean in average.items()},
            {resource: _clamp(mean + self.target_thresholds[resource]) for resource, mean in average.items()},
        )


def _clamp(percentage: float) -> float:
    return min(max(percentage, 0), 100)


class HighNodeUtilization(_Utilization):
    eviction_modes: list[Literal["OnlyThresholdingResources"]] = Field(default_factory=list)

    def run(self, turn: Turn) -> None:
        usage = requested_usage(turn.cluster, self._resources())
        nodes = _nodes(turn.cluster, usage)
        underused = [node for node in nodes if not node.is_above(self.thresholds)]
        busy = [node for node in nodes if node.is_above(self.thresholds)]
        takers = [node for node in busy if not node.is_cordoned]
        if not self._has_enough(underused, turn):
            return
        if not takers:
            turn.note = "no schedulable node is above the thresholds to take pods"
            return
        for node in busy:
            turn.explain_node(node.name, f"its node is not underused ({node.describe(self.thresholds)})")
        destinations = _Destinations(takers, {}, turn.cluster)
        for node in underused:
            reason = f"its node is underused ({node.describe(self.thresholds)})"
            self._unload(node, reason, destinations, usage, turn)

    def _objection(self, pod: Pod) -> str | None:
        containers = pod.spec.containers + pod.spec.init_containers
        if self.eviction_modes and all(
            self.thresholds.keys().isdisjoint(c.resources.requests) for c in containers
        ):
            return "it requests no resource that has a threshold (OnlyThresholdingResources)"
        return super()._objection(pod)
