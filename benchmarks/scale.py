"""Memory and idle CPU with many pods and many open evictions."""

import asyncio
from uuid import uuid4

from benchmarks.harness import Bench, Figure, cpu_seconds, in_parallel, peak_megabytes, until_quiet
from tests.support.cluster import Cluster
from tests.support.installation import Installation, pod_target

IDLE_SECONDS = 30
REPLICAS, PODS_ON_A_NODE, NAMESPACES = 10, 100, 50
SETTLED = "SELECT count(*) FROM audit.evictions WHERE blocker = 'Budget'"


async def _fill(cluster: Cluster, count: int) -> list[dict]:
    """Pods labelled and owned as a Helm chart's are. Returns a target for each."""
    namespaces = [(await cluster.namespace())["metadata"]["name"] for _ in range(NAMESPACES)]
    owners = [str(uuid4()) for _ in range(0, count, REPLICAS)]

    async def create(number: int) -> dict:
        workload = number // REPLICAS
        app, uid = f"service-{workload}", owners[workload]
        labels = {f"app.kubernetes.io/{key}": app for key in ("name", "instance", "component", "part-of")}
        labels |= {"app.kubernetes.io/managed-by": "Helm", "helm.sh/chart": f"{app}-1.2.3"}
        labels |= {"app.kubernetes.io/version": "1.2.3", "pod-template-hash": uid[:8]}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{uid[:8]}", "uid": uid}
        pod = await cluster.pod(
            *(namespaces[workload % NAMESPACES], f"{owner['name']}-{number:05}"),
            node=f"node-{number % (count // PODS_ON_A_NODE)}.eu-west-1.compute.internal",
            wait=False,
            labels=labels,
            metadata={"ownerReferences": [owner | {"controller": True}]},
        )
        return pod_target(pod)

    return await in_parallel(map(create, range(count)))


async def _until_objects(cluster: Cluster, count: int) -> None:
    """The server counts what a list leaves out."""
    path, made = "/apis/vacate.dev/v1alpha1/evictions", 0
    while made < count:
        await asyncio.sleep(2)
        page = await cluster.request("GET", path, params={"limit": "1"})
        made = len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


async def _idle_percent(vacate: Installation) -> list[float]:
    await until_quiet(300)
    pids = [process.pid for process in vacate.processes[-2:]]
    before = list(map(cpu_seconds, pids))
    await asyncio.sleep(IDLE_SECONDS)
    return [100 * (cpu_seconds(pid) - start) / IDLE_SECONDS for pid, start in zip(pids, before, strict=True)]


async def figures(bench: Bench) -> list[Figure]:
    """A pod has one open eviction, so the cluster is configured under two names: each watches every pod.

    Under one, selectors ask for the pods and Eviction objects are on. Under the other, each has a request.
    """
    count = int(50_000 * bench.scale)
    entry = {"kubeconfig": str(bench.sandbox.kubeconfig), "context": "cluster-1"}
    clusters = [entry | {"name": mode, "mode": mode} for mode in ("crd", "none")]
    shut = [{"name": "shut", "maxInFlight": 0}]
    # They would slow the set-up down, and collect the pods of owners that do not exist.
    for server in ("cluster-1/scheduler", "cluster-1/controller-manager", "kubelet"):
        await asyncio.to_thread(bench.sandbox.stop, server)
    async with (
        bench.cluster() as cluster,
        bench.vacate("projector", clusters=clusters, budgets=shut, maxOpenRequests=10**8) as vacate,
    ):
        targets = await _fill(cluster, count)
        await vacate.spawn("run", "reconciler")
        reachable = "SELECT count(*) FROM vacate.clusters WHERE state = 'Reachable'"
        await vacate.until(reachable, count=2, timeout=300)
        for namespace in {target["pod"]["namespace"] for target in targets}:
            await vacate.intent(
                namespace, cluster="crd", target={"pods": {"namespace": namespace, "all": True}}
            )
        await vacate.produce(
            *(
                vacate.intent_event(t["pod"]["name"], cluster="none", target=t, reason="CHG-1042")
                for t in targets
            )
        )
        await vacate.until("SELECT sum(pods) AS pods FROM audit.requests", pods=2 * count, timeout=600)
        await _until_objects(cluster, count)
        idle = await _idle_percent(vacate)
        assert await vacate.value(SETTLED) == 2 * count
        projector, reconciler = (peak_megabytes(process.pid) for process in vacate.processes)
    work = f"{count:,} pods watched twice, {2 * count:,} evictions open, {count:,} Eviction objects"
    return [
        Figure(f"{work}: the reconciler", reconciler, "MB", aim="500 MB", met=reconciler < 500),
        Figure(f"{work}: the projector", projector, "MB", aim="1 GB", met=projector < 1000),
        Figure("the idle reconciler", idle[1], "% of a core", aim="5%", met=idle[1] < 5),
        Figure("the idle projector", idle[0], "% of a core", aim="5%", met=idle[0] < 5),
    ]
