"""What the watches show of one cluster."""

from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from vacate.domain.policy import Mode
from vacate.domain.values import Pod
from vacate.kube import records, resources
from vacate.kube.api import ClusterApi
from vacate.kube.mirror import Mirror
from vacate.kube.records import AttachmentRecord, BudgetRecord, LifecycleRecord, PodRecord, WorkloadRecord
from vacate.placement.objects import Owner
from vacate.reconciler.availability import Availability
from vacate.reconciler.budget_index import BudgetIndex
from vacate.reconciler.index import Index

R = TypeVar("R", bound=records.Trimmed)
# A namespace, and a workload as KIND/NAME.
WorkloadKey = tuple[str, str]


class Workload(NamedTuple):
    top: Owner
    # None for a controller of a kind that is not watched.
    record: WorkloadRecord | None

    @property
    def name(self) -> str:
        return f"{self.top.kind}/{self.top.name}"


def _indexed(mirror: Mirror[R], group_of: Callable[[R], str | None]) -> Index[str, R]:
    index: Index[str, R] = Index()

    def update(old: R | None, new: R | None) -> None:
        if old and (group := group_of(old)):
            index.remove(group, old.uid)
        if new and (group := group_of(new)):
            index.put(group, new.uid, new)

    mirror.listeners.append(update)
    return index


