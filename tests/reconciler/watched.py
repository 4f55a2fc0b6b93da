"""Feeds made-up objects to the watches of a cluster that is never called."""

from datetime import UTC, datetime

from msgspec import json

from vacate.config.settings import Cluster
from vacate.kube.api import ClusterApi
from vacate.reconciler.seen import Seen

NOW = datetime(2030, 1, 7, tzinfo=UTC)


def new_seen():
    return Seen(ClusterApi(Cluster(name="c")), "none")


def encoded(name, namespace="shop", metadata=None, **parts):
    identity = {"name": name, "namespace": namespace, "uid": name, "resourceVersion": "1"}
    return json.encode({"metadata": identity | {"creationTimestamp": NOW} | (metadata or {})} | parts)


def owned_by(kind, name, **more):
    return {"ownerReferences": [{"kind": kind, "name": name, "uid": name, "controller": True} | more]}
