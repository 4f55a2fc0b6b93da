"""Eviction and EvictionRequest objects, as a controller in the cluster reads and writes them."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from tests.support.cluster import path_of
from tests.support.status_rules import NATIVE_DEADLINE, broken_rules
from tests.support.waiting import eventually

EVICTOR = "imperative-eviction.k8s.io/evictor"
OPERATOR = "acme.io/operator"


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def conditions(found):
    return {c["type"]: (c["status"], c["reason"]) for c in found.get("status", {}).get("conditions", ())}


def message(found):
    return found["status"]["conditions"][0]["message"] if conditions(found) else ""


def states(found):
    return [target["state"] for target in found.get("status", {}).get("targetResponders", ())]


def entry(found, responder):
    return next(item for item in found["status"]["responders"] if item["name"] == responder)


def responders(*names):
    """A pod's annotations, for turns in this order."""
    return {"vacate.dev/responders": ",".join(f"{name}={9000 - at}" for at, name in enumerate(names))}


WAITING = {"TargetEvicted": ("False", "AwaitingEviction"), "Failed": ("False", "AwaitingEviction")}
EVICTED = {"TargetEvicted": ("True", "PodDeleted"), "Failed": ("False", "Succeeded")}
CANCELED = {"TargetEvicted": ("False", "EvictionFailed"), "Failed": ("True", "CanceledDueToNoRequesters")}
INVALID = {"TargetEvicted": ("False", "EvictionFailed"), "Failed": ("True", "EvictionInvalid")}


class Objects:
    def __init__(self, cluster, namespace, group="vacate.dev"):
        self.cluster, self.namespace, self.version = cluster, namespace, f"{group}/v1alpha1"
        self.evictions, self.requests = f"{self.version}/evictions", f"{self.version}/evictionrequests"

    async def eviction(self, name, shows=None, turns=None, check=lambda found: True):
        """Wait for the Eviction to have these conditions and these states of its responders."""

        def matches(found):
            return (
                shows in (None, conditions(found))
                and turns in (None, " ".join(states(found)))
                and check(found)
            )

        return await self.cluster.until(self.evictions, name, self.namespace, matches)

    async def request(self, name, shows, saying=""):
        """Wait for the EvictionRequest to have these conditions, for its present generation."""

        def matches(found):
            current = found.get("status", {}).get("observedGeneration") == found["metadata"]["generation"]
            return current and conditions(found) == shows and saying in message(found)

        return await self.cluster.until(self.requests, name, self.namespace, matches)

    async def ask(self, pod, name=None, metadata=None, uid=None, **spec):
        target = {"name": pod["metadata"]["name"], "uid": uid or pod["metadata"]["uid"]}
        body = {
            "apiVersion": self.version,
            "kind": "EvictionRequest",
            "metadata": {"name": name or target["name"]} | (metadata or {}),
            "spec": {"target": {"pod": target}, "requester": OPERATOR, "intent": "Eviction"} | spec,
        }
        return await self.cluster.create(self.requests, body, self.namespace)

    async def intend(self, name, intent):
        await self.cluster.patch(self.requests, name, {"spec": {"intent": intent}}, self.namespace)

    async def edit_status(self, name, patch):
        return await self.cluster.patch(self.evictions, name, patch, self.namespace, "status")

    async def respond(self, name, responder, how="apply", **fields):
        """Write a responder's own entry by "patch", "update" or "apply"."""
        path = path_of(self.evictions, self.namespace, name, "status")
        if how == "apply":
            body = {"apiVersion": self.version, "kind": "Eviction", "metadata": {"name": name}}
            body["status"] = {"responders": [{"name": responder} | fields]}
            manager = {"fieldManager": responder}
            return await self.cluster.request("PATCH", path, body, manager, "application/apply-patch+yaml")
        found = await self.cluster.get(self.evictions, name, self.namespace)
        if how == "update":
            entry(found, responder).update(fields)
            return await self.cluster.request("PUT", path, found)
        index = found["status"]["responders"].index(entry(found, responder))
        steps = [
            {"op": "add", "path": f"/status/responders/{index}/{k}", "value": v} for k, v in fields.items()
        ]
        return await self.edit_status(name, steps)

    @asynccontextmanager
    async def checked(self, deadline=NATIVE_DEADLINE):
        """Every version of every Eviction made inside the block must keep the native API's rules."""
        versions, path = defaultdict(list), path_of(self.evictions, self.namespace)
        start = (await self.cluster.request("GET", path))["metadata"]["resourceVersion"]

        async def record():
            async for _, found in self.cluster.watch(self.evictions, self.namespace, resourceVersion=start):
                versions[found["metadata"]["uid"]].append((datetime.now(UTC), found))

        recording = asyncio.create_task(record())
        try:
            yield
            for last in await self.cluster.list(self.evictions, self.namespace):
                seen = versions[last["metadata"]["uid"]]
                await eventually(lambda last=last, seen=seen: any(found == last for _, found in seen))
        finally:
            recording.cancel()
        assert versions
        assert [fault for seen in versions.values() for fault in broken_rules(seen, deadline)] == []
