"""A cluster's objects at one moment, decoded from Kubernetes' JSON."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from vacate.errors import VacateError
from vacate.placement.objects import (
    Namespace,
    Node,
    NodeMetrics,
    Object,
    PersistentVolume,
    PersistentVolumeClaim,
    PodDisruptionBudget,
    PodMetrics,
    PriorityClass,
    RuntimeClass,
)
from vacate.placement.pods import Pod

LIST_PATHS: dict[type[Object], str] = {
    Node: "/api/v1/nodes",
    Pod: "/api/v1/pods",
    Namespace: "/api/v1/namespaces",
    PersistentVolumeClaim: "/api/v1/persistentvolumeclaims",
    PersistentVolume: "/api/v1/persistentvolumes",
    RuntimeClass: "/apis/node.k8s.io/v1/runtimeclasses",
    PriorityClass: "/apis/scheduling.k8s.io/v1/priorityclasses",
    PodDisruptionBudget: "/apis/policy/v1/poddisruptionbudgets",
    NodeMetrics: "/apis/metrics.k8s.io/v1beta1/nodes",
    PodMetrics: "/apis/metrics.k8s.io/v1beta1/pods",
}
"""Where an API server lists each kind that a snapshot holds."""

_DECODERS = {kind.__name__: msgspec.json.Decoder(kind) for kind in LIST_PATHS}


class _Item(msgspec.Struct):
    kind: str


class _List(_Item):
    items: list[msgspec.Raw] | None = None


@dataclass(frozen=True)
class Snapshot:
    """Each mapping is keyed and sorted by `Object.key`, so the order of the input changes no result."""

    nodes: Mapping[str, Node]
    pods: Mapping[str, Pod]
    namespaces: Mapping[str, Namespace]
    claims: Mapping[str, PersistentVolumeClaim]
    volumes: Mapping[str, PersistentVolume]
    runtime_classes: Mapping[str, RuntimeClass]
    priority_classes: Mapping[str, PriorityClass]
    budgets: Mapping[str, PodDisruptionBudget]
    node_metrics: Mapping[str, NodeMetrics]
    pod_metrics: Mapping[str, PodMetrics]

    @classmethod
    def from_json(cls, *documents: bytes | bytearray) -> Self:
        """Read v1 Lists, or list responses such as a PodList, whole or in pages. Other kinds are skipped."""
        found: defaultdict[type[Object], dict[str, Any]] = defaultdict(dict)
        for document in documents:
            for item in _decode(document):
                found[type(item)][item.key] = item

        def of(kind: type[Object]) -> dict[str, Any]:
            return dict(sorted(found[kind].items()))

        return cls(
            nodes=of(Node),
            pods=of(Pod),
            namespaces=of(Namespace),
            claims=of(PersistentVolumeClaim),
            volumes=of(PersistentVolume),
            runtime_classes=of(RuntimeClass),
            priority_classes=of(PriorityClass),
            budgets=of(PodDisruptionBudget),
            node_metrics=of(NodeMetrics),
            pod_metrics=of(PodMetrics),
        )


def _decode(document: bytes | bytearray) -> Iterable[Object]:
    where = "not a Kubernetes list in JSON"
    try:
        listing = msgspec.json.decode(document, type=_List)
        if not listing.kind.endswith("List"):
            raise VacateError(f"{where}: its kind is {listing.kind!r}")
        # The items of a typed list, such as a PodList, do not name their kind.
        common_kind = listing.kind.removesuffix("List")
        for position, raw in enumerate(listing.items or ()):
            where = f"items[{position}]"
            if decoder := _DECODERS.get(common_kind or msgspec.json.decode(raw, type=_Item).kind):
                yield decoder.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise VacateError(f"{where}: {error}") from error
