"""Jobs of many shapes, each at a size and at ten times that: what one pod costs vacate must not grow."""

from collections.abc import Awaitable, Callable

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, cpu_seconds, in_parallel, until_quiet
from tests.support.cluster import Cluster
from tests.support.installation import Installation, pod_target

PODS = 100
Start = Callable[[], Awaitable[object]]


def _all_of(vacate: Installation, scene: Scene) -> Start:
    target = {"pods": {"namespace": scene.namespace, "all": True}}
    return lambda: vacate.intent(scene.namespace, target=target, override=["Unmanaged"])


def _drain(vacate: Installation, scene: Scene) -> Start:
    target = {"nodes": {"selector": f"pool={scene.namespace}"}}
    return lambda: vacate.intent(scene.namespace, target=target, override=["Unmanaged"])


async def one_node(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await (await Scene.create(cluster, 1)).fill(count)
    return scene, _drain(vacate, scene)


async def a_node_for_two_pods(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await (await Scene.create(cluster, count // 2)).fill(count)
    return scene, _drain(vacate, scene)


async def twenty_at_a_time(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await (await Scene.create(cluster, 10)).fill(count, lambda _: {"metered": "yes"})
    return scene, _all_of(vacate, scene)


async def one_deployment(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await Scene.create(cluster, 10)
    await cluster.deployment(scene.namespace, "app", count, False, node_selector={"pool": scene.namespace})
    await cluster.until(
        "deployments",
        "app",
        scene.namespace,
        lambda found: found["status"].get("readyReplicas") == count,
        600,
    )
    scene.pods = await cluster.list("pods", scene.namespace)
    # An intent's time must be past the second in which the last pod was made.
    await until_quiet()
    return scene, _all_of(vacate, scene)


async def one_deployment_under_a_pdb(
    cluster: Cluster, vacate: Installation, count: int
) -> tuple[Scene, Start]:
    scene, start = await one_deployment(cluster, vacate, count)
    await cluster.pdb(scene.namespace, "app", maxUnavailable="10%")
    return scene, start


async def a_pdb_for_two_pods(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await (await Scene.create(cluster, 10)).fill(count, lambda n: {"app": f"app-{n // 2}"})
    await in_parallel(cluster.pdb(scene.namespace, f"app-{n}", minAvailable=0) for n in range(count // 2))
    return scene, _all_of(vacate, scene)


async def names_in_many_namespaces(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await Scene.create(cluster, 1)
    namespaces = await in_parallel(cluster.namespace() for _ in range(count // 2))
    scene.pods = await in_parallel(
        cluster.pod(namespace["metadata"]["name"], node=scene.nodes[0]) for namespace in 2 * namespaces
    )
    return scene, lambda: vacate.produce(
        *(
            vacate.intent_event(pod["metadata"]["name"], target=pod_target(pod, uid=False))
            for pod in scene.pods
        )
    )


async def request_objects(cluster: Cluster, vacate: Installation, count: int) -> tuple[Scene, Start]:
    scene = await (await Scene.create(cluster, 10)).fill(count)

    def ask(pod: dict) -> Awaitable[object]:
        name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
        spec = {
            "requester": "acme.io/operator",
            "intent": "Eviction",
            "target": {"pod": {"name": name, "uid": uid}},
        }
        head = {"apiVersion": "vacate.dev/v1alpha1", "kind": "EvictionRequest", "metadata": {"name": name}}
        return cluster.create("evictionrequests", head | {"spec": spec}, scene.namespace)

    return scene, lambda: in_parallel(map(ask, scene.pods))


SHAPES = [
    *(one_node, a_node_for_two_pods, twenty_at_a_time, one_deployment, one_deployment_under_a_pdb),
    *(a_pdb_for_two_pods, names_in_many_namespaces, request_objects),
]
BUDGETS = [{"name": "metered", "podSelector": "metered", "maxInFlight": 20}]


async def _run(
    bench: Bench, shape: Callable[..., Awaitable[tuple[Scene, Start]]], count: int
) -> tuple[float, float]:
    """Pods a second, and the milliseconds of CPU that the projector and the reconciler spend on a pod."""
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler", budgets=BUDGETS) as vacate:
        scene, start = await shape(cluster, vacate, count)
        await until_quiet()
        pids = [process.pid for process in vacate.processes]
        before = sum(map(cpu_seconds, pids))
        seconds = await scene.seconds_to_empty(start)
        await vacate.until("SELECT count(*) FROM audit.evictions WHERE state = 'Evicted'", count=count)
        await until_quiet()
        return count / seconds, 1000 * (sum(map(cpu_seconds, pids)) - before) / count


async def figures(bench: Bench) -> list[Figure]:
    found, small = [], int(PODS * bench.scale)
    for shape in SHAPES:
        name = shape.__name__.replace("_", " ")
        (_, cost), (rate, tenfold) = await _run(bench, shape, small), await _run(bench, shape, 10 * small)
        work = f"{name}, {10 * small:,} pods at {rate:.0f} a second"
        found.append(
            Figure(work, tenfold, "ms of CPU a pod", cost, f"at {small}", "1.5 times", tenfold <= 1.5 * cost)
        )
    return found
