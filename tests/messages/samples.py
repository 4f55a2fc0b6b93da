"""Good and bad messages, as the decoder and the schemas must both judge them."""

import json

from tests.domain.world import START
from vacate.messages.inbound import decode
from vacate.messages.records import Incoming, Topics

TOPICS = Topics.under("vacate.")
UID = "0b6f1c52-7d0e-4c1a-9a53-2f0e8c1d7b44"
POD = {"pod": {"namespace": "shop", "name": "p"}}
PROGRESS = {"eviction": UID, "responder": "x.io/first", "state": "Working"}


def event(data, kind="intent", **attributes):
    envelope = {"specversion": "1.0", "type": f"dev.vacate.{kind}.v1", "source": "/test", "id": "1"}
    return {**envelope, "data": data, **attributes}


def intent(**fields):
    data = {"cluster": "c1", "requester": "a.io/one", "name": "r", "intent": "Eviction", "target": POD}
    return event({key: value for key, value in (data | fields).items() if value is not ...})


def read(value, headers=(), topic=TOPICS.intents, timestamp_ms=None):
    payload = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
    timestamp_ms = int(START.timestamp() * 1000) if timestamp_ms is None else timestamp_ms
    return decode(Incoming(topic, 0, 7, timestamp_ms, None, payload, headers), TOPICS)


def pods(**fields):
    return intent(target={"pods": fields})


def nodes(**fields):
    return intent(target={"nodes": fields})


GOOD = [
    intent(),
    intent(target={"pod": {"namespace": "shop", "name": "p", "uid": UID}, "nodes": None}, reason=None),
    intent(reason="CHG-1 é\n", gracePeriodSeconds=5, override=["OptOut"], removeFinished=True),
    intent(expiresAt="2027-03-12T09:00:00+01:00", deadline="2027-03-12T09:00:00.123456789Z"),
    intent(intent="Withdrawn", target=...),
    intent(intent="Deleted"),
    intent(intent="Released", target=..., nodes=["n1"]),
    intent() | {"time": "2027-03-11T12:00:00Z", "traceparent": "00-1"},
    pods(namespace="shop", selector="app in (a,b),!canary", owner="Deployment/cart"),
    pods(namespace="shop", selector={"matchLabels": {"app": "a"}}, owner={"kind": "Job", "name": "x"}),
    pods(namespace="shop", all=True),
    pods(runtimeClassName="kata"),
    nodes(names=["n2", "n1"], maxNodes=1, podSelector="app"),
    nodes(selector={"matchExpressions": [{"key": "pool", "operator": "In", "values": ["a"]}]}),
    nodes(all=True),
]
BAD = [
    ([], "must be an object"),
    (intent() | {"specversion": "0.3"}, "specversion: should be '1.0'"),
    (intent() | {"id": ""}, "id: String should have at least 1"),
    (intent() | {"source": "a\0"}, "source: must not contain control"),
    (intent() | {"type": "other"}, "type: must be dev.vacate.intent.v1"),
    (intent() | {"time": 1800000000}, "time: must be an RFC 3339"),
    (event(None), "data: must be an object"),
    (intent(cluster=...), "data.cluster: required"),
    (intent(requester="maintenance"), "data.requester: 'maintenance' needs a domain prefix"),
    (intent(name="x" * 318), "data.name: String should have at most 317"),
    (intent(intent="Evict"), "data.intent: should be 'Eviction'"),
    (intent(dryRun=True), "data.dryRun: unknown key"),
    (intent(**{"a\n\x1bb": 1}), r"data.'a\n\x1bb': unknown key"),
    (intent(reason="\0"), "data.reason: must not contain NUL"),
    (intent(gracePeriodSeconds=0), "data.gracePeriodSeconds: should be greater than or equal to 1"),
    (intent(gracePeriodSeconds=10**30), "data.gracePeriodSeconds: should be less"),
    (intent(gracePeriodSeconds=True), "data.gracePeriodSeconds: should be a valid integer"),
    (intent(override=["All"]), "data.override[0]: should be 'OptOut'"),
    (intent(target=...), "target is required"),
    (intent(intent="Released"), "nodes is required"),
    (intent(nodes=["n1"]), "allowed only then"),
    (intent(target={}), "data.target: give exactly one"),
    (intent(target=POD | {"nodes": {"all": True}}), "data.target: give exactly one"),
    (intent(target={"pod": {"namespace": "Shop", "name": "p"}}), "pod.namespace: must be lowercase"),
    (intent(target={"pod": POD["pod"] | {"uid": UID.upper()}}), "pod.uid: must be a lowercase UUID"),
    (pods(namespace="shop"), "data.target.pods: give selector"),
    (pods(namespace="shop", selector="app", all=True), "data.target.pods: give selector"),
    (pods(selector="app"), "namespace is required"),
    (nodes(), "data.target.nodes: give exactly one"),
    (nodes(names=[]), "nodes.names: List should have at least 1"),
    (nodes(all="false"), "nodes.all: should be a valid boolean"),
    (nodes(selector=" "), "nodes.selector: an empty selector"),
    (nodes(selector={}), "nodes.selector: an empty selector"),
    (nodes(selector={"matchLabel": {"a": "b"}}), "nodes.selector: unknown key 'matchLabel'"),
    (nodes(selector="a," * 100_000), "nodes.selector: over the limit of 4,096"),
    (nodes(all=True, maxNodes=0), "nodes.maxNodes: should be greater"),
]
BAD_BEYOND_THE_SCHEMA = [
    (None, "it has no value"),
    (b"{", "message: not valid JSON"),
    (b'"\xff"', "message: not valid JSON"),
    (b"[" * 100_000, "recursion limit"),
    (b"9" * 5000, "number out of range"),
    (intent(reason="\ud800"), "not valid JSON"),
    (intent(gracePeriodSeconds=float("nan")), "not valid JSON"),
    (intent(requester="x.k8s.io/a"), "data.requester: the k8s.io and kubernetes.io domains are reserved"),
    (intent(deadline="2027-03-12T09:00:00"), "data.deadline: needs a time zone"),
    (intent(expiresAt="9999-12-31T23:59:59-23:00"), "data.expiresAt: must be between"),
    (nodes(selector="a=b=c"), "nodes.selector: invalid selector term"),
    (nodes(selector={"matchLabels": {}}), "nodes.selector: an empty selector"),
    (pods(namespace="shop", owner="cart"), "pods.owner.name: required"),
]
