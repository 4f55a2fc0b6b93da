"""Lost records, restored databases and mistaken clusters: each is noticed, and no withdrawn pod goes."""

import asyncio
import json
import signal
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import yaml
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from tests.faults.links import ApiLink, Link
from tests.support.pods import guarded_pod, is_untouched, open_budget
from tests.support.waiting import eventually
from vacate.domain.values import Pause
from vacate.kafka.topics import create_topics
from vacate.store import controls
from vacate.store.database import Database

PAUSES = "SELECT * FROM vacate.controls WHERE paused ORDER BY id DESC"


async def waiting_pod(vacate, cluster, ns, name="cart"):
    """One that would go the moment that its budget opened."""
    pod = await guarded_pod(cluster, ns, name)
    await vacate.evict(pod)
    await vacate.eviction(pod, blocker="DisruptionBudget")
    return pod


async def resume(vacate):
    async with Database(vacate.url) as database, database.transaction() as session:
        await controls.set_paused(session, Pause("fleet", "", "tests", ""), paused=False)


async def finish(futures):
    await asyncio.to_thread(lambda: [future.result() for future in futures.values()])


async def delete_records(vacate, topic):
    admin = AdminClient(vacate.kafka_options())
    await finish(admin.delete_records([TopicPartition(topic, 0, -1)]))


async def recreate(vacate, topic):
    admin = AdminClient(vacate.kafka_options())
    await finish(admin.delete_topics([topic]))
    await eventually(lambda: create_topics(vacate.settings.kafka))
    vacate.renew_producer()


@contextmanager
def frozen(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


async def assert_stopped(vacate, cluster, pod, cause):
    """The fleet is paused with the cause and the way out, and the pod stays though its budget allows it."""
    pause = await vacate.until(PAUSES, scope="fleet", by="vacate")
    assert cause in pause["reason"] and "`vacate resume`" in pause["reason"]
    await vacate.eviction(pod, blocker="Paused")
    assert await is_untouched(cluster, pod)


async def test_a_withdrawal_lost_to_retention_pauses_the_fleet_and_lost_reports_do_not(vacate, cluster, ns):
    pod = await waiting_pod(vacate, cluster, ns)
    await vacate.stop()
    await vacate.produce(b"unread", topic=vacate.topics.observations)
    await delete_records(vacate, vacate.topics.observations)
    # Records that were read may go.
    await delete_records(vacate, vacate.topics.intents)
    await vacate.start()
    assert await vacate.sql(PAUSES) == []

    await vacate.stop()
    await vacate.intent("cart", "Withdrawn")
    await delete_records(vacate, vacate.topics.intents)
    await open_budget(cluster, ns, "cart")
    await vacate.start()
    await assert_stopped(vacate, cluster, pod, "offsets 1 to 1 were deleted unread")

    await vacate.intent("cart", "Withdrawn")
    await resume(vacate)
    await vacate.evict(await cluster.pod(ns, "next"))
    await vacate.request("next", state="Evicted")
    await vacate.request("cart", state="Canceled")
    assert await is_untouched(cluster, pod) and len(await vacate.sql(PAUSES)) == 1


async def test_a_topic_recreated_while_the_projector_is_down_pauses_the_fleet(vacate, cluster, ns):
    pod, topic = await waiting_pod(vacate, cluster, ns), vacate.topics.intents
    await vacate.stop()
    await vacate.intent("cart", "Withdrawn")
    await recreate(vacate, topic)
    await open_budget(cluster, ns, "cart")
    await vacate.start()
    await assert_stopped(vacate, cluster, pod, "it was recreated")

    # Now no record has been read that the new topic could be told by.
    await vacate.stop()
    await recreate(vacate, topic)
    await vacate.intent("cart", "Withdrawn")
    await vacate.start()
    await vacate.request("cart", state="Canceled")
    assert len(await vacate.sql(PAUSES)) == 2


async def test_a_topic_recreated_under_a_running_projector_is_noticed_even_past_the_old_offset(
    install, cluster, ns
):
    vacate = await install(start=False)
    projector = await vacate.spawn("run", "projector")
    await vacate.start("reconciler", wait=False)
    pod, topic = await waiting_pod(vacate, cluster, ns), vacate.topics.intents
    with frozen(projector):
        await vacate.intent("cart", "Withdrawn", requester="acme.io/other")
        await recreate(vacate, topic)
        await vacate.produce(*(vacate.intent_event(f"r{number}", "Withdrawn") for number in range(5)))
    await assert_stopped(vacate, cluster, pod, "it was recreated")
    await vacate.until("SELECT count(*) FROM audit.requests WHERE name LIKE 'r_'", count=5)

    await recreate(vacate, topic)
    await vacate.until("SELECT count(*) FROM vacate.controls", count=2)
    assert "Traceback" not in projector.log.read_text()


async def run_tool(vacate, tool, *arguments):
    process = await asyncio.create_subprocess_exec(
        vacate.sandbox.kubectl.with_name(tool), "--dbname", vacate.url, *arguments, stdout=-3
    )
    assert await process.wait() == 0


@pytest.mark.parametrize("reconciler_sees_it", [True, False])
async def test_a_backup_restored_under_running_services_pauses_the_fleet_and_withdrawals_bind_again(
    install, cluster, ns, tmp_path, reconciler_sees_it
):
    vacate, backup = await install(start=False), tmp_path / "backup.sql"
    async with Link(urlsplit(vacate.url).port) as link:
        await vacate.start("projector")
        document = yaml.safe_load(vacate.config.read_text())
        document["postgres"]["url"] = vacate.url.replace(
            urlsplit(vacate.url).netloc.split("@")[1], link.address
        )
        (config := tmp_path / "reconciler.json").write_text(json.dumps(document))
        await vacate.spawn("run", "reconciler", "--config", config)
        old = await waiting_pod(vacate, cluster, ns, "old")
        await run_tool(vacate, "pg_dump", "--clean", "--file", backup)

        await vacate.intent("old", "Withdrawn")
        await vacate.request("old", state="Canceled")
        await open_budget(cluster, ns, "old")
        # The reconciler holds this eviction, which the restored store will never tell it the end of.
        young = await waiting_pod(vacate, cluster, ns, "young")
        await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)
        reached = await vacate.value("SELECT position FROM vacate.progress")

        async def restore():
            await run_tool(vacate, "psql", "--single-transaction", "-v", "ON_ERROR_STOP=1", "--file", backup)
            await vacate._pool.expire_connections()
            await vacate.intent("young", "Withdrawn")
            await vacate.produce(*[b"junk"] * reached)
            await vacate.until("SELECT position > $1 AS past FROM vacate.progress", reached, past=True)

        if reconciler_sees_it:
            await restore()
        else:
            with link.cut():
                await restore()
                # A copy that is under a second old is still acted on.
                await vacate.settle()
        pause = await vacate.until(PAUSES, scope="fleet")
        assert "Postgres was restored" in pause["reason"]
        await open_budget(cluster, ns, "young")
        await resume(vacate)
        await vacate.evict(await cluster.pod(ns, "next"))
        for name, state in (("next", "Evicted"), ("old", "Canceled"), ("young", "Canceled")):
            await vacate.request(name, state=state)
        assert await is_untouched(cluster, old) and await is_untouched(cluster, young)


