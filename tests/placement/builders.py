"""Kubernetes objects in JSON, as short as a test can write them."""

import json
from datetime import UTC, datetime, timedelta

from vacate.placement.pods import PREFERRED, REQUIRED
from vacate.placement.snapshot import Snapshot

NOW = datetime(2027, 1, 2, 9, tzinfo=UTC)
HOST = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"


def ago(seconds):
    return (NOW - timedelta(seconds=seconds)).isoformat()


def listing(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode()


def snapshot(*items):
    return Snapshot.from_json(listing(*items))


def thing(kind, name, namespace="", labels=None, **fields):
    return {
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "labels": labels or {}},
        **fields,
    }


def node(name, zone=None, labels=None, room=None, ready=True, **spec):
    labels = {HOST: name} | ({ZONE: zone} if zone else {}) | (labels or {})
    status = {
        "allocatable": {"cpu": "10", "memory": "10Gi", "pods": "100"} | (room or {}),
        "conditions": [{"type": "Ready", "status": str(ready)}],
    }
    return thing("Node", name, labels=labels, spec=spec, status=status)


def container(image="pause", **requests):
    return {"image": image, "resources": {"requests": requests}}


def pod(name, on, namespace="shop", owner="ReplicaSet", cpu="0", age=7200, meta=None, status=None, **spec):
    """A Running pod. Its owner and its `app` label are its name up to the last dash."""
    app = name.rsplit("-", 1)[0]
    metadata = {
        "name": name,
        "namespace": namespace,
        "uid": f"uid-{name}",
        "labels": {"app": app},
        "creationTimestamp": ago(age),
        "ownerReferences": [{"kind": owner, "name": app, "uid": app, "controller": True}] if owner else [],
    }
    return {
        "kind": "Pod",
        "metadata": metadata | (meta or {}),
        "spec": {"nodeName": on, "containers": [container(cpu=cpu)]} | spec,
        "status": {"phase": "Running", "startTime": ago(age)} | (status or {}),
    }


def pods(app, nodes, **options):
    """One pod for each entry of `nodes`."""
    return [pod(f"{app}-{index}", on, **options) for index, on in enumerate(nodes)]


def taint(key, value="", effect="NoSchedule"):
    return {"key": key, "value": value, "effect": effect}


def claim(name):
    return {"persistentVolumeClaim": {"claimName": name}}


def node_terms(key, operator, *values):
    expression = {"key": key, "operator": operator, "values": list(values)}
    return {"nodeSelectorTerms": [{"matchExpressions": [expression]}]}


def requires(key, operator, *values):
    return {"nodeAffinity": {REQUIRED: node_terms(key, operator, *values)}}


def prefers(**weights):
    terms = [
        {"weight": weight, "preference": node_terms(key, "Exists")["nodeSelectorTerms"][0]}
        for key, weight in weights.items()
    ]
    return {"nodeAffinity": {PREFERRED: terms}}


def _pod_term(app, key, more):
    return {REQUIRED: [{"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **more}]}


def near(app, key=HOST, **more):
    return {"podAffinity": _pod_term(app, key, more)}


def apart(app, key=HOST, **more):
    return {"podAntiAffinity": _pod_term(app, key, more)}


def spread(app, key=ZONE, **more):
    """The keyword argument for `pod` that spreads it."""
    constraint = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    return {
        "topologySpreadConstraints": [constraint | {"labelSelector": {"matchLabels": {"app": app}}} | more]
    }
