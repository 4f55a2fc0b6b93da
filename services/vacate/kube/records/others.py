"""Nodes, workloads, volume attachments and claims, of which only a few fields are read."""

from datetime import datetime
from typing import Any

from msgspec import Raw, json

from vacate.kube.records.metadata import Metadata, Trimmed, ready_condition
from vacate.placement.objects import Condition, Owner, Part


class _Spec(Part, frozen=True):
    unschedulable: bool = False
    replicas: int = 1
    min_ready_seconds: int = 0
    node_name: str = ""
    source: dict[str, Any] = {}  # noqa: RUF012
    volume_name: str = ""


class _Status(Part, frozen=True):
    conditions: tuple[Condition, ...] = ()


class _Object(Part, frozen=True):
    metadata: Metadata
    spec: _Spec = _Spec()
    status: _Status = _Status()


_decode = json.Decoder(_Object).decode


def read_name(raw: Raw | bytes) -> Trimmed:
    return Trimmed(*_decode(raw).metadata.identity())


def read_bound_volume(raw: Raw | bytes) -> str:
    return _decode(raw).spec.volume_name


class NodeRecord(Trimmed):
    created: datetime
    labels: dict[str, str]
    annotations: dict[str, str]
    unschedulable: bool
    ready: bool
    # Its kubelet has stopped reporting, as opposed to reporting a fault.
    silent: bool

    @property
    def zone(self) -> str:
        return self.labels.get("topology.kubernetes.io/zone", "")


def read_node(raw: Raw | bytes) -> NodeRecord:
    node = _decode(raw)
    metadata, ready = node.metadata, ready_condition(node.status.conditions)
    return NodeRecord(
        *metadata.identity(),
        created=metadata.creation_timestamp,
        labels=metadata.labels,
        annotations=metadata.heeded_annotations(),
        unschedulable=node.spec.unschedulable,
        ready=ready is not None and ready.status == "True",
        silent=ready is not None and ready.status == "Unknown",
    )


class WorkloadRecord(Trimmed):
    """A Deployment, ReplicaSet or StatefulSet."""

    owner: Owner | None
    replicas: int
    min_ready_seconds: int


def read_workload(raw: Raw | bytes) -> WorkloadRecord:
    found = _decode(raw)
    spec = found.spec
    return WorkloadRecord(
        *found.metadata.identity(), found.metadata.controller(), spec.replicas, spec.min_ready_seconds
    )


class AttachmentRecord(Trimmed):
    node: str
    volume: str


def read_attachment(raw: Raw | bytes) -> AttachmentRecord:
    found = _decode(raw)
    volume = found.spec.source.get("persistentVolumeName") or ""
    return AttachmentRecord(*found.metadata.identity(), found.spec.node_name, volume)
