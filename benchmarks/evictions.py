"""Bare pods on ten nodes, one intent each, from the first intent to the last pod gone."""

import json
import statistics
import time

from benchmarks.emptying import Scene, evict_directly, kubectl_drain
from benchmarks.harness import Bench, Figure, in_parallel
from tests.support.cluster import Cluster
from tests.support.installation import pod_target
from tests.support.waiting import eventually


async def _with_vacate(bench: Bench, cluster: Cluster, count: int, mode: str) -> tuple[float, float]:
    """Pods a second, and the seconds from the last pod until every Eviction object says so."""
    entry = {
        "name": "cluster-1",
        "kubeconfig": str(bench.sandbox.kubeconfig),
        "context": "cluster-1",
        "mode": mode,
    }
    async with bench.vacate("projector", "reconciler", clusters=[entry]) as vacate:
        scene = await (await Scene.create(cluster, 10)).fill(count)
        events = (vacate.intent_event(pod["metadata"]["name"], target=pod_target(pod)) for pod in scene.pods)
        intents = [json.dumps(event).encode() for event in events]
        seconds = await scene.seconds_to_empty(lambda: vacate.produce(*intents))
        emptied, true = time.perf_counter(), set()
        if mode == "crd":
            async for _, found in cluster.watch("evictions", scene.namespace):
                if any(c["status"] == "True" for c in found.get("status", {}).get("conditions", ())):
                    true.add(found["metadata"]["name"])
                if len(true) == count:
                    break
        lag = time.perf_counter() - emptied
        evicted = (
            "SELECT count(*) = $1 FROM audit.evictions WHERE state = 'Evicted' AND removed_by = 'vacate'"
        )
        await eventually(lambda: vacate.value(evicted, count), 120)
        return count / seconds, lag


async def _round(bench: Bench, cluster: Cluster, count: int) -> tuple[float, ...]:
    scene = await (await Scene.create(cluster, 10)).fill(count)
    seconds = await scene.seconds_to_empty(
        lambda: in_parallel(evict_directly(cluster, pod) for pod in scene.pods)
    )
    plain, _ = await _with_vacate(bench, cluster, count, "none")
    return count / seconds, plain, *await _with_vacate(bench, cluster, count, "crd")


async def figures(bench: Bench) -> list[Figure]:
    count = int(1000 * bench.scale)
    async with bench.cluster() as cluster:
        scene = await (await Scene.create(cluster, 10)).fill(count)
        kubectl = count / await scene.seconds_to_empty(lambda: kubectl_drain(bench, scene.nodes))
        rounds = [await _round(bench, cluster, count) for _ in range(3 if bench.scale <= 1 else 1)]
    direct, plain, mirrored, lag = map(statistics.median, zip(*rounds, strict=True))
    return [
        Figure(
            f"{count:,} pods, mode crd",
            mirrored,
            "pods/s",
            kubectl,
            "ten kubectl drain",
            "2.5 times",
            mirrored >= 2.5 * kubectl,
        ),
        Figure(
            "then until every Eviction object is true",
            lag,
            "s",
            aim="10 s a thousand",
            met=lag <= count / 100,
        ),
        Figure(
            f"{count:,} pods, mode none",
            plain,
            "pods/s",
            direct,
            "bare calls, 32 wide",
            "60%",
            plain >= 0.6 * direct,
        ),
    ]
