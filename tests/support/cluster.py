"""An administrator's client for a sandbox cluster, in raw JSON. It shares no code with the product.

    async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
        namespace = (await cluster.namespace())["metadata"]["name"]
        pod = await cluster.pod(namespace, "cart-0", node="node-1")
        await cluster.patch("pods", "cart-0", {"metadata": {"labels": {"a": "b"}}}, namespace)

A resource is a plural from GROUPS, or "group/version/plural".
"""

import base64
import json
import secrets
import ssl
from pathlib import Path

import aiohttp
import yaml

from tests.support.waiting import eventually

GROUPS = {
    "apps/v1": ["deployments", "replicasets", "statefulsets", "daemonsets"],
    "batch/v1": ["jobs"],
    "policy/v1": ["poddisruptionbudgets"],
    "coordination.k8s.io/v1": ["leases"],
    "scheduling.k8s.io/v1": ["priorityclasses"],
    "rbac.authorization.k8s.io/v1": ["roles", "rolebindings", "clusterroles", "clusterrolebindings"],
    "admissionregistration.k8s.io/v1": ["validatingwebhookconfigurations"],
    "apiextensions.k8s.io/v1": ["customresourcedefinitions"],
    "vacate.dev/v1alpha1": ["evictions", "evictionrequests"],
}
_GROUP_OF = {plural: group for group, plurals in GROUPS.items() for plural in plurals}


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(f"{status}: {body}")
        self.status = status
        self.body = body


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(4)}"


def is_ready(pod):
    conditions = (pod or {}).get("status", {}).get("conditions", [])
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def path_of(resource, namespace=None, name=None, subresource=None):
    group, _, plural = resource.rpartition("/")
    group = group or _GROUP_OF.get(plural)
    parts = [f"/apis/{group}" if group else "/api/v1", namespace and f"namespaces/{namespace}", plural]
    return "/".join(part for part in [*parts, name, subresource] if part)


def pod_template(labels=None, annotations=None, startup=None, shutdown=None, spec=None):
    """`startup` and `shutdown` are seconds or "never"; `spec` adds to or replaces fields of the pod's."""
    timing = {"startup": startup, "shutdown": shutdown}
    timing = {f"sandbox.vacate.dev/{k}-seconds": str(v) for k, v in timing.items() if v is not None}
    return {
        "metadata": {"labels": labels or {}, "annotations": (annotations or {}) | timing},
        "spec": {"containers": [{"name": "main", "image": "pause"}]} | (spec or {}),
    }


