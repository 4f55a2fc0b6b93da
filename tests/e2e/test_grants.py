"""Granted topics, from the configuration to the pods."""

import pytest

from tests.support.installation import pod_target
from tests.support.objects import Objects
from tests.support.pods import guarded_pod, is_untouched, name_of, open_budget
from vacate.client import Client, RejectedError

SHOP, BANK = "shop.io/deploys", "bank.io/deploys"


def grant(name, *namespaces):
    return {
        "name": name,
        "requesters": [f"{name}.io/*"],
        "clusters": ["cluster-1"],
        "namespaces": list(namespaces),
    }


async def test_teams_reach_only_their_own_and_a_removed_grant_takes_its_requests_along(install, cluster, ns):
    vault = name_of(await cluster.namespace())
    grants = [grant("shop", ns), grant("bank", vault)]
    vacate = await install(kafka={"grants": grants})
    shop_topic, bank_topic = vacate.topics.requests[1:]
    cart, till = await cluster.pod(ns, "cart"), await guarded_pod(cluster, ns, "till")
    safe = await guarded_pod(cluster, vault, "safe")

    await vacate.produce(
        vacate.intent_event("safe", requester=BANK, target=pod_target(safe)), topic=bank_topic
    )
    await vacate.eviction(safe, blocker="DisruptionBudget")
    async with Client(vacate.config, requester=SHOP, grant="shop") as client:
        await client.evict_pod(ns, "till", name="till")
        for sent, cause in [
            (await client.evict_pod(vault, "safe"), f"the namespace {vault}"),
            (await client.drain("node-1"), "drains"),
            (await client.withdraw("safe", requester=BANK), f"came from {bank_topic}"),
        ]:
            with pytest.raises(RejectedError, match=cause):
                await sent.accepted(30)
    objects = Objects(cluster, ns)
    await objects.ask(cart, requester=SHOP)
    await cluster.until(objects.requests, "cart", ns, lambda found: "is reserved" in str(found.get("status")))
    assert await is_untouched(cluster, cart)

    vacate.configure(kafka={"grants": grants, "useGrant": "shop"})
    code, _, err = await vacate.cli("request", f"{ns}/cart", "--requester", SHOP, "--wait")
    assert code == 0, err
    await vacate.request(f"{ns}/cart", state="Evicted", origin=shop_topic)
    await vacate.eviction(till, blocker="DisruptionBudget")

    # While vacate is down, the bank takes its request back and then loses its grant.
    await vacate.stop()
    await vacate.produce(vacate.intent_event("safe", "Withdrawn", requester=BANK), topic=bank_topic)
    # Behind a backlog, the shop takes back its own.
    backlog = [vacate.intent_event(f"none-{n}", "Deleted", requester=SHOP) for n in range(300)]
    await vacate.produce(*backlog, vacate.intent_event("till", "Withdrawn", requester=SHOP), topic=shop_topic)
    await open_budget(cluster, vault, "safe")
    await open_budget(cluster, ns, "till")
    vacate.configure(kafka={"grants": grants[:1]}, projector={"batchSize": 20})
    await vacate.start("projector")
    assert await vacate.value("SELECT intent FROM audit.requests WHERE name = 'till'") == "Withdrawn"
    await vacate.stop()
    await vacate.start()
    await vacate.request("safe", state="Canceled")
    await vacate.request("till", state="Canceled")
    assert await is_untouched(cluster, safe) and await is_untouched(cluster, till)
    logged = await vacate.sql(
        "SELECT data FROM audit.events WHERE type LIKE '%.configured.%' ORDER BY position"
    )
    assert [set(row["data"]["policy"]["grants"]) for row in logged] == [
        {shop_topic, bank_topic},
        {shop_topic},
    ]
    vacate.configure(kafka={"grants": grants})
