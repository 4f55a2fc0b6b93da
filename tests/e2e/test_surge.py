import asyncio
import signal
from contextlib import asynccontextmanager

import pytest

from tests.support.cluster import is_ready, unique
from tests.support.responding import Responder, turn_of, turn_says, until_workers
from tests.support.waiting import eventually
from vacate.cli.services import serve

SURGE, GATE = "vacate.dev/surge", "acme.io/gate"
AUTOSCALERS = "autoscaling/v2/horizontalpodautoscalers"
EVERYTHING = ("projector", "reconciler", "surge")


class Shop:
    """Deployments whose pods ask for a surge, on a node of their own."""

    def __init__(self, cluster, ns):
        self.cluster, self.ns, self.pool = cluster, ns, {"pool": unique("pool")}

    async def deploy(self, name, replicas=1, then=None, annotations=None, **options):
        """With `then`, that responder has a turn after the surge."""
        responders = f"{SURGE}=20000" + (f",{then}=10000" if then else "")
        annotations = {"vacate.dev/responders": responders} | (annotations or {})
        await self.cluster.deployment(
            self.ns, name, replicas, node_selector=self.pool, annotations=annotations, **options
        )
        await self.cluster.pdb(self.ns, name, minAvailable=replicas)
        return await self.pods(name)

    async def pods(self, name):
        return await self.cluster.list("pods", self.ns, labelSelector=f"app={name}")

    async def replicas(self, name):
        return (await self.cluster.get("deployments", name, self.ns))["spec"]["replicas"]

    async def restored(self, name, replicas=1):
        """Wait until no trace of a surge is left, and return the pods' names."""

        async def is_restored():
            deployment, pods = await self.cluster.get("deployments", name, self.ns), await self.pods(name)
            assert (deployment["spec"]["replicas"], deployment["metadata"].get("labels")) == (replicas, None)
            assert len(pods) == replicas
            assert not any("spare" in key for pod in pods for key in pod["metadata"]["annotations"])
            return names(pods)

        return await eventually(is_restored)

    @asynccontextmanager
    async def watching(self, name, at_least, at_most):
        """Every state that the pods pass through has so many Ready, and no more than so many in all."""
        seen, counts, listed = {}, [], len(await self.pods(name))

        async def watch():
            async for kind, pod in self.cluster.watch("pods", self.ns, labelSelector=f"app={name}"):
                seen[pod["metadata"]["uid"]] = pod
                if kind == "DELETED" or "deletionTimestamp" in pod["metadata"]:
                    del seen[pod["metadata"]["uid"]]
                counts.append((sum(map(is_ready, seen.values())), len(seen)))

        task = asyncio.create_task(watch())
        await eventually(lambda: len(counts) >= listed)
        try:
            yield
            assert not task.done()
        finally:
            task.cancel()
        ready, alive = zip(*counts[listed - 1 :], strict=True)
        assert at_least == min(ready) < max(alive) <= at_most


def names(pods):
    return {pod["metadata"]["name"] for pod in pods}


@pytest.fixture
async def shop(cluster, ns):
    shop = Shop(cluster, ns)
    shop.node = (await cluster.node(labels=shop.pool))["metadata"]["name"]
    return shop


@pytest.fixture
async def vacate(install):
    installation = await install(start=False)
    await installation.start(*EVERYTHING)
    return installation


@pytest.fixture
async def another_surge(install):
    tasks = []
    yield lambda of, *clusters: tasks.append(asyncio.create_task(serve(of.settings, ["surge"], clusters)))
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)


async def test_d1_a_drain_moves_lone_replicas_with_no_downtime_and_within_max_surge(
    vacate, shop, cluster, another_surge
):
    strategy = {"strategy": {"rollingUpdate": {"maxSurge": 2}}}
    (cart,), web = await asyncio.gather(
        shop.deploy("cart", startup=0.5, spec={"minReadySeconds": 1}), shop.deploy("web", 3, spec=strategy)
    )
    spare = (await cluster.node(labels=shop.pool))["metadata"]["name"]
    another_surge(vacate)
    await until_workers(vacate, 2)
    async with shop.watching("cart", at_least=1, at_most=2), shop.watching("web", at_least=3, at_most=5):
        await vacate.intent("drain", target={"nodes": {"names": [shop.node]}})
        await vacate.request("drain", state="Evicted", evicted=4)
        assert not (await shop.restored("cart") | await shop.restored("web", 3)) & names([cart, *web])
    assert {pod["spec"]["nodeName"] for pod in await cluster.list("pods", shop.ns)} == {spare}
    turn = await turn_of(vacate, cart, SURGE, state="Completed", message="a replacement is available")
    assert (turn["finished_at"] - turn["started_at"]).total_seconds() > 1.5
    await vacate.eviction(cart, removed_by="vacate")


