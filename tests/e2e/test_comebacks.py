"""Drains of pods whose replacements a cordon does not keep away."""

from datetime import timedelta

import pytest

from tests.support.cluster import pod_template
from tests.support.pods import name_of
from vacate.reconciler import comebacks

EVER_SAFE = "SELECT count(*) FROM audit.events WHERE data ->> 'state' = 'SafeToPowerOff'"
TOLERANT = {"tolerations": [{"operator": "Exists"}]}


@pytest.fixture(autouse=True)
def endless_patience(monkeypatch):
    """So that only the state of the cluster can end a wait."""
    monkeypatch.setattr(comebacks, "PATIENCE", timedelta(hours=1))


async def drain_with_replacements_refused(vacate, cluster, ns, node):
    quota = {"metadata": {"name": "full"}, "spec": {"hard": {"pods": "0"}}}
    await cluster.create("resourcequotas", quota, ns)
    await cluster.until("resourcequotas", "full", ns, lambda found: found["status"].get("hard"))
    await vacate.intent("drain", target={"nodes": {"names": [node]}})
    await vacate.until("SELECT * FROM audit.evictions", state="Evicted")


@pytest.mark.parametrize("kind", ["deployment", "statefulset"])
async def test_a_node_is_never_safe_while_a_template_names_it(vacate, cluster, ns, kind):
    node = name_of(await cluster.node())
    await getattr(cluster, kind)(ns, "pinned", pod_spec={"nodeName": node})
    await drain_with_replacements_refused(vacate, cluster, ns, node)
    waiting = await vacate.node(node, state="Draining", blocker="ReplacementDue")
    assert f"{ns}/pinned" in waiting["blocker_detail"]
    await cluster.delete("resourcequotas", "full", ns)
    assert "keeps coming back" in (await vacate.request("drain", state="Failed"))["message"]
    assert await vacate.value(EVER_SAFE) == 0


async def test_a_tolerant_replacement_is_awaited_across_a_restart_until_it_is_placed(vacate, cluster, ns):
    node = name_of(await cluster.node(labels={"pool": ns}))
    await cluster.deployment(ns, "tolerant", node_selector={"pool": ns}, pod_spec=TOLERANT)
    await cluster.patch("nodes", node, {"metadata": {"labels": {"pool": None}}})
    await vacate.intent("drain", target={"nodes": {"names": [node]}})
    await vacate.until("SELECT * FROM audit.evictions", state="Evicted")
    await vacate.node(node, state="Draining", blocker="ReplacementDue")
    await vacate.stop()
    await vacate.start()
    await vacate.settle()
    assert await vacate.value(EVER_SAFE) == 0
    await cluster.node(labels={"pool": ns})
    await vacate.node(node, state="SafeToPowerOff")


async def test_a_replacement_that_the_cordon_keeps_away_is_not_awaited(vacate, cluster, ns):
    node = name_of(await cluster.node(labels={"pool": ns}))
    await cluster.deployment(ns, "web", node_selector={"pool": ns}, labels={"nodeName": "only-a-label"})
    await drain_with_replacements_refused(vacate, cluster, ns, node)
    await vacate.node(node, state="SafeToPowerOff")
    assert not await vacate.sql("SELECT * FROM audit.events WHERE data::text LIKE '%ReplacementDue%'")


async def test_an_empty_node_is_not_safe_while_a_tolerant_pod_is_on_its_way_from_another(vacate, cluster, ns):
    full = name_of(await cluster.node(labels={"pool": ns}))
    await cluster.deployment(ns, "tolerant", node_selector={"pool": ns}, pod_spec=TOLERANT)
    empty = name_of(await cluster.node(labels={"pool": ns}))
    await cluster.patch("nodes", full, {"metadata": {"labels": {"pool": None}}})
    await vacate.intent("drain", target={"nodes": {"names": [full, empty]}})
    await vacate.request("drain", state="Failed")
    await vacate.node(empty, blocker="PodRemains")
    assert await vacate.value(EVER_SAFE + " AND data ->> 'node' = $1", empty) == 0


async def test_a_job_that_names_the_node_is_awaited_until_it_wants_no_more_pods(vacate, cluster, ns):
    node = name_of(await cluster.node())
    template = pod_template(spec={"restartPolicy": "Never", "nodeName": node})
    for name, retries in (("doomed", 0), ("retried", 6)):
        spec = {"template": template, "backoffLimit": retries}
        await cluster.create("jobs", {"metadata": {"name": name}, "spec": spec}, ns)
        await cluster.until("jobs", name, ns, lambda job: job["status"].get("ready"))
    await vacate.intent("drain", target={"nodes": {"names": [node]}})
    await cluster.until("jobs", "doomed", ns, lambda job: job["status"].get("conditions"))
    await vacate.until("SELECT blocker_detail LIKE '%/retried%' AS it FROM audit.nodes", it=True)
    assert await vacate.value(EVER_SAFE) == 0
    await cluster.patch("jobs", "retried", {"spec": {"suspend": True}}, ns)
    await vacate.node(node, state="SafeToPowerOff")


async def test_a_rolling_drain_goes_on_when_a_tolerant_pod_moves_to_a_node_whose_turn_is_later(
    vacate, cluster, ns
):
    first = name_of(await cluster.node(f"{ns}-a", {"pool": ns}))
    await cluster.deployment(ns, "tolerant", node_selector={"pool": ns}, pod_spec=TOLERANT)
    second = name_of(await cluster.node(f"{ns}-b", {"pool": ns}))
    await cluster.patch("nodes", first, {"metadata": {"labels": {"pool": None}}})
    await vacate.intent("roll", target={"nodes": {"names": [first, second], "maxNodes": 1}})
    await vacate.node(first, state="SafeToPowerOff")


async def test_a_node_whose_last_volume_detaches_still_awaits_a_replacement(vacate, cluster, ns):
    empty, full = [name_of(await cluster.node(labels=labels)) for labels in ({}, {"pool": ns})]
    await cluster.deployment(ns, "tolerant", node_selector={"pool": ns}, pod_spec=TOLERANT)
    await cluster.patch("nodes", full, {"metadata": {"labels": {"pool": None}}})
    attachments = "storage.k8s.io/v1/volumeattachments"
    spec = {"attacher": "csi.example", "nodeName": empty, "source": {"persistentVolumeName": ns}}
    await cluster.create(attachments, {"metadata": {"name": ns}, "spec": spec})
    for node, blocker in ((empty, "VolumeAttached"), (full, "ReplacementDue")):
        await vacate.intent(node, target={"nodes": {"names": [node]}})
        await vacate.node(node, blocker=blocker)
    await cluster.delete(attachments, ns)
    await vacate.node(empty, state="Empty", blocker="ReplacementDue")
    await cluster.node(labels={"pool": ns})
    await vacate.node(empty, state="SafeToPowerOff")
