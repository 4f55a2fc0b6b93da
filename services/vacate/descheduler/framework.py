"""What a plugin is written against.

A plugin is the model of its own `args`, with a method for each extension point that it serves. Other packages
register theirs in the entry point group `vacate.descheduler.plugins`, under the name that policies use.
"""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.ledger import Ledger
from vacate.descheduler.schema import IncludeExclude, LabelSelector, Section
from vacate.placement.objects import Object
from vacate.placement.pods import Pod
from vacate.placement.selectors import Selector

PREFER_NO_EVICTION = "descheduler.alpha.kubernetes.io/prefer-no-eviction"
_QOS_ORDER = {"BestEffort": 0, "Burstable": 1, "Guaranteed": 2}


@dataclass(frozen=True)
class Needs:
    """What must be fetched before a cycle: kinds for the snapshot, and Prometheus queries."""

    kinds: frozenset[type[Object]] = frozenset()
    queries: frozenset[str] = frozenset()

    def __or__(self, other: "Needs") -> "Needs":
        return Needs(self.kinds | other.kinds, self.queries | other.queries)


class Plugin(Section):
    def needs(self) -> Needs:
        """Anything beyond nodes, pods, namespaces and RuntimeClasses."""
        return Needs()


class Evictor(Plugin):
    """Serves `filter` and `preEvictionFilter`. Each method returns why the pod must stay, or None."""

    def check(self, cluster: Cluster) -> None:
        """Raise VacateError to stop the cycle before it begins."""

    def filter(self, pod: Pod, cluster: Cluster) -> str | None:
        return None

    def pre_eviction_filter(self, pod: Pod, cluster: Cluster) -> str | None:
        return None


class Strategy(Plugin):
    otherwise: ClassVar[str] = "the plugin did not select it"
    """The explanation for a pod about which the plugin noted nothing."""

    @abstractmethod
    def run(self, turn: "Turn") -> None:
        """Choose pods with `turn.evict`. A VacateError ends this plugin's turn and is reported."""


class Deschedule(Strategy):
    """Serves `deschedule`: judges pods one by one."""


class Balance(Strategy):
    """Serves `balance`: judges how pods are spread, after every profile's deschedule plugins."""


class Scoped(Section):
    """The arguments by which most strategies are confined to some pods."""

    namespaces: IncludeExclude = IncludeExclude.model_validate({})
    label_selector: LabelSelector = Selector()


@dataclass
class Gate:
    """A profile's evictor plugins. The cluster stands still during a cycle, so each is asked once a pod."""

    filters: Sequence[Evictor]
    pre_eviction_filters: Sequence[Evictor]
    spared: Mapping[str, str]
    _filtered: dict[Pod, str | None] = field(default_factory=dict)
    _prefiltered: dict[Pod, str | None] = field(default_factory=dict)

    def filter(self, pod: Pod, cluster: Cluster) -> str | None:
        if pod not in self._filtered:
            objections = (plugin.filter(pod, cluster) for plugin in self.filters)
            self._filtered[pod] = _first(objections) or self.spared.get(pod.metadata.uid)
        return self._filtered[pod]

    def pre_eviction_filter(self, pod: Pod, cluster: Cluster) -> str | None:
        if pod not in self._prefiltered:
            objections = (plugin.pre_eviction_filter(pod, cluster) for plugin in self.pre_eviction_filters)
            self._prefiltered[pod] = _first(objections)
        return self._prefiltered[pod]


def _first(objections: Iterable[str | None]) -> str | None:
    return next(filter(None, objections), None)


@dataclass
class Turn:
    """One strategy's part in a cycle."""

    cluster: Cluster
    profile: str
    plugin: str
    _gate: Gate
    _ledger: Ledger
    _asked_about: Pod | None
    note: str | None = None
    """The last word on the pod that the user asked about."""
    _chose_it: bool = False

    def pods(self, scope: Scoped, *, finished: bool = False) -> Iterator[Pod]:
        """The pods in scope, by node and name. Succeeded and Failed pods are left out unless asked for."""
        namespaces, selector = scope.namespaces, scope.label_selector
        for pods in self.cluster.pods_by_node.values():
            for pod in pods:
                if not finished and pod.is_finished:
                    self.explain(pod, "it has finished")
                elif (namespaces.include or namespaces.exclude) and not namespaces.admits(pod.namespace):
                    self.explain(pod, "its namespace is left out by `namespaces`")
                elif selector.requirements and not selector.matches(pod.labels):
                    self.explain(pod, "its labels do not match the plugin's labelSelector")
                else:
                    yield pod

    def passes_filter(self, pod: Pod) -> bool:
        return self._ledger.is_underway(pod) or self.accepts(pod, self._gate.filter(pod, self.cluster))

    def is_evictable(self, pod: Pod) -> bool:
        """Whether the pod passes both `filter` and `preEvictionFilter`."""
        return self._ledger.is_underway(pod) or (
            self.passes_filter(pod) and self.accepts(pod, self._gate.pre_eviction_filter(pod, self.cluster))
        )

    def evict(self, pod: Pod, reason: str) -> bool:
        """Choose the pod if the evictor plugins and the limits allow. True means that it is leaving."""
        if not self.is_evictable(pod):
            self.explain(pod, f"{reason}, but {self.note}")
            return False
        refusal = self._ledger.enter(pod, self.profile, self.plugin, reason)
        self.explain(pod, f"{reason}, but {refusal}" if refusal else f"chosen: {reason}")
        self._chose_it |= refusal is None and pod is self._asked_about
        return refusal is None

    def is_leaving(self, pod: Pod) -> bool:
        """Whether the pod was chosen earlier in this cycle, or has an open eviction."""
        return self._ledger.is_leaving(pod)

    def cheapest_first(self, pod: Pod) -> tuple[bool, int, int, bool]:
        """A sort key for when only some pods need go. One that is leaving anyway costs nothing."""
        qos = _QOS_ORDER.get(pod.status.qos_class, 1)
        return (
            not self.is_leaving(pod),
            pod.spec.priority,
            qos,
            PREFER_NO_EVICTION in pod.metadata.annotations,
        )

    def accepts(self, pod: Pod, objection: str | None) -> bool:
        """Whether there is no objection. One that there is becomes the pod's explanation."""
        if objection:
            self.explain(pod, objection)
        return not objection

    def explain(self, pod: Pod, text: str) -> None:
        if pod is self._asked_about and not self._chose_it:
            self.note = text

    def explain_node(self, node: str, text: str) -> None:
        if self._asked_about and self._asked_about.spec.node_name == node:
            self.explain(self._asked_about, text)
