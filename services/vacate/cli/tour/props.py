"""The nodes, workloads and budgets of the demo's clusters."""

import asyncio
from typing import Any

from msgspec import Raw

from vacate.kube import resources
from vacate.kube.api import ClusterApi, Resource
from vacate.kube.records import read_budget, read_pod

NAMESPACE = "shop"


class Props:
    def __init__(self, api: ClusterApi) -> None:
        self._api = api

    async def _create(self, resource: Resource, namespace: str | None, name: str, **parts: Any) -> None:
        metadata = {"name": name} | parts.pop("metadata", {})
        await self._api.write("POST", resource.path(namespace), {"metadata": metadata} | parts)

    async def namespace(self) -> None:
        await self._create(Resource("v1", "namespaces"), None, NAMESPACE)

    async def node(self, name: str, kernel: str) -> None:
        room = {"cpu": "8", "memory": "32Gi", "pods": "110"}
        status = {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
        await self._create(
            resources.NODES, None, name, metadata={"labels": {"kernel": kernel}}, status=status
        )

    async def pod(self, name: str, app: str, node: str) -> None:
        template = _template(app, {"sandbox.vacate.dev/shutdown-seconds": "1"})
        await self._create(
            resources.PODS,
            NAMESPACE,
            name,
            metadata=template["metadata"],
            spec=template["spec"] | {"nodeName": node},
        )

    async def deployment(self, name: str, replicas: int, responders: str = "") -> None:
        template = _template(
            name, {"sandbox.vacate.dev/startup-seconds": "1", "vacate.dev/responders": responders}
        )
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
        await self._create(resources.DEPLOYMENTS, NAMESPACE, name, spec=spec)

    async def budget(self, app: str, **rule: int) -> None:
        spec = {"selector": {"matchLabels": {"app": app}}} | rule
        await self._create(resources.DISRUPTION_BUDGETS, NAMESPACE, app, spec=spec)

    async def has_pod(self, name: str) -> bool:
        raw = await self._api.get(resources.PODS.path(NAMESPACE, name))
        return raw is not None and not read_pod(raw).terminating

    async def until_ready(self, pods: int) -> None:
        """Until so many pods are Ready, and every budget has counted its own."""
        while True:
            ready = sum(bool(read_pod(item).ready_since) for item in await self._list(resources.PODS))
            budgets = map(read_budget, await self._list(resources.DISRUPTION_BUDGETS))
            if ready >= pods and all(
                b.current and b.status.current_healthy == b.status.expected_pods for b in budgets
            ):
                return
            await asyncio.sleep(0.1)

    async def _list(self, resource: Resource) -> list[Raw]:
        return [item async for item in self._api.items(resource.path(NAMESPACE))]


def _template(app: str, annotations: dict[str, str]) -> dict[str, Any]:
    return {
        "metadata": {
            "labels": {"app": app},
            "annotations": {key: value for key, value in annotations.items() if value},
        },
        "spec": {"containers": [{"name": app, "image": app}]},
    }
