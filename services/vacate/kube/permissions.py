"""All that vacate's account may do in a cluster. The chart's RBAC and `vacate doctor` go by this list."""

from typing import NamedTuple

from msgspec import json

from vacate.domain.policy import Mode
from vacate.kube import resources
from vacate.kube.api import ClusterApi
from vacate.placement.snapshot import LIST_PATHS

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class Permission(NamedTuple):
    verb: str
    group: str
    # Such as pods, or pods/eviction.
    resource: str
    # Empty for all objects of the resource.
    name: str = ""
    # Empty for all namespaces.
    namespace: str = ""

    def __str__(self) -> str:
        plural, slash, subresource = self.resource.partition("/")
        name = f"{self.namespace}/{self.name}".removeprefix("/")
        return f"{self.verb} {plural}{self.group and '.'}{self.group}{slash}{subresource} {name}".strip()


def _may(verbs: str, group: str, plurals: str, name: str = "") -> set[Permission]:
    return {Permission(verb, group, plural, name) for verb in verbs.split() for plural in plurals.split()}


RECONCILER = frozenset(
    _may("get list watch", "", "pods nodes")
    | _may("create", "", "pods/eviction")
    | _may("patch", "", "nodes")
    | _may("get", "", "persistentvolumeclaims")
    | _may("get", "batch", "jobs")
    | _may("get", "", "namespaces", "kube-system")
    | _may("list watch", "apps", "deployments replicasets statefulsets")
    | _may("list watch", "policy", "poddisruptionbudgets")
    | _may("list watch", "node.k8s.io", "runtimeclasses")
    | _may("list watch", "storage.k8s.io", "volumeattachments")
)
SURGE = frozenset(
    _may("get list patch", "apps", "deployments")
    | _may("list", "apps", "replicasets")
    | _may("list patch", "", "pods")
    | _may("list patch", "autoscaling", "horizontalpodautoscalers")
    | _may("list", "policy", "poddisruptionbudgets")
)
# With the reconciler's, these are also what `vacate plan` needs.
DESCHEDULER = frozenset(
    Permission("list", steps[2] if steps[1] == "apis" else "", steps[-1])
    for steps in (path.split("/") for path in LIST_PATHS.values())
)


def for_objects(mode: Mode) -> frozenset[Permission]:
    if mode == "none":
        return frozenset()
    group = resources.evictions(mode).version.partition("/")[0]
    return frozenset(
        _may("list watch create patch delete", group, "evictions")
        | _may("update", group, "evictions/status")
        | _may("list watch", group, "evictionrequests")
        | _may("patch", group, "evictionrequests/status")
    )


async def is_allowed(api: ClusterApi, permission: Permission) -> bool:
    resource, _, subresource = permission.resource.partition("/")
    attributes = permission._asdict() | {"resource": resource, "subresource": subresource}
    review = json.decode(await api.write("POST", _REVIEWS, {"spec": {"resourceAttributes": attributes}}))
    return bool(review["status"]["allowed"])
