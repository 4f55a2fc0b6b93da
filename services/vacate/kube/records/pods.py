"""A reconciler holds one of these for every pod of its clusters."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Raw, field, json

from vacate.domain.values import CordonPass
from vacate.kube.records.metadata import Metadata, Trimmed, ready_condition
from vacate.placement.objects import Condition, Owner, Part, Toleration
from vacate.placement.taints import CORDON, tolerates
from vacate.sharing import shared, shared_labels

_CRITICAL_PRIORITY = 2_000_000_000


class _Claim(Part, frozen=True):
    claim_name: str


class _Volume(Part, frozen=True):
    name: str
    empty_dir: dict[str, Any] | None = None
    ephemeral: dict[str, Raw] | None = None
    persistent_volume_claim: _Claim | None = None


class SpecResponder(Part, frozen=True):
    name: str
    priority: int = 0


class _PodSpec(Part, frozen=True):
    node_name: str = ""
    priority: int = 0
    termination_grace_period_seconds: int = 30
    runtime_class_name: str | None = None
    volumes: tuple[_Volume, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    eviction_responders: tuple[SpecResponder, ...] = ()
    scheduling_group: dict[str, Any] | None = None


class _PodStatus(Part, frozen=True):
    phase: str = "Pending"
    start_time: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class _OwnedSpec(Part, frozen=True):
    node_name: dict[str, Raw] | None = field(name="f:nodeName", default=None)


class _Owned(Part, frozen=True):
    spec: _OwnedSpec = field(name="f:spec", default=_OwnedSpec())


class _Manager(Part, frozen=True):
    fields_v1: _Owned = _Owned()


class _PodMetadata(Metadata, frozen=True):
    managed_fields: tuple[_Manager, ...] = ()


class _Pod(Part, frozen=True):
    metadata: _PodMetadata
    spec: _PodSpec
    status: _PodStatus = _PodStatus()


class PodRecord(Trimmed):
    created: datetime
    labels: dict[str, str]
    annotations: dict[str, str]
    owner: Owner | None
    node: str
    phase: str
    started: datetime | None
    ready_since: datetime | None
    deleted_by: datetime | None
    finalizers: tuple[str, ...]
    grace_period_seconds: int
    critical: bool
    runtime_class: str | None
    empty_dirs: tuple[str, ...]
    volume_claims: tuple[str, ...]
    cordon_pass: CordonPass | None
    responders: tuple[SpecResponder, ...]
    in_scheduling_group: bool

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.deleted_by is not None

    @property
    def pinned(self) -> Literal["DaemonSet", "mirror"] | None:
        if "kubernetes.io/config.mirror" in self.annotations:
            return "mirror"
        return "DaemonSet" if self.owner and self.owner.kind == "DaemonSet" else None

    @property
    def replacement_pass(self) -> CordonPass | None:
        """What may get its replacement onto a node that is being drained."""
        is_replaced = self.cordon_pass and self.owner and not self.finished and self.pinned is None
        return self.cordon_pass if is_replaced else None


_decode_pod = json.Decoder(_Pod).decode


def _cordon_pass(pod: _Pod) -> CordonPass | None:
    # A binding leaves no mark in managedFields, so only a pod's maker can own that field.
    if any(manager.fields_v1.spec.node_name is not None for manager in pod.metadata.managed_fields):
        return "nodeName"
    return "toleration" if tolerates(pod.spec.tolerations, CORDON) else None


def read_pod(raw: Raw | bytes) -> PodRecord:
    pod = _decode_pod(raw)
    metadata, spec, ready = pod.metadata, pod.spec, ready_condition(pod.status.conditions)
    is_ready = ready is not None and ready.status == "True"
    return PodRecord(
        *metadata.identity(),
        created=shared(metadata.creation_timestamp),
        labels=shared_labels(metadata.labels),
        annotations=metadata.heeded_annotations(),
        owner=metadata.controller(),
        node=shared(spec.node_name),
        phase=shared(pod.status.phase),
        started=shared(pod.status.start_time),
        ready_since=shared(ready.last_transition_time or metadata.creation_timestamp)
        if ready and is_ready
        else None,
        deleted_by=metadata.deletion_timestamp,
        finalizers=shared(metadata.finalizers),
        grace_period_seconds=min(max(spec.termination_grace_period_seconds, 0), 2**31 - 1),
        critical=spec.priority >= _CRITICAL_PRIORITY,
        runtime_class=spec.runtime_class_name,
        empty_dirs=shared(tuple(volume.name for volume in spec.volumes if volume.empty_dir is not None)),
        volume_claims=tuple(
            claim.claim_name
            if (claim := volume.persistent_volume_claim)
            else f"{metadata.name}-{volume.name}"
            for volume in spec.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        ),
        cordon_pass=_cordon_pass(pod),
        responders=spec.eviction_responders,
        in_scheduling_group=spec.scheduling_group is not None,
    )
