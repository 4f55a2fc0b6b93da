"""Kubernetes objects other than pods, trimmed to the fields that placement and descheduling read.

They are frozen, and selectors, terms and taints are hashable, so pods of one template share cached answers.
"""

from datetime import datetime
from functools import lru_cache
from typing import Annotated

from msgspec import Meta, Struct

from vacate.placement.quantities import Quantity
from vacate.placement.selectors import Requirement, Selector

Time = Annotated[datetime, Meta(tz=True)]


class Part(Struct, frozen=True, rename="camel", gc=False):
    """JSON holds no cycles, so the garbage collector need not visit these."""


class Expression(Part, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    @property
    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values)


class LabelSelector(Part, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()

    def __hash__(self) -> int:
        return hash((frozenset(self.match_labels.items()), self.match_expressions))

    @property
    def selector(self) -> Selector:
        return _selector(self)


@lru_cache(maxsize=65536)
def _selector(source: LabelSelector) -> Selector:
    # Not validated: the server accepted it, perhaps under older rules.
    labels = [Requirement(key, "In", (value,)) for key, value in source.match_labels.items()]
    return Selector.of(labels + [expression.requirement for expression in source.match_expressions])


class NodeSelectorTerm(Part, frozen=True):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Part, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class Owner(Part, frozen=True):
    kind: str
    name: str
    uid: str = ""
    controller: bool = False
    api_version: str = ""

    @property
    def is_custom(self) -> bool:
        """Some custom resources share a kind's name with a built-in one, whose groups have no dot."""
        return "." in self.api_version


class Metadata(Part, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()
    creation_timestamp: Time | None = None
    deletion_timestamp: Time | None = None


class Object(Part, frozen=True):
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def namespace(self) -> str:
        return self.metadata.namespace

    @property
    def labels(self) -> dict[str, str]:
        return self.metadata.labels

    @property
    def key(self) -> str:
        """`namespace/name`, or the name alone outside namespaces."""
        metadata = self.metadata
        return f"{metadata.namespace}/{metadata.name}" if metadata.namespace else metadata.name


class Condition(Part, frozen=True):
    type: str
    status: str = ""
    reason: str = ""
    last_transition_time: Time | None = None


class Taint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(Part, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class NodeSpec(Part, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class NodeStatus(Part, frozen=True):
    capacity: dict[str, Quantity] = {}
    allocatable: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Namespace(Object, frozen=True):
    pass


class PriorityClass(Object, frozen=True):
    value: int = 0


class Overhead(Part, frozen=True):
    pod_fixed: dict[str, Quantity] = {}


class Scheduling(Part, frozen=True):
    node_selector: dict[str, str] = {}
    tolerations: tuple[Toleration, ...] = ()


class RuntimeClass(Object, frozen=True):
    overhead: Overhead = Overhead()
    scheduling: Scheduling = Scheduling()


class ClaimSpec(Part, frozen=True):
    volume_name: str = ""
    storage_class_name: str | None = None


class PersistentVolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class VolumeNodeAffinity(Part, frozen=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(Part, frozen=True):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None


class PodDisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()


class NodeMetrics(Object, frozen=True):
    usage: dict[str, Quantity] = {}


class ContainerMetrics(Part, frozen=True):
    usage: dict[str, Quantity] = {}


class PodMetrics(Object, frozen=True):
    containers: tuple[ContainerMetrics, ...] | None = None
