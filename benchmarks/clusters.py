"""A hundred clusters in one process, and what those that are stalled cost another."""

import os
import signal
import statistics

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, peak_megabytes
from tests.support.installation import Installation, pod_target

PODS, ROUNDS = 500, 5


async def _seconds(vacate: Installation, scene: Scene, cluster: str) -> float:
    intents = [
        vacate.intent_event(pod["metadata"]["name"], cluster=cluster, target=pod_target(pod))
        for pod in scene.pods
    ]
    return await scene.seconds_to_empty(lambda: vacate.produce(*intents))


async def figures(bench: Bench) -> list[Figure]:
    """All but the first share the second API server, so stalling that stalls 99 of them."""
    entry = {"kubeconfig": str(bench.sandbox.kubeconfig)}
    clusters = [entry | {"name": f"cluster-{n}", "context": f"cluster-{min(n, 2)}"} for n in range(1, 101)]
    healthy, stalled, server = [], [], bench.sandbox.pid("cluster-2/apiserver")
    async with (
        bench.cluster() as cluster,
        bench.vacate("projector", "reconciler", clusters=clusters) as vacate,
    ):
        for number in range(ROUNDS):
            healthy.append(
                await _seconds(vacate, await (await Scene.create(cluster, 1)).fill(PODS), "cluster-1")
            )
            scene = await (await Scene.create(cluster, 1)).fill(PODS)
            os.kill(server, signal.SIGSTOP)
            try:
                targets = ({"pod": {"namespace": f"ns-{n}", "name": "cart"}} for n in range(PODS))
                await vacate.produce(
                    *(
                        vacate.intent_event(f"{number}-{n}", cluster="cluster-2", target=t)
                        for n, t in enumerate(targets)
                    )
                )
                stalled.append(await _seconds(vacate, scene, "cluster-1"))
            finally:
                os.kill(server, signal.SIGCONT)
            await vacate.until("SELECT count(*) FROM audit.requests WHERE finished_at IS NULL", count=0)
            await vacate.until_up()
        megabytes = peak_megabytes(vacate.processes[1].pid)
    slow, usual = statistics.median(stalled), statistics.median(healthy)
    return [
        Figure(
            "100 clusters in one reconciler",
            megabytes,
            "MB",
            aim="1 GB",
            met=megabytes < 1000,
        ),
        Figure(
            f"{PODS} pods while the other clusters are stalled",
            slow,
            "s",
            usual,
            "none stalled",
            "10% more",
            slow < 1.1 * usual,
        ),
    ]