async def test_a_withdrawal_restores_the_count_and_keeps_the_pod_and_others_changes(vacate, shop, cluster):
    # Left to itself, a ReplicaSet would delete the cheapest pod.
    (cart,), (web,) = await asyncio.gather(shop.deploy("cart", then=GATE), shop.deploy("web", then=GATE))
    cheap = {"controller.kubernetes.io/pod-deletion-cost": "-100"}
    late = {"karpenter.sh/do-not-disrupt": "true"}
    async with Responder(vacate, GATE) as gate:
        await vacate.evict(cart, "cart")
        await vacate.evict(web, "web")
        await gate.has_started(cart["metadata"]["name"])
        await cluster.patch(
            "pods", cart["metadata"]["name"], {"metadata": {"annotations": cheap | late}}, shop.ns
        )
        gate.let_go(cart["metadata"]["name"])
        await vacate.eviction(cart, blocker="OptOut")
        await gate.has_started(web["metadata"]["name"])
        assert (await shop.replicas("cart"), await shop.replicas("web")) == (2, 2)

        await cluster.patch("deployments", "web", {"spec": {"replicas": 4}}, shop.ns, "scale")
        await vacate.intent("cart", "Withdrawn")
        await vacate.intent("web", "Withdrawn")
        assert await shop.restored("cart") == names([cart])
        assert await shop.restored("web", 4) > names([web])


async def test_surge_says_why_it_cannot_help(vacate, shop, cluster):
    (stuck,), (single,), (tight,), _ = await asyncio.gather(
        shop.deploy("stuck"),
        shop.deploy("single", spec={"strategy": {"type": "Recreate"}}),
        shop.deploy("tight", spec={"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}),
        cluster.statefulset(
            shop.ns, "db", node_selector=shop.pool, annotations={"vacate.dev/responders": f"{SURGE}=1000"}
        ),
    )
    (db,) = await shop.pods("db")
    await cluster.patch("nodes", shop.node, {"spec": {"unschedulable": True}})
    for pod in (stuck, single, tight, db):
        await vacate.evict(pod)

    assert (await turn_says(vacate, db, SURGE, "belongs to StatefulSet/db"))["state"] == "Completed"
    for pod, why in ((single, "strategy is Recreate"), (tight, "maxSurge allows no extra pod")):
        await turn_says(vacate, pod, SURGE, why)
        await vacate.eviction(pod, blocker="DisruptionBudget", waiting_helps=False)
    assert (await shop.replicas("single"), await shop.replicas("tight")) == (1, 1)
    await turn_says(vacate, stuck, SURGE, "cannot start: Unschedulable")
    await cluster.patch("deployments", "stuck", {"spec": {"progressDeadlineSeconds": 1}}, shop.ns)
    turn = await turn_says(vacate, stuck, SURGE, "gave up: the replacement stuck-")
    assert "cannot start: Unschedulable" in turn["message"]
    assert turn["state"] == "Active"
    await vacate.intent(stuck["metadata"]["name"], "Withdrawn")
    assert await shop.restored("stuck") == names([stuck])


async def test_an_autoscaler_at_its_maximum_keeps_the_surge_and_gets_its_bounds_back(vacate, shop, cluster):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "cart"}
    spec = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 1}
    (cart,) = await shop.deploy("cart", startup=2)
    before = await cluster.create(AUTOSCALERS, {"metadata": {"name": "cart"}, "spec": spec}, shop.ns)
    # The real controller runs, and takes back whatever is over its maximum.
    await cluster.patch("deployments", "cart", {"spec": {"replicas": 2}}, shop.ns)
    assert await shop.restored("cart") == names([cart])

    async with shop.watching("cart", at_least=1, at_most=2):
        await vacate.evict(cart, "cart")
        await vacate.request("cart", state="Evicted")
        assert await shop.restored("cart") != names([cart])
    after = await cluster.get(AUTOSCALERS, "cart", shop.ns)
    assert (after["spec"], after["metadata"].get("labels")) == (before["spec"], None)


async def test_a_crash_is_mended_by_its_own_installation_and_cluster_alone(
    install, vacate, shop, another_surge
):
    crashing = await install(start=False)
    crashing.configure(clusters=[crashing.cluster_entry(), crashing.cluster_entry("cluster-2")])
    process = await crashing.spawn("run", "surge", "--cluster", "cluster-1")
    another_surge(crashing, "cluster-2")
    await until_workers(crashing, 2)
    await crashing.start()
    strategy = {"strategy": {"rollingUpdate": {"maxSurge": 2}}}
    theirs, ours = await shop.deploy("cart", 2, then=GATE, spec=strategy)
    await crashing.evict(theirs, "cart")
    await turn_of(crashing, theirs, GATE, state="Active")
    process.send_signal(signal.SIGKILL)
    await crashing.intent("cart", "Withdrawn")
    await crashing.request("cart", state="Canceled")

    # The other installation adds a replica of its own, and takes back only that.
    await vacate.evict(ours, "cart")
    await turn_of(vacate, ours, GATE, state="Active")
    assert await shop.replicas("cart") == 4
    await vacate.intent("cart", "Withdrawn")
    await shop.cluster.until("deployments", "cart", shop.ns, lambda found: found["status"]["replicas"] == 3)
    await vacate.settle()
    assert await shop.replicas("cart") == 3

    await crashing.stop()
    await crashing.start("surge", wait=False)
    assert await shop.restored("cart", 2) == names([theirs, ours])
