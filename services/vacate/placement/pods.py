"""A pod, trimmed to the fields that placement and descheduling read."""

from msgspec import field

from vacate.placement.objects import (
    Condition,
    LabelSelector,
    NodeSelector,
    NodeSelectorTerm,
    Object,
    Part,
    Time,
    Toleration,
)
from vacate.placement.quantities import Quantity

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Resources(Part, frozen=True):
    requests: dict[str, Quantity] = field(default_factory=dict)


class Port(Part, frozen=True):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = field(default="", name="hostIP")


class Container(Part, frozen=True):
    image: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""

    @property
    def is_sidecar(self) -> bool:
        """Of an init container: whether it keeps running beside the others."""
        return self.restart_policy == "Always"


class ClaimReference(Part, frozen=True):
    claim_name: str


class Volume(Part, frozen=True):
    empty_dir: Part | None = None
    host_path: Part | None = None
    persistent_volume_claim: ClaimReference | None = None


class Preference(Part, frozen=True):
    weight: int
    preference: NodeSelectorTerm


class NodeAffinity(Part, frozen=True):
    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[Preference, ...] = field(default=(), name=PREFERRED)


class PodAffinityTerm(Part, frozen=True):
    """The API server has already merged `matchLabelKeys` and `mismatchLabelKeys` into the selector."""

    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(Part, frozen=True):
    required: tuple[PodAffinityTerm, ...] = field(default=(), name=REQUIRED)


class Affinity(Part, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class SpreadConstraint(Part, frozen=True):
    max_skew: int
    topology_key: str
    when_unsatisfiable: str
    label_selector: LabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class PodSpec(Part, frozen=True):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, Quantity] = field(default_factory=dict)
    runtime_class_name: str = ""
    priority: int = 0
    node_selector: dict[str, str] = field(default_factory=dict)
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[Part, ...] = ()

    @property
    def claim_names(self) -> list[str]:
        return [claim.claim_name for volume in self.volumes if (claim := volume.persistent_volume_claim)]


class StateDetail(Part, frozen=True):
    reason: str = ""
    exit_code: int = 0


class ContainerState(Part, frozen=True):
    waiting: StateDetail | None = None
    terminated: StateDetail | None = None


class ContainerStatus(Part, frozen=True):
    restart_count: int = 0
    state: ContainerState = ContainerState()


class PodStatus(Part, frozen=True):
    phase: str = ""
    reason: str = ""
    qos_class: str = ""
    start_time: Time | None = None
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    ephemeral_container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object, frozen=True, eq=False):
    """Compared and hashed by identity, so that a snapshot's pods are cheap keys."""

    spec: PodSpec
    status: PodStatus = PodStatus()

    @property
    def is_finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_terminating(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def owner_kinds(self) -> set[str]:
        return {owner.kind for owner in self.metadata.owner_references}
