"""Memory and idle CPU with many pods and many open evictions."""

import asyncio

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, cpu_seconds, in_parallel, peak_megabytes, until_quiet

IDLE_SECONDS = 30
LABELS = {
    "app.kubernetes.io/name": "cart",
    "app.kubernetes.io/part-of": "shop",
    "pod-template-hash": "6c7b5b7bf7",
}


async def figures(bench: Bench) -> list[Figure]:
    """A pod has one open eviction, so the cluster is configured under two names: each watches every pod."""
    count, names = int(50_000 * bench.scale), ("first", "second")
    entry = {"kubeconfig": str(bench.sandbox.kubeconfig), "context": "cluster-1", "mode": "none"}
    clusters = [entry | {"name": name} for name in names]
    # They would only slow the set-up down.
    for server in ("cluster-1/scheduler", "cluster-1/controller-manager", "kubelet"):
        await asyncio.to_thread(bench.sandbox.stop, server)
    async with bench.cluster() as cluster:
        scene = await Scene.create(cluster, 0)

        async def create(number: int) -> None:
            name, node = f"cart-6c7b5b7bf7-{number:05}", f"node-{number // 100}"
            await cluster.pod(scene.namespace, name, node, wait=False, labels=LABELS)

        await in_parallel(map(create, range(count)))
    shut = [{"name": "shut", "maxInFlight": 0}]
    async with bench.vacate("projector", clusters=clusters, budgets=shut) as vacate:
        await vacate.spawn("run", "reconciler")
        await vacate.until(
            "SELECT count(*) FROM vacate.clusters WHERE state = 'Reachable'", count=2, timeout=300
        )
        for name in names:
            target = {"pods": {"namespace": scene.namespace, "all": True}}
            await vacate.intent("all", cluster=name, target=target, override=["Unmanaged"])
        await vacate.until("SELECT sum(pods) AS pods FROM audit.requests", pods=2 * count, timeout=600)
        await until_quiet()
        assert (
            await vacate.value("SELECT count(*) FROM audit.evictions WHERE blocker = 'Budget'") == 2 * count
        )
        await vacate.settle()
        pids = [process.pid for process in vacate.processes]
        before = list(map(cpu_seconds, pids))
        await asyncio.sleep(IDLE_SECONDS)
        idle = [
            100 * (cpu_seconds(pid) - start) / IDLE_SECONDS for pid, start in zip(pids, before, strict=True)
        ]
        projector, reconciler = map(peak_megabytes, pids)
    work = f"{count:,} pods watched twice, {2 * count:,} evictions open"
    return [
        Figure(f"{work}: the reconciler", reconciler, "MB", aim="500 MB", met=reconciler < 500),
        Figure(f"{work}: the projector", projector, "MB", aim="1 GB", met=projector < 1000),
        Figure("the idle reconciler", idle[1], "% of a core", aim="5%", met=idle[1] < 5),
        Figure("the idle projector", idle[0], "% of a core", aim="5%", met=idle[0] < 5),
    ]
