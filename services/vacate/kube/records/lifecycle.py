"""Eviction and EvictionRequest objects."""

from typing import Any

from msgspec import Raw, json

from vacate.kube.records.metadata import Metadata, Trimmed
from vacate.placement.objects import Part
from vacate.sharing import shared, shared_labels

EVICTION_ID = "vacate.dev/eviction-id"


class _Manager(Part, frozen=True):
    manager: str = ""


class _Managed(Metadata, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Reference(Part, frozen=True):
    name: str = ""
    uid: str = ""


class _Target(Part, frozen=True):
    pod: _Reference = _Reference()


class _LifecycleSpec(Part, frozen=True):
    target: _Target = _Target()
    requester: str = ""
    intent: str = ""


class _Lifecycle(Part, frozen=True):
    metadata: _Managed
    spec: _LifecycleSpec = _LifecycleSpec()
    status: Raw = Raw(b"{}")


class LifecycleRecord(Trimmed):
    """An Eviction or an EvictionRequest. Its status stays JSON until it is needed."""

    generation: int
    # The label that differs from object to object stands apart, so that they can share the rest.
    eviction_id: str | None
    labels: dict[str, str]
    deleting: bool
    pod: str
    pod_uid: str
    requester: str
    intent: str
    written_by_kubernetes: bool
    status_json: bytes

    def status(self) -> dict[str, Any]:
        return json.decode(self.status_json) or {}


# The field managers of Kubernetes' controller: its own name when it applies, and otherwise its process's.
_KUBERNETES = ("kube-controller-manager", "evictionrequest-controller")
_decode_lifecycle = json.Decoder(_Lifecycle).decode


def read_lifecycle(raw: Raw | bytes) -> LifecycleRecord:
    found = _decode_lifecycle(raw)
    metadata, spec = found.metadata, found.spec
    return LifecycleRecord(
        *metadata.identity(),
        generation=metadata.generation,
        eviction_id=metadata.labels.pop(EVICTION_ID, None),
        labels=shared_labels(metadata.labels),
        deleting=metadata.deletion_timestamp is not None,
        pod=spec.target.pod.name,
        pod_uid=spec.target.pod.uid,
        requester=spec.requester,
        intent=spec.intent,
        written_by_kubernetes=any(entry.manager in _KUBERNETES for entry in metadata.managed_fields),
        # Those that were written in the same second are mostly the same. A large one is not worth keeping.
        status_json=shared(bytes(found.status)) if len(found.status) < 1000 else bytes(found.status),
    )
