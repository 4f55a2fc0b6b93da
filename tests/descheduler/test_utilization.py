import json

import pytest

from tests.descheduler.policies import chosen, cycle, names, policy
from tests.placement.builders import container, node, pod, pods, taint, thing
from vacate.placement.objects import NodeMetrics, PodMetrics

LOW = {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}
BUSY = [node("busy"), node("idle"), *pods("web", ["busy"] * 8, cpu="1")]


@pytest.mark.parametrize(
    ("args", "more", "count"),
    [
        ({}, [], 3),
        ({"evictionLimits": {"node": 2}}, [], 2),
        ({"numberOfNodes": 1}, [], 0),
        ({"evictableNamespaces": {"exclude": ["shop"]}}, [], 0),
        ({}, [node("idle", unschedulable=True)], 0),
        ({}, [node("idle", taints=[taint("gpu")])], 0),
        ({}, [node("idle", room={"cpu": "2"})], 1),
        ({}, [pod("db-0", "idle", cpu="2")], 3),
        ({}, [pod("db-0", "idle", cpu="2", overhead={"cpu": "100m"})], 0),
        ({"useDeviationThresholds": True, "thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 20}}, [], 2),
    ],
)
def test_an_overused_node_sheds_pods_while_underused_ones_have_room(args, more, count):
    assert len(chosen("LowNodeUtilization", LOW | args, [*BUSY, *more])) == count


def test_pods_go_by_priority_then_quality_of_service_then_preference():
    reluctant = {"annotations": {"descheduler.alpha.kubernetes.io/prefer-no-eviction": ""}}
    items = [
        node("busy"),
        node("idle", room={"cpu": "100"}),
        pod("a-0", "busy", cpu="1", priority=5, status={"qosClass": "Burstable"}),
        pod("b-0", "busy", cpu="1", status={"qosClass": "Guaranteed"}),
        pod("c-0", "busy", cpu="1", status={"qosClass": "Burstable"}, meta=reluctant),
        pod("d-0", "busy", cpu="1", status={"qosClass": "Burstable"}),
        pod("fixed-0", "busy", cpu="6", owner=None),
    ]
    assert chosen("LowNodeUtilization", LOW, items) == ["d-0", "c-0", "b-0", "a-0"]


@pytest.mark.parametrize(
    ("args", "more", "expected"),
    [
        ({}, [], ["db-0", "log-0"]),
        ({"evictionModes": ["OnlyThresholdingResources"]}, [], ["db-0"]),
        ({"numberOfNodes": 1}, [], []),
        ({}, [node("busy", room={"cpu": "9"})], ["db-0"]),
        ({}, [node("busy", unschedulable=True)], []),
    ],
)
def test_an_underused_node_is_emptied_into_the_others(args, more, expected):
    items = [*BUSY, pod("db-0", "idle", cpu="1"), pod("log-0", "idle", containers=[container()]), *more]
    assert chosen("HighNodeUtilization", {"thresholds": {"cpu": 20}} | args, items) == expected


def used(cpu):
    return {"usage": {"cpu": cpu, "memory": "1Ki"}}


def by_metrics():
    args = LOW | {"metricsUtilization": {"source": "KubernetesMetrics"}}
    return policy({"LowNodeUtilization": args}, metricsProviders=[{"source": "KubernetesMetrics"}])


def test_the_metrics_api_decides_instead_of_requests():
    items = [
        *BUSY,
        *pods("hog", ["idle"] * 3),
        thing("NodeMetrics", "busy", **used("1")),
        thing("NodeMetrics", "idle", **used("7000000000n")),
        *(
            thing("PodMetrics", name, "shop", containers=[used("1"), used("2")])
            for name in ("hog-1", "hog-2")
        ),
    ]
    assert {NodeMetrics, PodMetrics} <= by_metrics().needs.kinds
    assert names(cycle(by_metrics(), items)) == ["hog-1"]


def test_a_node_without_metrics_is_reported_and_nothing_moves():
    result = cycle(by_metrics(), [*BUSY, thing("NodeMetrics", "busy", **used("9"))])
    assert not result.chosen
    assert "no NodeMetrics of cpu or memory for node idle" in result.problems[0]


def by_query(body, **more):
    args = {
        "thresholds": {"MetricResource": 20},
        "targetThresholds": {"MetricResource": 50},
        "metricsUtilization": {"source": "Prometheus", "prometheus": {"query": "pressure"}},
    }
    provider = {"source": "Prometheus", "prometheus": {"url": "http://127.0.0.1:9090"}}
    loaded = policy({"LowNodeUtilization": args | more}, metricsProviders=[provider])
    assert (loaded.needs.queries, loaded.prometheus.url) == ({"pressure"}, "http://127.0.0.1:9090")
    return cycle(loaded, BUSY, query_results={"pressure": json.dumps(body).encode()})


def vector(label="instance", **values):
    result = [{"metric": {label: name}, "value": [1.0, value]} for name, value in values.items()]
    return {"status": "success", "data": {"resultType": "vector", "result": result}}


def test_one_pod_a_node_goes_by_a_query_unless_the_limit_says_more():
    assert names(by_query(vector(busy="0.9", idle="0"))) == ["web-0"]
    assert names(by_query(vector(busy="0.9", idle="0"), evictionLimits={"node": 2})) == ["web-0", "web-1"]
    assert names(by_query(vector(busy="0.5", idle="0"))) == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (vector(busy="0.9"), "no sample for node idle"),
        (vector(busy="90", idle="0"), "not between 0 and 1"),
        (vector(busy="NaN", idle="0"), "not between 0 and 1"),
        (vector("node", busy="0.9", idle="0"), "`instance` label"),
        ({"status": "error", "error": "parse error"}, "parse error"),
        ({"data": {"resultType": "scalar", "result": [1, "1"]}}, "instant vector"),
        ("<html>", "cannot be read"),
    ],
)
def test_an_unusable_query_result_is_reported_and_nothing_moves(body, cause):
    result = by_query(body)
    assert not result.chosen
    assert cause in result.problems[0]
