"""Mode native, on a CRD that stands in for lifecycle.k8s.io. The checker refuses what that API would."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from importlib.resources import files

import pytest
import yaml

from tests.support.cluster import Cluster, path_of
from tests.support.objects import CANCELED, EVICTED, WAITING, Objects, entry, message, now, responders
from tests.support.pods import guarded_pod, is_untouched, name_of, open_budget
from vacate.domain import rules
from vacate.domain.values import Pod, Responder
from vacate.kube.records import read_pod
from vacate.reconciler.facts import responders_of

GROUP, CRDS = "lifecycle.k8s.io", "customresourcedefinitions"
A, B = "acme.io/a", "acme.io/b"


def without_our_rules(schema):
    if not isinstance(schema, dict):
        return schema
    return {
        key: without_our_rules(value) for key, value in schema.items() if key != "x-kubernetes-validations"
    }


@pytest.fixture(scope="module")
async def stand_in(sandbox):
    def is_established(crd):
        return any(
            c["type"] == "Established" and c["status"] == "True" for c in crd["status"]["conditions"] or ()
        )

    names = []
    async with Cluster(sandbox.kubeconfig, "cluster-2") as cluster:
        try:
            for file in (files("vacate.kube") / "crds").iterdir():
                crd = yaml.safe_load(file.read_text())
                names.append(f"{crd['spec']['names']['plural']}.{GROUP}")
                approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
                crd["metadata"] = {"name": names[-1], "annotations": approval}
                crd["spec"] |= {
                    "group": GROUP,
                    "versions": list(map(without_our_rules, crd["spec"]["versions"])),
                }
                await cluster.create(CRDS, crd)
                await cluster.until(CRDS, names[-1], None, is_established)
            yield
        finally:
            for name in names:
                await cluster.delete(CRDS, name)
                await cluster.until_gone(CRDS, name)


@pytest.fixture
async def objects(stand_in, other_cluster):
    return Objects(other_cluster, name_of(await other_cluster.namespace()), GROUP)


@pytest.fixture
async def vacate(install, stand_in):
    installation = await install(start=False)
    installation.configure(clusters=[installation.cluster_entry("cluster-2", mode="native")])
    await installation.start()
    return installation


async def test_no_write_is_one_that_the_native_api_would_refuse(vacate, objects):
    cluster, ns = objects.cluster, objects.namespace

    async def plain():
        await objects.ask(await cluster.pod(ns, "plain"))
        await objects.eviction("pod-1-plain", EVICTED)
        await objects.request("plain", EVICTED)

    async def taking_turns():
        name, pod = "pod-1-turns", await cluster.pod(ns, "turns", annotations=responders(A, B))
        await objects.ask(pod)
        await objects.eviction(name, WAITING, "Active Inactive Inactive")
        await objects.respond(name, A, heartbeatTime=now(), completionTime=now())
        await objects.eviction(name, WAITING, "Completed Active Inactive")
        await cluster.delete(objects.evictions, name, ns)
        await objects.eviction(name, WAITING, "Completed Active Inactive")
        eviction_id, soon = (await vacate.eviction(pod))["id"], datetime.now(UTC) + timedelta(hours=1)
        await vacate.progress(eviction_id, B, expectedCompletionTime=soon.isoformat())
        await objects.eviction(name, check=lambda found: "expectedCompletionTime" in entry(found, B))
        await vacate.progress(eviction_id, B, "Completed")
        await objects.eviction(name, EVICTED, "Completed Completed Completed")

    async def held_and_then_guarded():
        await objects.ask(
            await guarded_pod(cluster, ns, "held", annotations={"karpenter.sh/do-not-disrupt": "true"})
        )
        await objects.eviction("pod-1-held", WAITING, "", lambda found: "OptOut" in message(found))
        await cluster.patch("pods", "held", {"metadata": {"annotations": None}}, ns)
        await objects.eviction("pod-1-held", WAITING, "Active")
        await open_budget(cluster, ns, "held")
        await objects.eviction("pod-1-held", EVICTED, "Completed")

    async def cut_short():
        pod = await cluster.pod(ns, "rushed", annotations=responders(A, B))
        deadline = datetime.now(UTC) + timedelta(seconds=14)
        await vacate.evict(pod, cluster="cluster-2", deadline=deadline.isoformat())
        await objects.eviction("pod-1-rushed", WAITING, "Interrupted Active Inactive")
        await objects.respond("pod-1-rushed", B, completionTime=now())
        await objects.eviction("pod-1-rushed", EVICTED, "Interrupted Completed Completed")

    async def canceled_and_then_ended_by_someone_else():
        await objects.ask(await cluster.pod(ns, "stays", annotations=responders(A)))
        await objects.eviction("pod-1-stays", WAITING, "Active Inactive")
        await objects.intend("stays", "Withdrawn")
        await objects.eviction("pod-1-stays", CANCELED, "Canceled Inactive")
        await objects.intend("stays", "Eviction")
        ended = await objects.eviction("pod-2-stays", WAITING, "Active Inactive")
        edits = {"conditions/1/status": "True", "targetResponders/0/state": "Canceled"}
        patch = [{"op": "replace", "path": f"/status/{path}", "value": to} for path, to in edits.items()]
        await objects.edit_status("pod-2-stays", patch)
        anew = await objects.eviction("pod-2-stays", WAITING, "Active Inactive")
        assert anew["metadata"]["uid"] != ended["metadata"]["uid"]

    scenarios = plain, taking_turns, held_and_then_guarded, cut_short, canceled_and_then_ended_by_someone_else
    async with objects.checked():
        await asyncio.gather(*(scenario() for scenario in scenarios))
    assert await cluster.list("evictions", ns) == []


async def test_vacate_stops_where_kubernetes_own_controller_writes_the_objects(vacate, objects):
    cluster, ns = objects.cluster, objects.namespace
    pod = await guarded_pod(cluster, ns, "cart")
    await objects.ask(pod)
    await objects.eviction("pod-1-cart", WAITING, "Active")
    body = {"apiVersion": objects.version, "kind": "Eviction", "metadata": {"name": "pod-1-cart"}}
    await cluster.request(
        *("PATCH", path_of(objects.evictions, ns, "pod-1-cart", "status")),
        *(body | {"status": {"observedGeneration": 1}}, {"fieldManager": "evictionrequest-controller"}),
        content_type="application/apply-patch+yaml",
    )
    error = (await vacate.until("SELECT * FROM vacate.clusters", state="Unreachable"))["error"]
    assert f"Kubernetes' own controller writes Eviction objects here ({ns}/pod-1-cart)" in error

    await cluster.delete(objects.evictions, "pod-1-cart", ns)
    await open_budget(cluster, ns, "cart")
    assert error in (await vacate.eviction(pod, blocker="ClusterUnreachable"))["blocker_detail"]
    await vacate.settle()
    assert await is_untouched(cluster, pod)
    assert await cluster.list(objects.evictions, ns) == []


@pytest.mark.parametrize("mode", ["native", "crd", "none"])
def test_responders_in_the_pod_spec_are_honoured_in_mode_native_and_otherwise_hold_the_pod(mode):
    metadata = {"namespace": "shop", "name": "cart", "uid": "u", "resourceVersion": "1"}
    metadata |= {"creationTimestamp": now(), "annotations": responders(A, B)}
    spec = {"evictionResponders": [{"name": B, "priority": 20000}]}
    found, hold = responders_of(read_pod(json.dumps({"metadata": metadata, "spec": spec}).encode()), mode)
    if mode == "native":
        assert (set(found), hold) == ({Responder(A, 9000), Responder(B, 20000)}, None)
    else:
        assert rules.protection(Pod("shop", "cart", "u", holds=(hold,)), []) == hold
        assert (hold.kind, hold.waiting_helps) == ("NativeResponders", False)
        assert (
            f"spec.evictionResponders watch lifecycle.k8s.io, which mode {mode} does not write" in hold.detail
        )
