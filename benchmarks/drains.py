"""Draining one node, beside `kubectl drain`."""

import asyncio
from contextlib import suppress

from benchmarks.emptying import Scene, evict_directly, kubectl_drain
from benchmarks.harness import Bench, Figure
from tests.support.cluster import ApiError, Cluster
from tests.support.installation import Installation

APPS = [f"app-{number}" for number in range(5)]


async def _bare(cluster: Cluster) -> Scene:
    return await (await Scene.create(cluster, 1)).fill(100)


async def _guarded(cluster: Cluster) -> Scene:
    """Five Deployments of 8 under maxUnavailable 1, with pods that start in 1 s and a node to move to."""
    scene = await Scene.create(cluster, 1)
    pool = {"pool": scene.namespace}
    await asyncio.gather(
        *(cluster.deployment(scene.namespace, app, 8, node_selector=pool, startup=1) for app in APPS)
    )
    for app in APPS:
        await cluster.pdb(scene.namespace, app, maxUnavailable=1)
    scene.pods = await cluster.list("pods", scene.namespace)
    await cluster.node(labels=pool)
    return scene


async def _call_as_budgets_open(scene: Scene) -> None:
    cluster = scene.cluster
    await cluster.patch("nodes", scene.nodes[0], {"spec": {"unschedulable": True}})

    async def empty(app: str) -> None:
        pods = [pod for pod in scene.pods if pod["metadata"]["labels"]["app"] == app]
        async for _, budget in cluster.watch(
            "poddisruptionbudgets", scene.namespace, fieldSelector=f"metadata.name={app}"
        ):
            if budget["status"]["disruptionsAllowed"]:
                with suppress(ApiError):
                    await evict_directly(cluster, pods[-1])
                    pods.pop()
            if not pods:
                return

    await asyncio.gather(*map(empty, APPS))


async def _drain(vacate: Installation, scene: Scene) -> float:
    target = {"nodes": {"names": scene.nodes}}
    return await scene.seconds_to_empty(
        lambda: vacate.intent(scene.namespace, target=target, override=["Unmanaged"])
    )


async def _with_kubectl(bench: Bench, scene: Scene) -> float:
    return await scene.seconds_to_empty(lambda: kubectl_drain(bench, scene.nodes))


async def figures(bench: Bench) -> list[Figure]:
    async with bench.cluster() as cluster:
        kubectl_bare = await _with_kubectl(bench, await _bare(cluster))
        kubectl_guarded = await _with_kubectl(bench, await _guarded(cluster))
        scene = await _guarded(cluster)
        ideal = await scene.seconds_to_empty(lambda: _call_as_budgets_open(scene))
        async with bench.vacate("projector", "reconciler") as vacate:
            bare = await _drain(vacate, await _bare(cluster))
            guarded = await _drain(vacate, await _guarded(cluster))
    deployments = "five Deployments of 8 under budgets"
    return [
        Figure(
            "a node of 100 bare pods",
            bare,
            "s",
            kubectl_bare,
            "kubectl drain",
            "15 times as fast",
            15 * bare <= kubectl_bare,
        ),
        Figure(
            deployments,
            guarded,
            "s",
            kubectl_guarded,
            "kubectl drain",
            "4 times as fast",
            4 * guarded <= kubectl_guarded,
        ),
        Figure(
            deployments,
            guarded,
            "s",
            ideal,
            "calling as each budget opens",
            "within 15%",
            guarded <= 1.15 * ideal,
        ),
    ]
