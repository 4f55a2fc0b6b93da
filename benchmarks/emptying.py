"""Fills nodes with pods, and times their going, by a watch that is the same for every contender."""

import asyncio
import time
from collections.abc import Awaitable, Callable

from benchmarks.harness import Bench, in_parallel, until_quiet
from tests.support.cluster import Cluster
from tests.support.waiting import eventually


class Scene:
    """A namespace, and nodes of its own."""

    def __init__(self, cluster: Cluster, namespace: str, nodes: list[str]) -> None:
        self.cluster, self.namespace, self.nodes = cluster, namespace, nodes
        self.pods: list[dict] = []

    @classmethod
    async def create(cls, cluster: Cluster, nodes: int) -> "Scene":
        namespace = (await cluster.namespace())["metadata"]["name"]
        made = [await cluster.node(labels={"pool": namespace}, pods=100_000) for _ in range(nodes)]
        return cls(cluster, namespace, [node["metadata"]["name"] for node in made])

    async def fill(self, count: int, labels: Callable[[int], dict] = lambda _: {}) -> "Scene":
        """With bare pods, Running and Ready."""
        cluster, nodes = self.cluster, self.nodes
        jobs = (
            cluster.pod(
                self.namespace, f"{self.namespace}-{n}", nodes[n % len(nodes)], False, labels=labels(n)
            )
            for n in range(count)
        )
        self.pods = await in_parallel(jobs)

        async def none_pending() -> bool:
            return not await cluster.list(
                "pods", self.namespace, fieldSelector="status.phase=Pending", limit="1"
            )

        await eventually(none_pending, 600)
        return self

    async def seconds_to_empty(self, start: Callable[[], Awaitable[object]]) -> float:
        """From the call of `start` until the last of `pods` is gone."""
        left = {pod["metadata"]["uid"].encode() for pod in self.pods}
        path = "/api/v1/pods"
        version = (await self.cluster.request("GET", path, params={"limit": "1"}))["metadata"][
            "resourceVersion"
        ]
        query = {"watch": "true", "resourceVersion": version}
        await until_quiet()
        async with self.cluster._send("GET", path, params=query) as response, asyncio.timeout(1800):
            began = time.perf_counter()
            contender = asyncio.ensure_future(start())
            # Parsing every event would take time from the contender.
            async for line in response.content:
                if line.startswith(b'{"type":"DELETED"'):
                    left.discard(line.partition(b'"uid":"')[2][:36])
                    if not left:
                        break
            seconds = time.perf_counter() - began
            assert not left, "the watch ended early"
            await contender
        return seconds


async def kubectl(bench: Bench, *arguments: str) -> None:
    options = (
        f"--kubeconfig={bench.sandbox.kubeconfig}",
        f"--cache-dir={bench.directory}",
        "--context=cluster-1",
    )
    quiet = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.DEVNULL)
    process = await asyncio.create_subprocess_exec(bench.sandbox.kubectl, *arguments, *options, **quiet)
    assert await process.wait() == 0


async def kubectl_drain(bench: Bench, nodes: list[str]) -> None:
    """One process for each node, all at once."""
    await asyncio.gather(*(kubectl(bench, "drain", node, "--force") for node in nodes))


async def evict_directly(cluster: Cluster, pod: dict) -> None:
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    await cluster.request("POST", f"/api/v1/namespaces/{namespace}/pods/{name}/eviction", body)
