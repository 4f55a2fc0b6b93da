"""How long commands take as whole processes. `fleet_page` has those that read a large store."""

import statistics
import time
from uuid import uuid4

import yaml

from benchmarks.emptying import Scene, kubectl_drain
from benchmarks.harness import Bench, Figure, until_quiet
from tests.support.cluster import Cluster
from tests.support.installation import REQUESTER, Installation


async def command_seconds(vacate: Installation, *arguments: object, runs: int = 1) -> float:
    """The median."""
    times = []
    for _ in range(runs):
        began = time.perf_counter()
        code, _, error = await vacate.cli(*arguments)
        times.append(time.perf_counter() - began)
        assert code == 0, error
    return statistics.median(times)


async def _on_a_small_store(vacate: Installation, cluster: Cluster) -> list[Figure]:
    namespace = (await cluster.namespace())["metadata"]["name"]
    pod = await cluster.pod(namespace, "cart", annotations={"karpenter.sh/do-not-disrupt": "true"})
    await vacate.evict(pod)
    await vacate.eviction(pod, blocker="OptOut")
    await until_quiet()
    usage, get = [await command_seconds(vacate, word, runs=7) for word in ("--help", "get")]
    return [
        Figure("vacate --help", usage, "s", aim="0.2 s", met=usage <= 0.2),
        Figure("vacate get", get, "s", aim="0.8 s", met=get <= 0.8),
        *[
            Figure(f"vacate {verb}", await command_seconds(vacate, verb, f"{namespace}/cart", runs=7), "s")
            for verb in ("why", "request", "withdraw")
        ],
    ]


async def _draining_a_node(bench: Bench, vacate: Installation, cluster: Cluster) -> Figure:
    ours, theirs = [await (await Scene.create(cluster, 1)).fill(100) for _ in range(2)]
    await until_quiet()
    began = time.perf_counter()
    await kubectl_drain(bench, theirs.nodes)
    kubectl = time.perf_counter() - began
    seconds = await command_seconds(vacate, "drain", *ours.nodes, "--force")
    return Figure("vacate drain, a node of 100 bare pods", seconds, "s", kubectl, "kubectl drain")


async def _draining_a_pool(vacate: Installation, scene: Scene) -> list[Figure]:
    async def drain() -> None:
        times.append(await command_seconds(vacate, "drain", *pool))

    times: list[float] = []
    pool = "--selector", f"pool={scene.namespace}", "--force"
    size = f"{len(scene.nodes):,} nodes with {len(scene.pods):,} pods"
    await until_quiet()
    at_once = await command_seconds(vacate, "plan", *pool, runs=3)
    in_turn = await command_seconds(vacate, "plan", *pool, "--max-nodes", 1, runs=3)
    gone = await scene.seconds_to_empty(drain)
    await until_quiet()
    release = await command_seconds(vacate, "release", *scene.nodes, "--wait")
    return [
        Figure(f"vacate plan --max-nodes 1, {size}", in_turn, "s", at_once, "all at once"),
        Figure(f"vacate drain, {size}", times[0], "s", gone, "until a watch sees the last pod go"),
        Figure("vacate release --wait, those nodes", release, "s"),
    ]


async def _applying(bench: Bench, count: int) -> float:
    """With no reconciler, so that it ends when the projector has answered."""
    manifests = (
        {
            "apiVersion": "vacate.dev/v1alpha1",
            "kind": "EvictionRequest",
            "metadata": {"name": name, "namespace": "shop"},
            "spec": {
                "requester": REQUESTER,
                "intent": "Eviction",
                "target": {"pod": {"name": name, "uid": str(uuid4())}},
            },
        }
        for name in map("cart-{}".format, range(count))
    )
    path = bench.directory / "requests.yaml"
    path.write_text(yaml.dump_all(manifests, Dumper=yaml.CSafeDumper))
    async with bench.vacate("projector") as vacate:
        await until_quiet()
        seconds = await command_seconds(vacate, "apply", "-f", path)
        assert await vacate.value("SELECT count(*) FROM audit.requests") == count
    return seconds


async def figures(bench: Bench) -> list[Figure]:
    count = int(1000 * bench.scale)
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler") as vacate:
        found = [*await _on_a_small_store(vacate, cluster), await _draining_a_node(bench, vacate, cluster)]
        found += await _draining_a_pool(vacate, await (await Scene.create(cluster, count // 10)).fill(count))
    few, many = await _applying(bench, count), await _applying(bench, 10 * count)
    return [*found, Figure(f"vacate apply, {10 * count:,} manifests", many, "s", few, f"{count:,}")]
