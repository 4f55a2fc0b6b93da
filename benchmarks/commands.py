"""How long commands take as whole processes."""

import statistics
import time

from benchmarks.harness import Bench, Figure, until_quiet
from tests.support.installation import Installation


async def _median_seconds(vacate: Installation, *arguments: str) -> float:
    times = []
    for _ in range(7):
        began = time.perf_counter()
        code, _, error = await vacate.cli(*arguments)
        times.append(time.perf_counter() - began)
        assert code == 0, error
    return statistics.median(times)


async def figures(bench: Bench) -> list[Figure]:
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler") as vacate:
        namespace = (await cluster.namespace())["metadata"]["name"]
        pod = await cluster.pod(namespace, "cart", annotations={"karpenter.sh/do-not-disrupt": "true"})
        await vacate.evict(pod)
        await vacate.eviction(pod, blocker="OptOut")
        await until_quiet()
        usage, get = await _median_seconds(vacate, "--help"), await _median_seconds(vacate, "get")
        why = await _median_seconds(vacate, "why", f"{namespace}/cart")
        request = await _median_seconds(vacate, "request", f"{namespace}/cart")
    return [
        Figure("vacate --help", usage, "s", aim="0.2 s", met=usage <= 0.2),
        Figure("vacate get", get, "s", aim="0.8 s", met=get <= 0.8),
        Figure("vacate why", why, "s"),
        Figure("vacate request", request, "s"),
    ]
