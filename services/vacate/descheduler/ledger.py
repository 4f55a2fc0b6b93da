"""The pods chosen in a cycle, kept within the policy's limits."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from vacate.placement.pods import Pod


@dataclass(frozen=True)
class OpenEviction:
    """An eviction that an earlier cycle asked for and that has not ended."""

    namespace: str
    name: str
    uid: str
    node: str


@dataclass(frozen=True)
class Choice:
    namespace: str
    name: str
    uid: str
    node: str
    workload: str | None
    profile: str
    plugin: str
    reason: str


@dataclass(frozen=True)
class Limits:
    per_node: int | None = None
    per_namespace: int | None = None
    total: int | None = None


def workload_of(pod: Pod) -> str | None:
    """`namespace/Kind/name` of the pod's controller. A Deployment stands for all its ReplicaSets."""
    owners = pod.metadata.owner_references
    if not owners:
        return None
    owner = next((owner for owner in owners if owner.controller), owners[0])
    suffix = f"-{pod.labels.get('pod-template-hash')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return f"{pod.namespace}/Deployment/{owner.name.removesuffix(suffix)}"
    return f"{pod.namespace}/{owner.kind}/{owner.name}"


class Ledger:
    def __init__(
        self,
        limits: Limits,
        open_evictions: Collection[OpenEviction],
        open_pods: Iterable[Pod],
        cooling_down: Collection[str],
    ) -> None:
        self.open_pods = set(open_pods)
        self.matched: dict[Pod, Choice] = {}
        """Every pod that a plugin wants gone, open already or not, with the first plugin to say so."""
        self._limits = limits
        self._cooling_down = cooling_down
        self._total = len(open_evictions)
        self._per_node = Counter(eviction.node for eviction in open_evictions)
        self._per_namespace = Counter(eviction.namespace for eviction in open_evictions)

    def is_leaving(self, pod: Pod) -> bool:
        return pod in self.matched or pod in self.open_pods

    def is_underway(self, pod: Pod) -> bool:
        """A pod that is terminating at our request must keep its place, or another would be chosen for it."""
        return pod.is_terminating and pod in self.open_pods

    def enter(self, pod: Pod, profile: str, plugin: str, reason: str) -> str | None:
        """Record the choice, or say why it cannot be made. A pod counts against the limits once."""
        workload, node = workload_of(pod), pod.spec.node_name
        if not self.is_leaving(pod):
            if refusal := self._refusal(pod, workload):
                return refusal
            self._total += 1
            self._per_node[node] += 1
            self._per_namespace[pod.namespace] += 1
        choice = Choice(pod.namespace, pod.name, pod.metadata.uid, node, workload, profile, plugin, reason)
        self.matched.setdefault(pod, choice)
        return None

    def _refusal(self, pod: Pod, workload: str | None) -> str | None:
        if workload in self._cooling_down:
            return f"its workload {workload} is cooling down"
        for key, limit, used in (
            ("maxNoOfPodsToEvictTotal", self._limits.total, self._total),
            ("maxNoOfPodsToEvictPerNode", self._limits.per_node, self._per_node[pod.spec.node_name]),
            (
                "maxNoOfPodsToEvictPerNamespace",
                self._limits.per_namespace,
                self._per_namespace[pod.namespace],
            ),
        ):
            if limit is not None and used >= limit:
                return f"{key} ({limit}) is used up"
        return None
