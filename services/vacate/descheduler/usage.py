"""How much of each node is in use: by requests, by the metrics API, or by a Prometheus query."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import msgspec

from vacate.descheduler.cluster import Cluster
from vacate.errors import VacateError
from vacate.placement.capacity import pod_requests
from vacate.placement.pods import Pod
from vacate.placement.quantities import Amounts, add_to, amounts

METRIC_RESOURCE = "MetricResource"
"""The one resource that thresholds name when usage comes from Prometheus, in whole percent."""


@dataclass(frozen=True)
class Usage:
    resources: Collection[str]
    of_node: dict[str, Amounts]
    of_pod: Callable[[Pod], Amounts | None] | None
    """None if the source knows nothing of pods. It returns None for a pod that it has no data on."""


def requested_usage(cluster: Cluster, resources: Collection[str]) -> Usage:
    requested = cluster.capacity.requested
    of_node = {
        node: {name: requested[node].get(name, 0) for name in resources} for node in cluster.pods_by_node
    }
    return Usage(resources, of_node, lambda pod: pod_requests(pod.spec))


def measured_usage(cluster: Cluster, resources: Collection[str]) -> Usage:
    of_node = {}
    for node in cluster.pods_by_node:
        metrics = cluster.snapshot.node_metrics.get(node)
        measured = amounts(metrics.usage if metrics else {}) | {"pods": len(cluster.unfinished_on(node))}
        if missing := [name for name in resources if name not in measured]:
            raise VacateError(f"there are no NodeMetrics of {' or '.join(missing)} for node {node}")
        of_node[node] = {name: measured[name] for name in resources}

    def of_pod(pod: Pod) -> Amounts | None:
        metrics = cluster.snapshot.pod_metrics.get(pod.key)
        total = {"pods": 1}
        for container in (metrics and metrics.containers) or ():
            add_to(total, amounts(container.usage))
        return total if total.keys() >= set(resources) else None

    return Usage(resources, of_node, of_pod)


class _Sample(msgspec.Struct):
    metric: dict[str, str]
    value: tuple[float, float]


class _Data(msgspec.Struct, rename="camel"):
    result_type: str
    result: msgspec.Raw


class _Response(msgspec.Struct):
    data: _Data | None = None
    error: str = "no data"


def queried_usage(cluster: Cluster, query: str) -> Usage:
    if query not in cluster.query_results:
        raise VacateError("it needs the result of a Prometheus query, which a snapshot does not hold")
    if isinstance(body := cluster.query_results[query], VacateError):
        raise body
    percent = {}
    for sample in _samples(body):
        node, share = sample.metric.get("instance"), sample.value[1]
        if node is None:
            raise VacateError("a sample from Prometheus has no `instance` label to name its node")
        if node in percent:
            raise VacateError(f"Prometheus gave more than one sample for node {node}")
        if not 0 <= share <= 1:
            raise VacateError(f"Prometheus gave {share} for node {node}, which is not between 0 and 1")
        percent[node] = int(share * 100)
    for node in cluster.pods_by_node:
        if node not in percent:
            raise VacateError(f"Prometheus gave no sample for node {node}")
    return Usage(
        [METRIC_RESOURCE], {node: {METRIC_RESOURCE: percent[node]} for node in cluster.pods_by_node}, None
    )


def _samples(body: bytes) -> list[_Sample]:
    try:
        response = msgspec.json.decode(body, type=_Response)
        if response.data is None:
            raise VacateError(f"Prometheus refused the query: {response.error}")
        if response.data.result_type != "vector":
            raise VacateError(f"the query must give an instant vector, not a {response.data.result_type}")
        return msgspec.json.decode(response.data.result, type=list[_Sample], strict=False)  # values are text
    except msgspec.DecodeError as error:
        raise VacateError(f"Prometheus' answer cannot be read: {error}") from error
