"""DefaultEvictor: which pods no strategy of a profile may take."""

from functools import cached_property
from typing import Literal, Self, get_args

from pydantic import Field, model_validator

from vacate.descheduler.cluster import Cluster
from vacate.descheduler.framework import PREFER_NO_EVICTION, Evictor, Needs
from vacate.descheduler.schema import Count, Duration, LabelSelector, Section, SelectorText
from vacate.errors import VacateError
from vacate.placement.objects import Object, PersistentVolumeClaim, PodDisruptionBudget, PriorityClass
from vacate.placement.pods import Pod
from vacate.placement.selectors import Selector

EVICT = "descheduler.alpha.kubernetes.io/evict"
SYSTEM_CRITICAL_PRIORITY = 2_000_000_000

_OnByDefault = Literal["PodsWithLocalStorage", "DaemonSetPods", "SystemCriticalPods", "FailedBarePods"]


class StorageClass(Section):
    name: str = Field(min_length=1)


class ClaimProtection(Section):
    protected_storage_classes: list[StorageClass] = Field(default_factory=list)


class ProtectionConfig(Section):
    pods_with_pvc: ClaimProtection = Field(default_factory=ClaimProtection, alias="PodsWithPVC")


class PodProtections(Section):
    default_disabled: list[_OnByDefault] = Field(default_factory=list)
    extra_enabled: list[Literal["PodsWithPVC", "PodsWithoutPDB", "PodsWithResourceClaims"]] = Field(
        default_factory=list
    )
    config: ProtectionConfig = Field(default_factory=ProtectionConfig)


class PriorityThreshold(Section):
    value: int | None = Field(default=None, le=SYSTEM_CRITICAL_PRIORITY)
    name: str = ""

    @model_validator(mode="after")
    def _one_of_the_two(self) -> Self:
        if self.value is not None and self.name:
            raise ValueError("set the priority by value or by class name, not both")
        return self

    def resolve(self, cluster: Cluster) -> int:
        if not self.name:
            return SYSTEM_CRITICAL_PRIORITY if self.value is None else self.value
        priority_class = cluster.snapshot.priority_classes.get(self.name)
        if priority_class is None:
            raise VacateError(f"priorityThreshold names PriorityClass {self.name!r}, which does not exist")
        if priority_class.value > SYSTEM_CRITICAL_PRIORITY:
            raise VacateError(f"priorityThreshold {self.name!r} is above {SYSTEM_CRITICAL_PRIORITY}")
        return priority_class.value


