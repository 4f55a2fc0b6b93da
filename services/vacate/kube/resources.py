"""The resources that vacate reads or writes."""

from vacate.domain.policy import Mode
from vacate.kube.api import Resource

PODS = Resource("v1", "pods")
NODES = Resource("v1", "nodes")
CLAIMS = Resource("v1", "persistentvolumeclaims")
DEPLOYMENTS = Resource("apps/v1", "deployments")
REPLICA_SETS = Resource("apps/v1", "replicasets")
STATEFUL_SETS = Resource("apps/v1", "statefulsets")
JOBS = Resource("batch/v1", "jobs")
DISRUPTION_BUDGETS = Resource("policy/v1", "poddisruptionbudgets")
RUNTIME_CLASSES = Resource("node.k8s.io/v1", "runtimeclasses")
VOLUME_ATTACHMENTS = Resource("storage.k8s.io/v1", "volumeattachments")


def _version(mode: Mode) -> str:
    return "lifecycle.k8s.io/v1alpha1" if mode == "native" else "vacate.dev/v1alpha1"


def evictions(mode: Mode) -> Resource:
    return Resource(_version(mode), "evictions")


def eviction_requests(mode: Mode) -> Resource:
    return Resource(_version(mode), "evictionrequests")


def why_unserved(resource: Resource) -> str:
    if resource.version == _version("crd"):
        return "vacate's CRDs are not installed; run `vacate crds | kubectl apply -f -`, or use mode none"
    if resource.version == _version("native"):
        return "the cluster does not serve it; turn on the EvictionRequest API, or use mode crd"
    return "the cluster does not serve it"
