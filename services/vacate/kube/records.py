"""Kubernetes objects, trimmed to what a reconciler reads. It holds one for every pod of its clusters."""

from datetime import datetime
from sys import intern
from typing import Any

from msgspec import Raw, Struct, field, json

from vacate.placement.objects import Condition, LabelSelector, Owner, Part, Toleration
from vacate.placement.selectors import Selector

_ANNOTATION_DOMAINS = (
    "vacate.dev/",
    "karpenter.sh/do-not",
    "cluster-autoscaler.kubernetes.io/safe",
    "kubernetes.io/config.mirror",
)
_NONE: dict[str, str] = {}
_CRITICAL_PRIORITY = 2_000_000_000
_CORDON_TAINT = "node.kubernetes.io/unschedulable"


class Manager(Part, frozen=True):
    manager: str = ""


class Metadata(Part, frozen=True):
    name: str
    uid: str
    resource_version: str
    creation_timestamp: datetime
    namespace: str = ""
    generation: int = 0
    labels: dict[str, str] = {}  # noqa: RUF012
    annotations: dict[str, str] = {}  # noqa: RUF012
    owner_references: tuple[Owner, ...] = ()
    deletion_timestamp: datetime | None = None
    finalizers: tuple[str, ...] = ()

    def controller(self) -> Owner | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    def identity(self) -> tuple[str, str, str, str]:
        return intern(self.namespace), self.name, self.uid, self.resource_version

    def heeded_annotations(self) -> dict[str, str]:
        return {
            key: value for key, value in self.annotations.items() if key.startswith(_ANNOTATION_DOMAINS)
        } or _NONE


class Trimmed(Struct, gc=False):
    namespace: str
    name: str
    uid: str
    version: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


def _ready(conditions: tuple[Condition, ...]) -> Condition | None:
    return next((condition for condition in conditions if condition.type == "Ready"), None)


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


class _Pod(Part, frozen=True):
    metadata: Metadata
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
    tolerates_cordon: bool
    responders: tuple[SpecResponder, ...]
    in_scheduling_group: bool

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminating(self) -> bool:
        return self.deleted_by is not None


_decode_pod = json.Decoder(_Pod).decode


def read_pod(raw: Raw | bytes) -> PodRecord:
    pod = _decode_pod(raw)
    metadata, spec, ready = pod.metadata, pod.spec, _ready(pod.status.conditions)
    is_ready = ready is not None and ready.status == "True"
    return PodRecord(
        *metadata.identity(),
        created=metadata.creation_timestamp,
        labels={intern(key): intern(value) for key, value in metadata.labels.items()} or _NONE,
        annotations=metadata.heeded_annotations(),
        owner=metadata.controller(),
        node=intern(spec.node_name),
        phase=intern(pod.status.phase),
        started=pod.status.start_time,
        ready_since=(ready.last_transition_time or metadata.creation_timestamp)
        if ready and is_ready
        else None,
        deleted_by=metadata.deletion_timestamp,
        finalizers=metadata.finalizers,
        grace_period_seconds=min(max(spec.termination_grace_period_seconds, 0), 2**31 - 1),
        critical=spec.priority >= _CRITICAL_PRIORITY,
        runtime_class=spec.runtime_class_name,
        empty_dirs=tuple(volume.name for volume in spec.volumes if volume.empty_dir is not None),
        volume_claims=tuple(
            claim.claim_name
            if (claim := volume.persistent_volume_claim)
            else f"{metadata.name}-{volume.name}"
            for volume in spec.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        ),
        tolerates_cordon=any(toleration.key in ("", _CORDON_TAINT) for toleration in spec.tolerations),
        responders=spec.eviction_responders,
        in_scheduling_group=spec.scheduling_group is not None,
    )


class _Spec(Part, frozen=True):
    """The few fields that are read of the other kinds' specs."""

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
    metadata, ready = node.metadata, _ready(node.status.conditions)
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


class _BudgetSpec(Part, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(Part, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0
    disrupted_pods: dict[str, str] = {}  # noqa: RUF012
    conditions: tuple[dict[str, Any], ...] = ()


class _Budget(Part, frozen=True):
    metadata: Metadata
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: BudgetStatus = field(default_factory=BudgetStatus)


class BudgetRecord(Trimmed):
    # None matches no pod.
    selector: Selector | None
    rule: str
    unhealthy_policy: str
    # Whether the status is about today's spec.
    current: bool
    status: BudgetStatus


_decode_budget = json.Decoder(_Budget).decode


def read_budget(raw: Raw | bytes) -> BudgetRecord:
    budget = _decode_budget(raw)
    spec, by_floor = budget.spec, budget.spec.max_unavailable is None
    return BudgetRecord(
        *budget.metadata.identity(),
        selector=spec.selector.selector if spec.selector is not None else None,
        rule=f"minAvailable: {spec.min_available}" if by_floor else f"maxUnavailable: {spec.max_unavailable}",
        unhealthy_policy=spec.unhealthy_pod_eviction_policy,
        current=budget.status.observed_generation >= budget.metadata.generation,
        status=budget.status,
    )


class _Managed(Metadata, frozen=True):
    managed_fields: tuple[Manager, ...] = ()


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
        labels={intern(key): intern(value) for key, value in metadata.labels.items()},
        deleting=metadata.deletion_timestamp is not None,
        pod=spec.target.pod.name,
        pod_uid=spec.target.pod.uid,
        requester=spec.requester,
        intent=spec.intent,
        written_by_kubernetes=any(entry.manager in _KUBERNETES for entry in metadata.managed_fields),
        status_json=bytes(found.status),
    )