class DefaultEvictor(Evictor):
    node_selector: SelectorText = Selector()
    label_selector: LabelSelector = Selector()
    namespace_label_selector: LabelSelector = Selector()
    priority_threshold: PriorityThreshold = Field(default_factory=PriorityThreshold)
    node_fit: bool = False
    min_replicas: Count = 0
    min_pod_age: Duration | None = None
    no_eviction_policy: Literal["Preferred", "Mandatory", ""] = "Preferred"
    pod_protections: PodProtections = Field(default_factory=PodProtections)
    evict_local_storage_pods: bool = False
    evict_daemon_set_pods: bool = False
    evict_system_critical_pods: bool = False
    evict_failed_bare_pods: bool = False
    ignore_pvc_pods: bool = False
    ignore_pods_without_pdb: bool = Field(default=False, alias="ignorePodsWithoutPDB")

    @model_validator(mode="after")
    def _flags_or_lists(self) -> Self:
        if self._changed_by_flags() and self._changed_by_lists():
            raise ValueError("use podProtections or the older evict... and ignore... flags, not both")
        return self

    def _changed_by_flags(self) -> set[str]:
        flags = {
            "PodsWithLocalStorage": self.evict_local_storage_pods,
            "DaemonSetPods": self.evict_daemon_set_pods,
            "SystemCriticalPods": self.evict_system_critical_pods,
            "FailedBarePods": self.evict_failed_bare_pods,
            "PodsWithPVC": self.ignore_pvc_pods,
            "PodsWithoutPDB": self.ignore_pods_without_pdb,
        }
        return {protection for protection, is_set in flags.items() if is_set}

    def _changed_by_lists(self) -> set[str]:
        return {*self.pod_protections.default_disabled, *self.pod_protections.extra_enabled}

    @cached_property
    def protections(self) -> set[str]:
        return set(get_args(_OnByDefault)) ^ (self._changed_by_flags() | self._changed_by_lists())

    @cached_property
    def protected_classes(self) -> set[str]:
        return {item.name for item in self.pod_protections.config.pods_with_pvc.protected_storage_classes}

    def needs(self) -> Needs:
        wanted: dict[type[Object], object] = {
            PriorityClass: self.priority_threshold.name,
            PodDisruptionBudget: "PodsWithoutPDB" in self.protections,
            PersistentVolumeClaim: self.protected_classes,
        }
        return Needs(frozenset(kind for kind, needed in wanted.items() if needed))

    def check(self, cluster: Cluster) -> None:
        self.priority_threshold.resolve(cluster)

    def filter(self, pod: Pod, cluster: Cluster) -> str | None:
        annotations = pod.metadata.annotations
        if EVICT in annotations:
            return None
        if self.no_eviction_policy == "Mandatory" and PREFER_NO_EVICTION in annotations:
            return "it is annotated prefer-no-eviction, and noEvictionPolicy is Mandatory"
        if (
            "kubernetes.io/config.mirror" in annotations
            or annotations.get("kubernetes.io/config.source", "api") != "api"
        ):
            return "it is a static pod"
        if pod.is_terminating:
            return "it is already terminating"
        return self._protection(pod, cluster) or self._selection(pod, cluster)

    def pre_eviction_filter(self, pod: Pod, cluster: Cluster) -> str | None:
        if not self.namespace_label_selector.is_empty:
            namespace = cluster.snapshot.namespaces.get(pod.namespace)
            if namespace is None or not self.namespace_label_selector.matches(namespace.labels):
                return "its namespace does not match namespaceLabelSelector"
        if self.node_fit and not cluster.fits_elsewhere(
            pod, cluster.ready & cluster.nodes.selected(self.node_selector)
        ):
            return "it fits on no other node (nodeFit)"
        return None

    def _protection(self, pod: Pod, cluster: Cluster) -> str | None:
        on, spec = self.protections, pod.spec
        if not pod.metadata.owner_references:
            if pod.status.phase != "Failed":
                return "it has no owner to replace it"
            if "FailedBarePods" in on:
                return "it has no owner (protection FailedBarePods)"
        if "SystemCriticalPods" in on and spec.priority >= (
            threshold := self.priority_threshold.resolve(cluster)
        ):
            return f"its priority {spec.priority} is not below {threshold} (protection SystemCriticalPods)"
        if "DaemonSetPods" in on and "DaemonSet" in pod.owner_kinds:
            return "it belongs to a DaemonSet (protection DaemonSetPods)"
        if "PodsWithLocalStorage" in on and any(
            volume.empty_dir or volume.host_path for volume in spec.volumes
        ):
            return "it has an emptyDir or hostPath volume (protection PodsWithLocalStorage)"
        if "PodsWithPVC" in on and (claim := self._protected_claim(pod, cluster)):
            return f"it uses PersistentVolumeClaim {claim} (protection PodsWithPVC)"
        if "PodsWithoutPDB" in on and not cluster.has_budget(pod):
            return "no PodDisruptionBudget covers it (protection PodsWithoutPDB)"
        if "PodsWithResourceClaims" in on and spec.resource_claims:
            return "it has resource claims (protection PodsWithResourceClaims)"
        return None

    def _protected_claim(self, pod: Pod, cluster: Cluster) -> str | None:
        for name in pod.spec.claim_names:
            claim = cluster.snapshot.claims.get(f"{pod.namespace}/{name}")
            storage_class = claim.spec.storage_class_name if claim else None
            # A claim whose class cannot be told might be a protected one.
            if not self.protected_classes or not storage_class or storage_class in self.protected_classes:
                return name
        return None

    def _selection(self, pod: Pod, cluster: Cluster) -> str | None:
        if not self.label_selector.matches(pod.labels):
            return "its labels do not match DefaultEvictor's labelSelector"
        owners = pod.metadata.owner_references
        if (
            self.min_replicas
            and len(owners) == 1
            and cluster.pods_per_owner[owners[0].uid] < self.min_replicas
        ):
            return f"its owner has fewer pods than minReplicas ({self.min_replicas})"
        if self.min_pod_age is not None and cluster.age(pod.status.start_time) < self.min_pod_age:
            return f"it has not run for minPodAge ({self.min_pod_age:.0f} s)"
        return None
