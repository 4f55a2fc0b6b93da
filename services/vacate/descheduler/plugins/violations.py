"""The strategies for pods that the scheduler would no longer put where they are."""

from collections import defaultdict
from functools import cache
from typing import ClassVar, Literal, Self

from pydantic import Field, model_validator

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.framework import Deschedule, Scoped, Turn
from vacate.descheduler.schema import Names
from vacate.placement.nodes import NodeSet
from vacate.placement.objects import Taint
from vacate.placement.pods import REQUIRED, Pod, PodAffinityTerm, Preference
from vacate.placement.taints import tolerates


class RemovePodsViolatingNodeTaints(Scoped, Deschedule):
    otherwise: ClassVar[str] = "it tolerates every taint of its node that counts"

    include_prefer_no_schedule: bool = False
    excluded_taints: Names
    included_taints: list[str] | None = None

    @model_validator(mode="after")
    def _one_list(self) -> Self:
        if self.excluded_taints and self.included_taints:
            raise ValueError("set includedTaints or excludedTaints, not both")
        return self

    def run(self, turn: Turn) -> None:
        counted = {
            name: [taint for taint in node.spec.taints if self._counts(taint)]
            for name, node in turn.cluster.snapshot.nodes.items()
        }
        for pod in turn.pods(self):
            for taint in counted[pod.spec.node_name]:
                if not tolerates(pod.spec.tolerations, taint):
                    turn.evict(pod, f"it does not tolerate its node's taint {taint}")
                    break

    def _counts(self, taint: Taint) -> bool:
        spellings = {taint.key, f"{taint.key}={taint.value}"} if taint.value else {taint.key}
        soft = self.include_prefer_no_schedule and taint.effect == "PreferNoSchedule"
        return (
            (taint.effect == "NoSchedule" or soft)
            and spellings.isdisjoint(self.excluded_taints)
            and (self.included_taints is None or not spellings.isdisjoint(self.included_taints))
        )


class RemovePodsViolatingNodeAffinity(Scoped, Deschedule):
    otherwise: ClassVar[str] = "it has no node affinity of the listed types that another node meets better"

    node_affinity_type: list[
        Literal[
            "requiredDuringSchedulingIgnoredDuringExecution",
            "preferredDuringSchedulingIgnoredDuringExecution",
        ]
    ] = Field(min_length=1)

    def run(self, turn: Turn) -> None:
        cluster = turn.cluster

        @cache
        def nodes_by_score(preferences: tuple[Preference, ...]) -> dict[int, NodeSet]:
            scores = {0: cluster.in_scope}
            for preference in preferences:
                meeting = cluster.nodes.matching_term(preference.preference)
                split: defaultdict[int, NodeSet] = defaultdict(int)
                for score, nodes in scores.items():
                    split[score] |= nodes & ~meeting
                    split[score + preference.weight] |= nodes & meeting
                scores = {score: nodes for score, nodes in split.items() if nodes}
            return scores

        for kind in self.node_affinity_type:
            for pod in turn.pods(self):
                affinity, own = pod.spec.affinity.node_affinity, cluster.nodes.bit[pod.spec.node_name]
                if kind == REQUIRED:
                    if affinity.required is not None and not own & cluster.nodes.wanted_by(pod.spec):
                        self._move(turn, pod, "its node no longer meets its required node affinity")
                elif affinity.preferred:
                    scores = nodes_by_score(affinity.preferred)
                    here, best = next(score for score, nodes in scores.items() if nodes & own), max(scores)
                    if here < best:
                        self._move(
                            turn, pod, f"its preferred node affinity scores {here} here, {best} elsewhere"
                        )

    def _move(self, turn: Turn, pod: Pod, reason: str) -> None:
        if turn.cluster.nodes_fitting(pod) & turn.cluster.in_scope:
            turn.evict(pod, reason)
        else:
            turn.explain(pod, f"{reason}, but it fits on no node")


class RemovePodsViolatingInterPodAntiAffinity(Scoped, Deschedule):
    otherwise: ClassVar[str] = "no pod that stays breaks its required anti-affinity"

    def run(self, turn: Turn) -> None:
        cluster = turn.cluster
        pods = list(turn.pods(self))
        staying = {pod for pod in pods if not pod.is_terminating}

        @cache
        def selected_by_domain(namespace: str, term: PodAffinityTerm) -> dict[tuple[str, str], list[Pod]]:
            groups = defaultdict(list)
            selected = cluster.peers.selected_by_term(namespace, term) & staying
            # Pods leave in this order, so the search from the far end soon meets one that stays.
            for pod in sorted(selected, key=lambda pod: (pod.spec.node_name, pod.key), reverse=True):
                groups[_domain(pod, term, cluster)].append(pod)
            return groups

        holders = [pod for pod in pods if pod.spec.affinity.pod_anti_affinity.required]
        holders.sort(key=lambda pod: (not turn.is_leaving(pod), pod.spec.node_name, turn.cheapest_first(pod)))
        for pod in holders:
            clashes = (
                f"its anti-affinity forbids sharing a {term.topology_key} with {other.key}"
                for term in pod.spec.affinity.pod_anti_affinity.required
                for other in selected_by_domain(pod.namespace, term).get(_domain(pod, term, cluster), ())
                if other is not pod and other in staying
            )
            if (reason := next(clashes, None)) and turn.evict(pod, reason):
                staying.discard(pod)


def _domain(pod: Pod, term: PodAffinityTerm, cluster: Cluster) -> tuple[str, str]:
    """A node without the topology key is a domain of its own."""
    value = cluster.nodes.label(pod.spec.node_name, term.topology_key)
    return ("node", pod.spec.node_name) if value is None else ("label", value)
