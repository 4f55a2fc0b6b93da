import pytest

from tests.support.objects import CANCELED, EVICTED, INVALID, OPERATOR, WAITING, Objects
from tests.support.pods import guarded_pod, is_untouched, open_budget

HELD = {"finalizers": ["acme.io/hold"]}


@pytest.fixture
async def objects(cluster, ns):
    yield Objects(cluster, ns)
    for found in await cluster.list("evictionrequests", ns):
        await cluster.patch(
            "evictionrequests", found["metadata"]["name"], {"metadata": {"finalizers": None}}, ns
        )


async def test_an_object_is_an_intent_that_can_be_withdrawn_and_made_again(vacate, cluster, ns, objects):
    pod, key = await guarded_pod(cluster, ns, "cart"), f"{ns}/cart"
    await objects.ask(pod)
    await objects.ask(pod, "wrong", uid="0b6f0000-0000-4000-8000-000000000000")
    await objects.request("wrong", INVALID, "it has been replaced")
    await objects.request("cart", WAITING, key)
    await vacate.request(key, requester=OPERATOR, origin="EvictionRequest", state="Active")

    await objects.intend("cart", "Withdrawn")
    await objects.request("cart", CANCELED, "withdrawn")
    await objects.intend("cart", "Eviction")
    await objects.request("cart", WAITING)
    await objects.eviction("pod-2-cart", WAITING)
    theirs = [{"op": "replace", "path": "/status/conditions/0/status", "value": "True"}]
    await cluster.patch("evictionrequests", "cart", theirs, ns, "status")
    await objects.request("cart", WAITING)

    await cluster.delete("evictionrequests", "cart", ns)
    await objects.ask(pod)
    await objects.request("cart", WAITING)
    await vacate.until(
        "SELECT * FROM audit.requests WHERE name = $1 ORDER BY created_at", key, intent="Deleted"
    )
    await open_budget(cluster, ns, "cart")
    await objects.request("cart", EVICTED)
    await vacate.request(key, state="Evicted", intent="Eviction")

    await cluster.delete("evictionrequests", "cart", ns)
    await vacate.until("SELECT count(*) FROM audit.requests WHERE intent = 'Deleted'", count=2)
    for number in (1, 2, 3):
        await cluster.until_gone("evictions", f"pod-{number}-cart", ns)


async def test_kafka_shares_its_eviction_and_may_withdraw_it_but_not_change_it(vacate, cluster, ns, objects):
    pod, key = await guarded_pod(cluster, ns, "cart"), f"{ns}/cart"
    await objects.ask(pod)
    await vacate.evict(pod, "kafka")
    await objects.eviction(
        "pod-1-cart", check=lambda found: len(found.get("status", {}).get("requesters", ())) == 2
    )

    await vacate.evict(pod, key, requester=OPERATOR, gracePeriodSeconds=1)
    assert "came from EvictionRequest" in (await vacate.until("SELECT * FROM audit.rejections"))["error"]
    await vacate.intent(key, "Withdrawn", requester=OPERATOR)
    await objects.request("cart", CANCELED, "withdrawn through Kafka")
    await objects.intend("cart", "Withdrawn")
    await objects.intend("cart", "Eviction")
    await objects.request("cart", WAITING)

    await vacate.evict(pod, f"{ns}/taken", requester=OPERATOR)
    await vacate.request(f"{ns}/taken")
    await objects.ask(pod, "taken")
    await objects.ask(pod, "deleted")
    await objects.request("deleted", WAITING)
    await vacate.intent(f"{ns}/deleted", "Deleted", requester=OPERATOR)
    await objects.request("deleted", CANCELED, "make it anew")
    await objects.intend("deleted", "Withdrawn")
    await objects.intend("deleted", "Eviction")
    await objects.request("deleted", CANCELED, "make it anew")
    await objects.request("taken", INVALID, "only that may change it")

    await open_budget(cluster, ns, "cart")
    await objects.request("cart", EVICTED)
    await vacate.request("kafka", state="Evicted")
    assert await vacate.value("SELECT count(*) FROM audit.evictions") == 1


async def test_deleting_withdraws_under_a_finalizer_and_while_vacate_is_down(vacate, cluster, ns, objects):
    names = "held", "deleted", "held-unseen", "withdrawn", "remade", "kept"
    pods = {name: await cluster.pod(ns, name, labels={"app": "cart"}) for name in names}
    await cluster.pdb(ns, "cart", minAvailable=len(pods))
    for name, pod in pods.items():
        await objects.ask(pod, metadata=HELD if "held" in name else None)
    for pod in pods.values():
        await vacate.eviction(pod, blocker="DisruptionBudget")
    await cluster.delete("evictionrequests", "held", ns)
    await objects.request("held", CANCELED)

    await vacate.stop()
    await objects.ask(pods["held"], "never-seen", metadata=HELD)
    for name in ("deleted", "held-unseen", "remade", "never-seen"):
        await cluster.delete("evictionrequests", name, ns)
    await objects.intend("withdrawn", "Withdrawn")
    await objects.ask(pods["kept"], "remade")
    await open_budget(cluster, ns, "cart")
    await vacate.start()

    for name in ("kept", "remade"):
        await objects.request(name, EVICTED)
    for name in ("held-unseen", "withdrawn", "never-seen"):
        await objects.request(name, CANCELED)
    for name in names[:-1]:
        await vacate.eviction(pods[name], state="Canceled")
        assert await is_untouched(cluster, pods[name])


async def test_an_object_outlives_the_retention_of_its_request(install, cluster, ns, objects):
    vacate = await install(objectRetention="1s")
    gone, stays = await cluster.pod(ns, "gone"), await guarded_pod(cluster, ns, "stays")
    for name in ("gone", "deleted"):
        await objects.ask(gone, name, intent="Eviction" if name == "gone" else "Withdrawn")
    await objects.ask(stays)
    await objects.eviction("pod-1-stays")
    await objects.intend("stays", "Withdrawn")
    await objects.request("gone", EVICTED)
    await cluster.until_gone("evictions", "pod-1-stays", ns)
    kept = "SELECT now() - finished_at >= '1 s' FROM audit.requests WHERE name = $1"
    assert await vacate.value(kept, f"{ns}/stays")
    await objects.intend("gone", "Withdrawn")
    await objects.request("gone", EVICTED)

    await vacate.stop()
    await cluster.patch("evictionrequests", "gone", {"status": None}, ns, "status")
    await vacate.start()
    await objects.intend("stays", "Eviction")
    await cluster.delete("evictionrequests", "deleted", ns)
    await objects.request("stays", WAITING)
    await vacate.request(f"{ns}/deleted", intent="Deleted")
    await objects.request("gone", EVICTED)
    assert await vacate.value("SELECT count(*) FROM audit.requests") == 3
    assert await vacate.sql("SELECT * FROM audit.rejections") == []

    # Under mode none nobody would see the object being deleted, so it cannot go on asking.
    await vacate.stop()
    vacate.configure(clusters=[vacate.cluster_entry(mode="none")])
    await vacate.start()
    await vacate.request(f"{ns}/stays", intent="Deleted")
