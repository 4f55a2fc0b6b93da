"""The plan against the real kube-scheduler, on seeded random clusters."""

import asyncio
import json
import random

import pytest

from tests.placement.builders import apart, claim, near, node_terms, requires, spread, taint
from tests.support.cluster import Cluster, unique
from vacate.placement.plan import PLAN_KINDS, plan_replacements
from vacate.placement.snapshot import LIST_PATHS, Snapshot

APPS = ["cart", "db", "web"]
POOL = "test.vacate.dev/pool"
GPU = "acme.io/gpu"
RUNTIME_CLASSES = "node.k8s.io/v1/runtimeclasses"


class World:
    """Nodes and namespaces of its own. Its pods stay on its nodes, and a taint keeps others' pods off."""

    def __init__(self, cluster, seed):
        self.cluster, self.random, self.pool = cluster, random.Random(seed), unique("fit")
        self.nodes = [f"{self.pool}-{index}" for index in range(6)]
        self.namespaces = [f"{self.pool}-{side}" for side in ("east", "west")]
        # Keys of its own, so that no other test's node makes a domain.
        self.host, self.zone = self.topology_keys = f"{self.pool}/host", f"{self.pool}/zone"

    def maybe(self, chance):
        return self.random.random() < chance

    async def build(self):
        pick = self.random.choice
        for name in self.namespaces:
            await self.cluster.namespace(name, {self.pool: name[-4:]})
            await self.create_volume(name)
        scheduling = {"nodeSelector": {"cores": "16"}, "tolerations": [{"key": "special", "value": "yes"}]}
        runtime = {"handler": "kata", "overhead": {"podFixed": {"cpu": "750m"}}, "scheduling": scheduling}
        await self.cluster.create(RUNTIME_CLASSES, {"metadata": {"name": self.pool}} | runtime)
        for name in self.nodes:
            labels = {
                POOL: self.pool,
                self.host: name,
                "disk": pick(["ssd", "hdd"]),
                "cores": pick(["4", "16"]),
            }
            labels |= {self.zone: pick("abc")} if self.maybe(0.9) else {}
            taints = [taint(POOL, self.pool)]
            taints += [taint("special", "yes", pick(["NoSchedule", "PreferNoSchedule"]))] * self.maybe(0.3)
            room = {
                "cpu": pick(["2", "3", "4"]),
                "memory": pick(["2Gi", "4Gi"]),
                "pods": pick(["3", "8", "8"]),
            }
            room |= {GPU: "1"} if self.maybe(0.3) else {}
            status = {
                "capacity": room,
                "allocatable": room,
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            spec = {"taints": taints, "unschedulable": self.maybe(0.1)}
            if name == self.nodes[0]:  # the one being drained, as the node controller would mark it
                spec = {"taints": [*taints, taint("node.kubernetes.io/unschedulable")], "unschedulable": True}
            body = {"metadata": {"name": name, "labels": labels}, "spec": spec, "status": status}
            await self.cluster.create("nodes", body)
        await self.settle()
        for index in range(12):
            await self.create(f"resident-{index}", self.template(resident=True), pick(self.nodes[1:]))

    async def create_volume(self, namespace):
        """A volume in one zone, named after the namespace and bound to its claim `data`."""
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        volume = modes | {
            "capacity": size,
            "csi": {"driver": "test.vacate.dev", "volumeHandle": namespace},
            "claimRef": {"namespace": namespace, "name": "data"},
            "nodeAffinity": {"required": node_terms(self.zone, "In", self.random.choice("abc"))},
        }
        await self.cluster.create("persistentvolumes", {"metadata": {"name": namespace}, "spec": volume})
        metadata = {"name": "data", "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
        spec = modes | {"volumeName": namespace, "resources": {"requests": size}}
        await self.cluster.create("persistentvolumeclaims", {"metadata": metadata, "spec": spec}, namespace)

    async def remove(self):
        await self.cluster.delete(RUNTIME_CLASSES, self.pool)
        for name in self.namespaces:
            await self.cluster.request("DELETE", f"/api/v1/namespaces/{name}/pods", {"gracePeriodSeconds": 0})
            for where in (("persistentvolumeclaims", "data", name), ("persistentvolumes", name, None)):
                if await self.cluster.get(*where):  # no controller here lifts their finalizers
                    await self.cluster.patch(*where[:2], {"metadata": {"finalizers": None}}, where[2])
                    await self.cluster.delete(*where)
            await self.cluster.delete("namespaces", name)
        await asyncio.gather(*(self.cluster.delete("nodes", name) for name in self.nodes))

    def container(self, name, **more):
        pick = self.random.choice
        requests = {"cpu": pick(["100m", "250m", "500m", "1"]), "memory": pick(["64Mi", "256Mi", "700M"])}
        return {"name": name, "image": "pause", "resources": {"requests": requests}, **more}

    def pod_term(self):
        pick = self.random.choice
        scopes = [{}, {}, {"namespaces": self.namespaces}, {"matchLabelKeys": ["version"]}]
        scopes.append({"namespaceSelector": {"matchLabels": {self.pool: pick(["east", "west"])}}})
        return {"app": pick(APPS), "key": pick(self.topology_keys), **pick(scopes)}

    def template(self, resident=False):
        pick, maybe = self.random.choice, self.maybe
        app, main = pick(APPS), self.container("main")
        spec = {"containers": [main], "affinity": {}, "nodeSelector": {POOL: self.pool}}
        spec["tolerations"] = [{"key": POOL, "value": self.pool}]
        spec["tolerations"] += [{"key": "special", "operator": "Exists"}] * maybe(0.4)
        if maybe(0.3):
            sidecar = self.container("sidecar", restartPolicy="Always")
            spec["initContainers"] = self.random.sample([sidecar, self.container("setup")], pick([1, 2]))
        elif maybe(0.15):
            spec["resources"] = {"requests": {"cpu": pick(["1", "2"])}}
        if maybe(0.1):
            main["resources"]["limits"] = {GPU: "1"}
        if maybe(0.25):
            address = pick(["", "10.0.0.1", "10.0.0.2"])
            main["ports"] = [{"containerPort": 80, "hostPort": 80, "hostIP": address}]
        if maybe(0.25):
            spec["affinity"] |= apart(**self.pod_term())
        if not resident:
            self.constrain(spec, app)
        labels = {"app": app, "version": pick(["1", "1", "2"])}
        return self.namespaces[maybe(0.25)], labels, spec

    def constrain(self, spec, app):
        pick, maybe = self.random.choice, self.maybe
        if maybe(0.15):
            spec["volumes"] = [{"name": "data"} | claim("data")]
        if maybe(0.15):
            spec["runtimeClassName"] = self.pool
        if maybe(0.25):
            rules = [
                ("disk", "In", "ssd"),
                ("disk", "NotIn", "ssd"),
                ("cores", "Gt", "8"),
                (self.zone, "Exists"),
            ]
            spec["affinity"] |= requires(*pick(rules))
        if maybe(0.25):
            spec["affinity"] |= near(**self.pod_term())
        if maybe(0.5):
            options = [{}, {"minDomains": 4}, {"nodeTaintsPolicy": "Honor"}, {"matchLabelKeys": ["version"]}]
            options.append({"nodeAffinityPolicy": "Ignore"})
            spec |= spread(pick([app, app, *APPS]), pick(self.topology_keys), **pick(options))

    async def create(self, name, template, node=None):
        namespace, labels, spec = template
        body = {"metadata": {"name": name, "labels": labels}, "spec": spec | {"nodeName": node}}
        return await self.cluster.create("pods", body, namespace)

    async def schedule(self, name, template):
        """The node that the scheduler binds such a pod to, and its message if there is none."""
        namespace = template[0]
        await self.create(name, template)
        async with asyncio.timeout(60):
            async for _, pod in self.cluster.watch("pods", namespace, fieldSelector=f"metadata.name={name}"):
                for condition in pod["status"].get("conditions", []):
                    if condition["type"] == "PodScheduled":
                        return pod["spec"].get("nodeName"), condition.get("message", "")
        raise AssertionError("the watch ended")

    async def settle(self):
        """Wait until the scheduler has seen every node. It sees pods in order, so they need no wait."""
        for name in self.nodes:
            spec = {
                "containers": [self.container("main") | {"resources": {}}],
                "nodeSelector": {self.host: name},
            }
            spec["tolerations"] = [{"operator": "Exists"}]
            await self.create("probe", (self.namespaces[0], {}, spec))
            await self.cluster.until(
                "pods", "probe", self.namespaces[0], lambda pod: "nodeName" in pod["spec"]
            )
            await self.cluster.delete("pods", "probe", self.namespaces[0], gracePeriodSeconds=0)


async def compare(world, cluster):
    """Put a pod on the drained node and plan its move. Delete it and let the scheduler place its twin."""
    drained, outcomes = world.nodes[0], []
    own = {"labelSelector": f"{POOL}={world.pool}"}
    paths = [LIST_PATHS[kind] for kind in PLAN_KINDS]
    pages = [
        await cluster.request("GET", path, params=own if path.endswith("nodes") else None) for path in paths
    ]
    for index in range(25):
        template = world.template()
        namespace, name = template[0], f"mover-{index}"
        old = await world.create(name, template, drained)
        listing = [*pages, {"kind": "PodList", "items": [old]}]
        snapshot = Snapshot.from_json(*(json.dumps(page).encode() for page in listing))
        [fit] = plan_replacements(snapshot, [drained], [snapshot.pods[f"{namespace}/{name}"]])
        await cluster.delete("pods", name, namespace, gracePeriodSeconds=0)
        node, message = await world.schedule(f"twin-{index}", template)
        await cluster.delete("pods", f"twin-{index}", namespace, gracePeriodSeconds=0)
        assert fit.fits == bool(node), (
            f"plan: {fit.node or fit.reason}; scheduler: {node or message}; {template}"
        )
        outcomes.append(fit.fits)
    return outcomes


@pytest.mark.parametrize("seed", range(8))
async def test_the_plan_and_the_scheduler_agree_on_whether_a_pod_can_be_placed(sandbox, seed):
    async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
        world = World(cluster, seed)
        try:
            await world.build()
            outcomes = await compare(world, cluster)
        finally:
            await world.remove()
    assert set(outcomes) == {True, False}
