"""A hundred clusters in one process, and what one that is stalled costs the others."""

import os
import signal
import statistics

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, peak_megabytes
from tests.support.installation import Installation, pod_target

PODS, ROUNDS = 300, 3


async def _seconds(vacate: Installation, scene: Scene, cluster: str) -> float:
    intents = [
        vacate.intent_event(pod["metadata"]["name"], cluster=cluster, target=pod_target(pod))
        for pod in scene.pods
    ]
    return await scene.seconds_to_empty(lambda: vacate.produce(*intents))


async def figures(bench: Bench) -> list[Figure]:
    entry = {"kubeconfig": str(bench.sandbox.kubeconfig), "mode": "none"}
    many = [entry | {"name": f"c{number}", "context": "cluster-1", "mode": "crd"} for number in range(100)]
    async with bench.vacate("projector", "reconciler", clusters=many) as vacate:
        await vacate.settle()
        megabytes = peak_megabytes(vacate.processes[1].pid)

    two = [entry | {"name": name, "context": name} for name in ("cluster-1", "cluster-2")]
    healthy, stalled, server = [], [], bench.sandbox.pid("cluster-2/apiserver")
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler", clusters=two) as vacate:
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
    slow, usual = statistics.median(stalled), statistics.median(healthy)
    return [
        Figure(
            "100 clusters on one API server, in one reconciler",
            megabytes,
            "MB",
            aim="1 GB",
            met=megabytes < 1000,
        ),
        Figure(
            f"{PODS} pods while another cluster is stalled",
            slow,
            "s",
            usual,
            "none stalled",
            "10% more",
            slow < 1.1 * usual,
        ),
    ]