class Seen:
    def __init__(self, api: ClusterApi, mode: Mode) -> None:
        self.api, self.mode = api, mode
        self.pods = Mirror(api, resources.PODS, records.read_pod)
        self.nodes = Mirror(api, resources.NODES, records.read_node)
        self.budgets = Mirror(api, resources.DISRUPTION_BUDGETS, records.read_budget)
        self.workloads = {
            "Deployment": Mirror(api, resources.DEPLOYMENTS, records.read_workload),
            "ReplicaSet": Mirror(api, resources.REPLICA_SETS, records.read_workload),
            "StatefulSet": Mirror(api, resources.STATEFUL_SETS, records.read_workload),
        }
        self.runtime_classes = Mirror(api, resources.RUNTIME_CLASSES, records.read_name)
        self.attachments = Mirror(api, resources.VOLUME_ATTACHMENTS, records.read_attachment)
        self.eviction_objects = Mirror(api, resources.evictions(mode), records.read_lifecycle)
        self.request_objects = Mirror(api, resources.eviction_requests(mode), records.read_lifecycle)
        self._mirrors: list[Mirror[Any]] = [self.pods, self.nodes, self.budgets, self.runtime_classes]
        self._mirrors += [self.attachments, *self.workloads.values()]
        if mode != "none":
            self._mirrors += [self.eviction_objects, self.request_objects]

        self.pods_on: Index[str, PodRecord] = _indexed(self.pods, lambda pod: pod.node)
        self.pods_in: Index[str, PodRecord] = _indexed(self.pods, lambda pod: pod.namespace)
        self.tolerant_on: Index[str, PodRecord] = _indexed(
            self.pods, lambda pod: pod.node if pod.replacement_pass == "toleration" else None
        )
        self.attachments_on: Index[str, AttachmentRecord] = _indexed(
            self.attachments, lambda found: found.node
        )
        self.requests_by_uid: Index[str, LifecycleRecord] = _indexed(
            self.request_objects, lambda found: found.uid
        )
        self._budget_index, self.availability = BudgetIndex(), Availability()
        self.budgets.listeners.append(self._budget_index.update)
        self.pods.listeners.append(self.availability.update)
        self._pods_of = _indexed(self.pods, lambda pod: pod.owner.uid if pod.owner else None)
        self._pods_of_unwatched = _indexed(self.pods, self._unwatched_controller)
        self._sets_of = _indexed(
            self.workloads["ReplicaSet"], lambda set_: set_.owner.uid if set_.owner else None
        )

        # Why vacate must keep its hands off the cluster though its watches may work: for good, and for now.
        self.fault = ""
        self.doubt = "its identity is being checked"
        # In the event loop's time. A watch that began after this may be of another cluster.
        self.identified_at = 0.0

    def _unwatched_controller(self, pod: PodRecord) -> str | None:
        owner = pod.owner
        return (
            f"{pod.namespace}/{owner.kind}/{owner.name}"
            if owner and (owner.kind not in self.workloads or owner.is_custom)
            else None
        )

    def watches(self) -> dict[str, Coroutine[Any, Any, None]]:
        return {f"watch {mirror.resource.plural}": mirror.run() for mirror in self._mirrors}

    @property
    def listed(self) -> bool:
        return all(mirror.listed for mirror in self._mirrors)

    @property
    def synced(self) -> bool:
        return not (self.fault or self.doubt) and all(
            mirror.unbroken_since is not None and mirror.unbroken_since <= self.identified_at
            for mirror in self._mirrors
        )

    @property
    def awaits_identity(self) -> bool:
        return not (self.fault or self.doubt or self.synced) and all(
            mirror.unbroken_since is not None for mirror in self._mirrors
        )

    @property
    def error(self) -> str:
        return (
            self.fault or self.doubt or next((mirror.error for mirror in self._mirrors if mirror.error), "")
        )

    def pod(self, pod: Pod) -> PodRecord | None:
        found = self.pods.items.get(f"{pod.namespace}/{pod.name}")
        return found if found and found.uid == pod.uid else None

    def request_object(self, uid: str) -> LifecycleRecord | None:
        """None once it is being deleted, which withdraws it even while a finalizer holds it."""
        return next((found for found in self.requests_by_uid[uid] if not found.deleting), None)

    def budgets_over(self, pod: PodRecord) -> list[BudgetRecord]:
        return self._budget_index.over(pod)

    def _controller(self, namespace: str, owner: Owner) -> WorkloadRecord | None:
        mirror = self.workloads.get(owner.kind)
        found = mirror.items.get(f"{namespace}/{owner.name}") if mirror else None
        return found if found and found.uid == owner.uid else None

    def workload_of(self, pod: PodRecord) -> Workload | None:
        if pod.owner is None:
            return None
        record = self._controller(pod.namespace, pod.owner)
        if record and record.owner and record.owner.kind == "Deployment":
            return Workload(record.owner, self._controller(pod.namespace, record.owner))
        return Workload(pod.owner, record)

    def controllers_of(self, workload_uid: str) -> list[str]:
        return [workload_uid, *(replica_set.uid for replica_set in self._sets_of[workload_uid])]

    def replicas_of(self, workload_uid: str) -> list[PodRecord]:
        return [pod for owner in self.controllers_of(workload_uid) for pod in self._pods_of[owner]]

    def _named(self, namespace: str, workload: str) -> WorkloadRecord | None:
        """`workload` is KIND/NAME."""
        kind, _, name = workload.partition("/")
        return self.workloads[kind].items.get(f"{namespace}/{name}") if kind in self.workloads else None

    def replicas_named(self, namespace: str, workload: str) -> list[PodRecord]:
        record = self._named(namespace, workload)
        return (
            self.replicas_of(record.uid)
            if record
            else list(self._pods_of_unwatched[f"{namespace}/{workload}"])
        )

    def size_named(self, namespace: str, workload: str) -> int | None:
        """How many pods its controllers are to keep, a rollout's extra ones too. None if not watched."""
        if record := self._named(namespace, workload):
            return max(record.replicas, sum(s.replicas for s in self._sets_of[record.uid]))
        return 0 if workload.partition("/")[0] in self.workloads else None

    async def read_pod(self, namespace: str, name: str) -> PodRecord | None:
        raw = await self.api.get(resources.PODS.path(namespace, name))
        return records.read_pod(raw) if raw else None

    async def list_pods(self, namespace: str | None = None, **selectors: str) -> list[PodRecord]:
        query = {name: selector for name, selector in selectors.items() if selector}
        return [self.pods.read(item) async for item in self.api.items(resources.PODS.path(namespace), query)]