async def test_a_restore_leaves_a_drained_node_cordoned_though_the_backup_lacks_its_drain(
    vacate, cluster, tmp_path
):
    node = (await cluster.node())["metadata"]["name"]
    await run_tool(vacate, "pg_dump", "--clean", "--file", tmp_path / "backup.sql")
    await vacate.intent("patch", target={"nodes": {"names": [node]}})
    await vacate.node(node, state="SafeToPowerOff")
    await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)
    version = (await cluster.get("nodes", node))["metadata"]["resourceVersion"]
    await vacate.stop()
    await run_tool(vacate, "psql", "--single-transaction", "--file", tmp_path / "backup.sql")
    await vacate._pool.expire_connections()
    await vacate.start()
    await vacate.node(node, state="Waiting")
    await resume(vacate)
    await vacate.node(node, state="SafeToPowerOff")
    assert (await cluster.get("nodes", node))["metadata"]["resourceVersion"] == version


async def test_a_name_that_leads_to_another_cluster_stops_its_work_until_the_old_one_is_forgotten(
    install, cluster, other_cluster, ns, tmp_path
):
    kubeconfig = tmp_path / "kubeconfig"
    async with ApiLink(urlsplit(cluster.server).port, cluster._tls) as link:

        def lead_to(api):
            kubeconfig.write_text(yaml.safe_dump(link.kubeconfig(api._token)))
            link.lead_to(urlsplit(api.server).port, api._tls)

        lead_to(cluster)
        vacate = await install(
            clusters=[{"name": "cluster-1", "kubeconfig": str(kubeconfig), "context": "c"}]
        )
        pod = await waiting_pod(vacate, cluster, ns)
        await other_cluster.namespace(ns)
        namesake = await other_cluster.pod(ns, "cart")
        await vacate.settle()

        lead_to(other_cluster)
        await vacate.intent("by-name", target={"pod": {"namespace": ns, "name": "cart"}})
        told = (
            "SELECT error LIKE '%`vacate migrate --forget-cluster cluster-1`%' AS told FROM vacate.clusters"
        )
        await vacate.until(told, told=True)
        await vacate.eviction(pod, finished_at=None)
        assert await is_untouched(other_cluster, namesake)

        await vacate.intent("by-name", "Withdrawn")
        assert (await vacate.cli("migrate", "--forget-cluster", "cluster-1"))[0] == 0
        await vacate.eviction(pod, state="Evicted")
        assert await is_untouched(other_cluster, namesake) and await is_untouched(cluster, pod)
        await vacate.stop()
