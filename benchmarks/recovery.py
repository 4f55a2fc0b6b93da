"""How soon pods are evicted again, after a service is killed and after a server returns."""

import asyncio
import time

from benchmarks.harness import Bench, Figure, until_quiet
from tests.faults.deployment import CLUSTERS, Deployment
from tests.support.installation import pod_target
from tests.support.pods import is_untouched
from tests.support.waiting import eventually

ROUNDS = 3
# Longer than a lease, than freshness, and than a watch can be resumed after.
OUTAGE_SECONDS = 12


async def figures(bench: Bench) -> list[Figure]:
    sandbox, results = bench.sandbox, []
    async with Deployment(sandbox, bench.directory).running(("projector", "reconciler")) as deployment:
        vacate, cluster = deployment.vacate, deployment.clusters[CLUSTERS[0]]

        async def seconds_to_evict(pod: dict) -> float:
            began, event = (
                time.monotonic(),
                vacate.intent_event(pod["metadata"]["name"], target=pod_target(pod)),
            )
            # A new producer, so that its own wait to reconnect is not timed.
            vacate.renew_producer()
            await vacate.produce(event)
            while await is_untouched(cluster, pod):
                assert time.monotonic() - began < 120, "work did not resume"
                await asyncio.sleep(0.02)
            return time.monotonic() - began

        for service in ("projector", "reconciler"):
            times = []
            for _ in range(ROUNDS):
                pod, active = await cluster.pod(deployment.namespace), await deployment.leaseholder(service)
                starts = active.log.read_text().count('"started"')
                await until_quiet(10)
                active.kill(restart_after=8)
                times.append(await seconds_to_evict(pod))
                await eventually(lambda: active.log.read_text().count('"started"') > starts, 60)  # noqa: B023
            work = f"from a SIGKILL of the {service} to an eviction with its standby, worst of {ROUNDS}"
            results.append(Figure(work, max(times), "s", aim="5 s", met=max(times) <= 5))

        for server in ("kafka", "postgres", f"{CLUSTERS[0]}/apiserver"):
            pod = await cluster.pod(deployment.namespace, wait=False)
            await asyncio.to_thread(sandbox.stop, server, kill=True)
            await asyncio.sleep(OUTAGE_SECONDS)
            await asyncio.to_thread(sandbox.start, server)
            seconds = await seconds_to_evict(pod)
            work = f"from the return of {server.rpartition('/')[2]} to an eviction"
            results.append(Figure(work, seconds, "s", aim="10 s", met=seconds <= 10))
        assert [crash for member in deployment.everyone for crash in member.crashes] == []
    return results