class Cluster:
    def __init__(self, kubeconfig, context, token=None):
        document = yaml.safe_load(Path(kubeconfig).read_bytes())

        def entry(kind, name):
            return next(item[kind] for item in document[f"{kind}s"] if item["name"] == name)

        chosen = entry("context", context)
        cluster = entry("cluster", chosen["cluster"])
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        self.name = context
        self.server = cluster["server"]
        self._tls = ssl.create_default_context(cadata=authority)
        self._token = token or entry("user", chosen["user"])["token"]
        self._session = None

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.close()

    async def close(self):
        if self._session:
            await self._session.close()
            self._session = None

    def _send(self, method, path, **options):
        self._session = self._session or aiohttp.ClientSession(
            self.server,
            headers={"Authorization": f"Bearer {self._token}"},
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=64),
            timeout=aiohttp.ClientTimeout(sock_connect=30),
        )
        return self._session.request(method, path, **options)

    async def request(self, method, path, body=None, params=None, content_type="application/json"):
        headers = {"Content-Type": content_type}
        async with self._send(method, path, json=body, params=params, headers=headers) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            return await response.json()

    async def _unless_missing(self, method, path, body=None):
        try:
            return await self.request(method, path, body)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def create(self, resource, body, namespace=None):
        namespace = namespace or body["metadata"].get("namespace")
        return await self.request("POST", path_of(resource, namespace), body)

    async def get(self, resource, name, namespace=None):
        """The object, or None."""
        return await self._unless_missing("GET", path_of(resource, namespace, name))

    async def list(self, resource, namespace=None, **params):
        """The items. Parameters are the API's own, such as labelSelector."""
        return (await self.request("GET", path_of(resource, namespace), params=params))["items"]

    async def patch(self, resource, name, patch, namespace=None, subresource=None):
        """A dict is sent as a merge patch, and a list as a JSON patch."""
        kind = "merge" if isinstance(patch, dict) else "json"
        path = path_of(resource, namespace, name, subresource)
        return await self.request("PATCH", path, patch, content_type=f"application/{kind}-patch+json")

    async def delete(self, resource, name, namespace=None, **options):
        """Options are DeleteOptions, such as gracePeriodSeconds. What is already gone gives None."""
        return await self._unless_missing("DELETE", path_of(resource, namespace, name), options)

    async def watch(self, resource, namespace=None, **params):
        """Yield (type, object): ADDED for what exists, unless resourceVersion is given, then each change."""
        path = path_of(resource, namespace)
        if "resourceVersion" not in params:
            listing = await self.request("GET", path, params=params)
            params["resourceVersion"] = listing["metadata"]["resourceVersion"]
            for item in listing["items"]:
                yield "ADDED", item
        async with self._send("GET", path, params=params | {"watch": "true"}, read_bufsize=2**21) as response:
            if not response.ok:
                raise ApiError(response.status, await response.text())
            async for line in response.content:
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"])
                yield event["type"], event["object"]

    async def token(self, namespace, account, seconds=3600):
        """A token for an existing service account. The API allows no less than 600 seconds."""
        path = path_of("serviceaccounts", namespace, account, "token")
        return (await self.request("POST", path, {"spec": {"expirationSeconds": seconds}}))["status"]["token"]

    async def until(self, resource, name, namespace, check, timeout=30):
        """Wait until the object exists and passes `check`, and return it."""

        async def passes():
            found = await self.get(resource, name, namespace)
            assert found and check(found), f"{resource}/{name} has status {found and found.get('status')}"
            return found

        return await eventually(passes, timeout)

    async def until_gone(self, resource, name, namespace=None, timeout=30):
        async def is_gone():
            assert not await self.get(resource, name, namespace), f"{resource}/{name} is still there"
            return True

        await eventually(is_gone, timeout)

    # Builders. Each creates an object and returns it; a name that is left out is made up.

    async def namespace(self, name=None, labels=None):
        return await self.create("namespaces", {"metadata": {"name": name or unique("ns"), "labels": labels}})

    async def node(self, name=None, labels=None, cpu="64", memory="256Gi", pods=1000, ready=True, spec=None):
        name = name or unique("node")
        room = {"cpu": str(cpu), "memory": memory, "pods": str(pods)}
        condition = {"type": "Ready", "status": "True" if ready else "False"}
        body = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
            "spec": spec or {},
            "status": {"capacity": room, "allocatable": room, "conditions": [condition]},
        }
        return await self.create("nodes", body)

    async def pod(self, namespace, name=None, node="node-1", wait=True, metadata=None, **template):
        """A bare pod, Ready on return if `wait` and it has no `startup`. Its node need not exist.

        With `node=None` the scheduler places it. Other arguments are `pod_template`'s.
        """
        name = name or unique("pod")
        body = pod_template(**template)
        body["metadata"] |= {"name": name} | (metadata or {})
        body["spec"].setdefault("nodeName", node)
        pod = await self.create("pods", body, namespace)
        wait = wait and "sandbox.vacate.dev/startup-seconds" not in body["metadata"]["annotations"]
        return await self.until("pods", name, namespace, is_ready) if wait else pod

    async def deployment(self, namespace, name, replicas=1, wait=True, spec=None, **template):
        """Its pods are labelled app=NAME, and need a node to be scheduled on. See `_workload`."""
        spec = {"replicas": replicas} | (spec or {})
        return await self._workload("deployments", namespace, name, wait, spec, **template)

    async def statefulset(self, namespace, name, replicas=1, wait=True, spec=None, **template):
        spec = {"replicas": replicas, "serviceName": name, "podManagementPolicy": "Parallel"} | (spec or {})
        return await self._workload("statefulsets", namespace, name, wait, spec, **template)

    async def daemonset(self, namespace, name, wait=True, spec=None, **template):
        return await self._workload("daemonsets", namespace, name, wait, spec or {}, **template)

    async def _workload(
        self,
        resource,
        namespace,
        name,
        wait,
        spec,
        labels=None,
        node_selector=None,
        pod_spec=None,
        **template,
    ):
        """`spec` adds to the workload's spec and `pod_spec` to its pods'. `wait` is for all to be Ready."""
        pod_spec = {"nodeSelector": node_selector} | (pod_spec or {})
        pods = pod_template({"app": name} | (labels or {}), spec=pod_spec, **template)
        spec = {
            "selector": {"matchLabels": {"app": pods["metadata"]["labels"]["app"]}},
            "template": pods,
        } | spec
        created = await self.create(resource, {"metadata": {"name": name}, "spec": spec}, namespace)

        def all_ready(workload):
            status = workload["status"]
            ready = status.get("readyReplicas", status.get("numberReady", 0))
            # A DaemonSet's controller may not have seen a new node yet.
            wanted = spec.get("replicas", status.get("desiredNumberScheduled") or 1)
            return "observedGeneration" in status and ready == wanted

        return await self.until(resource, name, namespace, all_ready) if wait else created

    async def pdb(self, namespace, name, labels=None, wait=True, **spec):
        """A budget over `labels` (app=NAME), with minAvailable=1 unless it or maxUnavailable is given.

        `wait` is for the disruption controller to have seen it.
        """
        if "maxUnavailable" not in spec:
            spec.setdefault("minAvailable", 1)
        spec.setdefault("selector", {"matchLabels": labels or {"app": name}})
        budgets = "poddisruptionbudgets"
        created = await self.create(budgets, {"metadata": {"name": name}, "spec": spec}, namespace)
        if not wait:
            return created
        return await self.until(budgets, name, namespace, lambda pdb: pdb["status"].get("observedGeneration"))
