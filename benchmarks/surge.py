"""Moving lone replicas under minAvailable 1. `kubectl drain` never ends there, so people restart them."""

import asyncio

from benchmarks.emptying import Scene, kubectl
from benchmarks.harness import Bench, Figure, cpu_seconds, in_parallel
from tests.support.cluster import Cluster
from tests.support.installation import Installation
from tests.support.responding import until_workers

_ASKS_FOR_SURGE = {"vacate.dev/responders": "vacate.dev/surge=20000"}
# Namespaces, and the Deployments in each.
_SHAPES = ((1, 1), (1, 20), (10, 20), (1, 200))


async def _lone_replicas(cluster: Cluster, namespaces: int, each: int) -> Scene:
    scene = await Scene.create(cluster, 1)
    pool = {"pool": scene.namespace}
    names = [(await cluster.namespace())["metadata"]["name"] for _ in range(namespaces)]

    async def deploy(namespace: str, app: str) -> None:
        await cluster.deployment(namespace, app, node_selector=pool, annotations=_ASKS_FOR_SURGE, startup=1)
        await cluster.pdb(namespace, app, minAvailable=1)

    await in_parallel(deploy(namespace, f"app-{number}") for namespace in names for number in range(each))
    scene.pods = await cluster.list("pods", fieldSelector=f"spec.nodeName={scene.nodes[0]}")
    await cluster.node(labels=pool, pods=100_000)
    return scene


async def _restarted(bench: Bench, scene: Scene) -> float:
    async def restart() -> None:
        await kubectl(bench, "cordon", *scene.nodes)
        namespaces = {pod["metadata"]["namespace"] for pod in scene.pods}
        await asyncio.gather(*(kubectl(bench, "rollout", "restart", "deploy", "-n", n) for n in namespaces))

    return await scene.seconds_to_empty(restart)


async def _surged(vacate: Installation, scene: Scene) -> tuple[float, float]:
    """The seconds, and the surge process's CPU in them."""
    pid, target = vacate.processes[-1].pid, {"nodes": {"names": scene.nodes}}
    cpu = cpu_seconds(pid)
    seconds = await scene.seconds_to_empty(lambda: vacate.intent(scene.namespace, target=target))
    return seconds, cpu_seconds(pid) - cpu


async def figures(bench: Bench) -> list[Figure]:
    found = []
    async with bench.cluster() as cluster:
        theirs = [await _restarted(bench, await _lone_replicas(cluster, *shape)) for shape in _SHAPES]
        async with bench.vacate("projector", "reconciler", "surge") as vacate:
            await until_workers(vacate, 1)
            for (namespaces, each), restarted in zip(_SHAPES, theirs, strict=True):
                seconds, cpu = await _surged(vacate, await _lone_replicas(cluster, namespaces, each))
                work = f"lone replicas on a node, {namespaces} x {each} to a namespace"
                found.append(Figure(work, seconds, "s", restarted, "kubectl cordon and rollout restart"))
                found.append(Figure(f"{work}, surge's CPU for one", 1000 * cpu / (namespaces * each), "ms"))
    return found
