"""Draining one node, beside `kubectl drain`."""

import asyncio
from contextlib import suppress

from benchmarks.emptying import Scene, evict_directly, kubectl_drain
from benchmarks.harness import Bench, Figure
from tests.support.cluster import ApiError, Cluster
from tests.support.installation import Installation


async def _bare(cluster: Cluster, pods: int) -> Scene:
    return await (await Scene.create(cluster, 1)).fill(pods)


async def _guarded(cluster: Cluster, deployments: int, replicas: int, unavailable: int | str) -> Scene:
    """Deployments under a budget each, with pods that start in 1 s and a node to move to."""
    scene, apps = await Scene.create(cluster, 1), [f"app-{number}" for number in range(deployments)]
    pool = {"pool": scene.namespace}
    await asyncio.gather(
        *(cluster.deployment(scene.namespace, app, replicas, node_selector=pool, startup=1) for app in apps)
    )
    for app in apps:
        await cluster.pdb(scene.namespace, app, maxUnavailable=unavailable)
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

    await asyncio.gather(*map(empty, {pod["metadata"]["labels"]["app"] for pod in scene.pods}))


async def _drain(vacate: Installation, scene: Scene) -> float:
    target = {"nodes": {"names": scene.nodes}}
    return await scene.seconds_to_empty(
        lambda: vacate.intent(scene.namespace, target=target, override=["Unmanaged"])
    )


async def _with_kubectl(bench: Bench, scene: Scene) -> float:
    return await scene.seconds_to_empty(lambda: kubectl_drain(bench, scene.nodes))


async def figures(bench: Bench) -> list[Figure]:
    count, narrow, wide = int(100 * bench.scale), (5, 8, 1), (1, 80, "25%")
    async with bench.cluster() as cluster:
        kubectl_bare = await _with_kubectl(bench, await _bare(cluster, count))
        kubectl_narrow = await _with_kubectl(bench, await _guarded(cluster, *narrow))
        kubectl_wide = await _with_kubectl(bench, await _guarded(cluster, *wide))
        scene = await _guarded(cluster, *narrow)
        ideal = await scene.seconds_to_empty(lambda: _call_as_budgets_open(scene))
        scene = await _guarded(cluster, *wide)
        ideal_wide = await scene.seconds_to_empty(lambda: _call_as_budgets_open(scene))
        async with bench.vacate("projector", "reconciler") as vacate:
            bare = await _drain(vacate, await _bare(cluster, count))
            guarded = await _drain(vacate, await _guarded(cluster, *narrow))
            large = await _drain(vacate, await _guarded(cluster, *wide))

    def beside_kubectl(work: str, ours: float, theirs: float, times: int) -> Figure:
        return Figure(
            work, ours, "s", theirs, "kubectl drain", f"{times} times as fast", times * ours <= theirs
        )

    five = "five Deployments of 8 under maxUnavailable 1"
    one = "one Deployment of 80 under maxUnavailable 25%"
    return [
        beside_kubectl(f"a node of {count:,} bare pods", bare, kubectl_bare, 15),
        beside_kubectl(five, guarded, kubectl_narrow, 4),
        Figure(
            five, guarded, "s", ideal, "calling as each budget opens", "within 15%", guarded <= 1.15 * ideal
        ),
        beside_kubectl(one, large, kubectl_wide, 2),
        Figure(one, large, "s", ideal_wide, "calling as each budget opens"),
    ]
