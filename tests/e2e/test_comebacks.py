"""Drains of pods whose replacements a cordon does not keep away."""

import pytest

from tests.support.cluster import pod_template
from tests.support.pods import name_of

EVER_SAFE = "SELECT count(*) FROM audit.events WHERE data ->> 'state' = 'SafeToPowerOff'"
TOLERANT = {"tolerations": [{"operator": "Exists"}]}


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
    await cluster.deployment(ns, "web", node_selector={"pool": ns})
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
