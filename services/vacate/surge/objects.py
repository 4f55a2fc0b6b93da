"""What surge reads of a Deployment and of the objects around it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from msgspec import json

from vacate.kube import resources
from vacate.kube.api import ClusterApi, Resource
from vacate.kube.records import BudgetRecord, Metadata, read_budget
from vacate.placement.objects import Condition, LabelSelector, Part

AUTOSCALERS = Resource("autoscaling/v2", "horizontalpodautoscalers")
T = TypeVar("T")


class Explained(Condition, frozen=True):
    message: str = ""


class Status(Part, frozen=True):
    observed_generation: int = 0
    replicas: int = 0
    ready_replicas: int = 0
    phase: str = "Pending"
    conditions: tuple[Explained, ...] = ()
    init_container_statuses: tuple[dict[str, Any], ...] = ()
    container_statuses: tuple[dict[str, Any], ...] = ()

    def condition(self, kind: str, status: str) -> Explained | None:
        return next(
            (found for found in self.conditions if (found.type, found.status) == (kind, status)), None
        )


class ManagedMetadata(Metadata, frozen=True):
    managed_fields: tuple[dict[str, Any], ...] = ()


class RollingUpdate(Part, frozen=True):
    max_surge: int | str = "25%"


class Strategy(Part, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(Part, frozen=True):
    selector: LabelSelector
    replicas: int = 1
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 600
    strategy: Strategy = Strategy()


class Workload(Part, frozen=True):
    """A Deployment or a ReplicaSet."""

    metadata: ManagedMetadata
    spec: WorkloadSpec
    status: Status = Status()

    @property
    def observed(self) -> bool:
        return self.status.observed_generation >= self.metadata.generation


class PodSpec(Part, frozen=True):
    node_name: str = ""


class Pod(Part, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: Status = Status()

    @property
    def active(self) -> bool:
        """Whether its ReplicaSet counts it."""
        return self.metadata.deletion_timestamp is None and self.status.phase not in ("Succeeded", "Failed")

    @property
    def ready_since(self) -> datetime | None:
        ready = self.status.condition("Ready", "True")
        return (ready.last_transition_time or self.metadata.creation_timestamp) if ready else None


class ScaleTarget(Part, frozen=True):
    kind: str
    name: str


class AutoscalerSpec(Part, frozen=True):
    scale_target_ref: ScaleTarget
    max_replicas: int
    min_replicas: int = 1


class Autoscaler(Part, frozen=True):
    metadata: Metadata
    spec: AutoscalerSpec


@dataclass(frozen=True)
class Scene:
    """`now` is the API server's time, in whole seconds, from before the pods were listed."""

    now: datetime
    deployment: Workload | None
    autoscalers: list[Autoscaler]
    replica_sets: list[Workload] = field(default_factory=list)
    # Only the active ones.
    pods: list[Pod] = field(default_factory=list)
    # None until a plan asks for them: no selector narrows their list to one Deployment's.
    budgets: list[BudgetRecord] | None = None


async def list_of(
    api: ClusterApi, path: str, kind: type[T], query: Mapping[str, str] | None = None
) -> list[T]:
    return [json.decode(item, type=kind) async for item in api.items(path, query)]


def _owned_by(found: Workload | Pod, owners: list[Workload]) -> bool:
    owner = found.metadata.controller()
    return owner is not None and any(owner.uid == candidate.metadata.uid for candidate in owners)


async def read_scene(api: ClusterApi, namespace: str, name: str) -> Scene:
    response = await api.request("GET", resources.DEPLOYMENTS.path(namespace, name))
    missing = response.code == 404 and response.status().details.kind
    deployment = None if missing else json.decode(response.checked(), type=Workload)
    now = parsedate_to_datetime(response.headers["Date"])
    autoscalers = [
        autoscaler
        for autoscaler in await list_of(api, AUTOSCALERS.path(namespace), Autoscaler)
        if autoscaler.spec.scale_target_ref == ScaleTarget("Deployment", name)
    ]
    if deployment is None:
        return Scene(now, None, autoscalers)
    selected = {"labelSelector": str(deployment.spec.selector.selector)}
    sets = await list_of(api, resources.REPLICA_SETS.path(namespace), Workload, selected)
    sets = [replica_set for replica_set in sets if _owned_by(replica_set, [deployment])]
    pods = await list_of(api, resources.PODS.path(namespace), Pod, selected)
    pods = [pod for pod in pods if pod.active and _owned_by(pod, sets)]
    return Scene(now, deployment, autoscalers, sets, pods)


async def with_budgets(api: ClusterApi, namespace: str, scene: Scene) -> Scene:
    path = resources.DISRUPTION_BUDGETS.path(namespace)
    return replace(scene, budgets=[read_budget(item) async for item in api.items(path)])
