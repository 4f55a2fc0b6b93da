"""One pod at a time: scenarios E1 to E10, and their neighbours."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

from cloudevents.core.bindings.kafka import to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Producer

from tests.support.cluster import is_ready
from tests.support.installation import pod_target
from tests.support.pods import finish_shutdown, guarded_pod, is_untouched, name_of, open_budget, terminating
from tests.support.waiting import eventually
from tests.support.webhook import denying_webhook


async def test_intents_from_the_cloudevents_sdk_evict_in_both_modes_and_are_answered(vacate, cluster, ns):
    for name, to_message, uid in (
        ("binary", to_binary_event, True),
        ("structured", to_structured_event, False),
    ):
        pod = await cluster.pod(ns, name)
        data = vacate.intent_event(name, target=pod_target(pod, uid=uid), reason="CHG-1")["data"]
        attributes = {
            "type": "dev.vacate.intent.v1",
            "source": "/sdk",
            "id": name,
            "datacontenttype": "application/json",
        }
        message = to_message(CloudEvent(attributes, data))
        await vacate.produce(message.value, headers=message.headers)

        await vacate.request(name, state="Evicted", reason="CHG-1", source="/sdk")
        await vacate.eviction(pod, state="Evicted", reason="PodDeleted", removed_by="vacate")
        assert await cluster.get("pods", name, ns) is None

    async def published():
        records = await vacate.records(vacate.topics.events)
        assert len(records) == await vacate.value("SELECT count(*) FROM audit.events")
        return records

    records = await eventually(published)
    assert [event["position"] for _, event in records] == list(range(1, len(records) + 1))
    accepted, finished = [event for key, event in records if key == "cluster-1/acme.io/tests/binary"]
    assert (accepted["type"], accepted["causesource"], accepted["causeid"]) == (
        "dev.vacate.request.accepted.v1",
        "/sdk",
        "binary",
    )
    assert (finished["type"], finished["data"]["state"]) == ("dev.vacate.request.finished.v1", "Evicted")


async def test_requesters_share_an_eviction_and_the_longest_grace_wins(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart", shutdown="never")
    await vacate.evict(pod, "a", requester="acme.io/a", gracePeriodSeconds=40)
    await vacate.evict(pod, "b", requester="acme.io/b", gracePeriodSeconds=50)
    await vacate.evict(pod, "c", requester="acme.io/c", gracePeriodSeconds=60)
    await vacate.until("SELECT count(*) FROM audit.request_evictions", count=3)
    await vacate.intent("c", "Withdrawn", requester="acme.io/c")
    await vacate.request("c", state="Canceled")

    await open_budget(cluster, ns, "cart")
    (going,) = await terminating(cluster, ns, 1)
    assert going["metadata"]["deletionGracePeriodSeconds"] == 50
    await finish_shutdown(cluster, pod)
    for name in "ab":
        await vacate.request(name, state="Evicted")
    assert await vacate.value("SELECT count(*) FROM audit.evictions") == 1


async def test_a_withdrawn_pod_stays_and_asking_again_opens_a_new_eviction(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart")
    expiring = await guarded_pod(cluster, ns, "till")
    await vacate.evict(pod)
    await vacate.evict(expiring, expiresAt=(datetime.now(UTC) + timedelta(seconds=2)).isoformat())
    first = await vacate.eviction(pod, blocker="DisruptionBudget")
    await vacate.intent("cart", "Withdrawn")
    await vacate.eviction(pod, state="Canceled", reason="CanceledDueToNoRequesters")
    await vacate.request("till", state="Canceled", intent="Withdrawn")
    for name in ("cart", "till"):
        await open_budget(cluster, ns, name)
    await vacate.settle()
    assert await is_untouched(cluster, pod) and await is_untouched(cluster, expiring)

    await vacate.evict(pod)
    second = await vacate.eviction(pod, state="Evicted")
    assert second["id"] != first["id"]
    await vacate.request("cart", state="Evicted", attempt=2)


async def test_a_target_that_is_missing_replaced_or_newer_than_the_intent_fails(vacate, cluster, ns):
    pod = await cluster.pod(ns, "cart")
    other_uid = pod_target(pod)["pod"] | {"uid": "00000000-0000-4000-8000-000000000000"}
    await vacate.intent("missing", target={"pod": {"namespace": ns, "name": "nobody"}})
    await vacate.intent("replaced", target={"pod": other_uid})
    earlier = (datetime.now(UTC) - timedelta(minutes=5)).isoformat()
    await vacate.produce(vacate.intent_event("newer", target=pod_target(pod, uid=False)) | {"time": earlier})
    for name, why in (
        ("missing", "does not exist"),
        ("replaced", "has been replaced"),
        ("newer", "created after"),
    ):
        assert why in (await vacate.request(name, state="Failed", outcome="EvictionInvalid"))["message"]
    assert await is_untouched(cluster, pod)


async def test_a_finished_pod_counts_as_evicted_and_is_removed_only_on_request(vacate, cluster, ns):
    kept, removed = [await cluster.pod(ns, name, startup="never") for name in ("kept", "removed")]
    for pod in (kept, removed):
        await cluster.patch("pods", name_of(pod), {"status": {"phase": "Failed"}}, ns, "status")
    await vacate.evict(kept)
    await vacate.evict(removed, removeFinished=True)
    await vacate.eviction(kept, state="Evicted", reason="PodTerminal", called_at=None)
    await vacate.eviction(removed, state="Evicted", reason="PodDeleted", removed_by="vacate")
    assert [name_of(pod) for pod in await cluster.list("pods", ns)] == ["kept"]


async def test_e1_a_recreated_pod_and_its_budget_are_untouched_by_the_old_intent(vacate, cluster, ns):
    await cluster.node(labels={"pool": ns})
    await cluster.statefulset(ns, "db", node_selector={"pool": ns})
    await cluster.pdb(ns, "db", minAvailable=1)
    old = await cluster.get("pods", "db-0", ns)
    intent = await vacate.evict(old)
    await vacate.eviction(old, blocker="DisruptionBudget")

    await cluster.delete("pods", "db-0", ns)
    await vacate.eviction(old, state="Evicted", reason="PodDeleted", removed_by="other")
    new = await cluster.until(
        "pods", "db-0", ns, lambda pod: pod["metadata"]["uid"] != old["metadata"]["uid"] and is_ready(pod)
    )
    await open_budget(cluster, ns, "db")
    await vacate.produce(intent, intent | {"id": "sent-anew"})
    await vacate.until("SELECT count(*) FROM audit.rejections WHERE error LIKE '%has finished%'", count=1)
    await vacate.settle()

    assert await is_untouched(cluster, new)
    status = (await cluster.get("poddisruptionbudgets", "db", ns))["status"]
    assert (status["disruptionsAllowed"], status.get("disruptedPods")) == (1, None)
    assert await vacate.value("SELECT count(*) FROM audit.evictions") == 1


async def test_e2_two_budgets_are_both_named_and_it_goes_on_when_one_is_removed(vacate, cluster, ns):
    pod = await cluster.pod(ns, labels={"app": "cart"})
    for name in ("first", "second"):
        await cluster.pdb(ns, name, {"app": "cart"}, minAvailable=0)
    await vacate.evict(pod)
    blocked = await vacate.eviction(pod, blocker="MultipleDisruptionBudgets", waiting_helps=False)
    assert f"{ns}/first" in blocked["blocker_detail"] and f"{ns}/second" in blocked["blocker_detail"]
    await cluster.delete("poddisruptionbudgets", "second", ns)
    await vacate.eviction(pod, state="Evicted", timeout=10)


async def test_e4_a_deleted_namespace_ends_the_eviction_without_an_alarm(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart")
    await vacate.evict(pod)
    await vacate.eviction(pod, blocker="DisruptionBudget")
    await cluster.delete("namespaces", ns)
    await cluster.delete("poddisruptionbudgets", "cart", ns)
    await vacate.eviction(pod, state="Evicted", reason="PodDeleted", removed_by="other", timeout=60)
    kinds = await vacate.sql(
        "SELECT DISTINCT data -> 'blocker' ->> 'kind' AS kind FROM audit.events WHERE data ? 'blocker'"
    )
    assert {row["kind"] for row in kinds} <= {"DisruptionBudget", "NamespaceTerminating", "Terminating"}


async def test_e5_a_webhooks_message_shows_once_and_the_pod_may_go_by_other_hands(vacate, cluster, ns):
    pod = await cluster.pod(ns)
    async with denying_webhook(cluster, ns, "the leader must step down first", code=403) as hook:
        await vacate.evict(pod)
        blocked = await vacate.eviction(pod, blocker="Denied")
        assert "the leader must step down first" in blocked["blocker_detail"]
        await eventually(lambda: len(hook.calls) >= 3)
        await cluster.delete("pods", name_of(pod), ns)
        await vacate.eviction(pod, state="Evicted", removed_by="other")
    assert (await vacate.event_types(blocked["id"])).count("eviction.refused") == 1


async def test_e6_it_is_evicted_only_when_gone_and_a_late_withdrawal_is_recorded_as_late(vacate, cluster, ns):
    pod = await cluster.pod(ns, "slow", shutdown="never")
    await vacate.evict(pod)
    assert (await vacate.eviction(pod, state="Active", blocker="Terminating"))["called_at"]
    await vacate.intent("slow", "Withdrawn")
    await vacate.settle()
    await vacate.request("slow", state="Active", intent="Withdrawn")
    await finish_shutdown(cluster, pod)
    assert "too late" in (await vacate.request("slow", state="Evicted"))["message"]


async def test_e7_bad_messages_are_kept_with_their_causes_and_the_next_goes_ahead(vacate, cluster, ns):
    pod = await cluster.pod(ns, "cart")
    good = vacate.intent_event("cart", target=pod_target(pod))
    stale = vacate.intent_event("old", target=pod_target(pod)) | {"time": "2020-01-01T00:00:00Z"}
    oversized = json.dumps(good | {"padding": "x" * 300_000}).encode()
    await vacate.produce(
        vacate.intent_event("x", cluster="nowhere", target=pod_target(pod)),
        b'{"broken',
        stale,
        oversized,
        good,
    )

    await vacate.request("cart", state="Evicted")
    rejections = await vacate.sql("SELECT * FROM audit.rejections ORDER BY kafka_offset")
    assert [row["kafka_offset"] for row in rejections] == [0, 1, 2, 3]
    for row, cause in zip(
        rejections, ("data.cluster: unknown", "not valid JSON", "time: stale", "over the limit"), strict=True
    ):
        assert cause in row["error"]
    assert rejections[1]["payload"] == b'{"broken'


async def open_transaction(vacate, event):
    """Until it is aborted, nothing that is sent after it can be read."""
    other = Producer(vacate.kafka_options({"transactional.id": vacate.name}))
    await asyncio.to_thread(other.init_transactions, 30)
    other.begin_transaction()
    other.produce(vacate.topics.intents, json.dumps(event))
    await asyncio.to_thread(other.flush, 30)
    return other


async def test_e8_withdrawals_far_behind_their_intents_are_read_before_anything_starts(install, cluster, ns):
    vacate = await install(projector={"batchSize": 20})
    pods = [await cluster.pod(ns) for _ in range(5)]
    await vacate.stop()
    filler = [vacate.intent_event(f"filler-{number}", "Withdrawn") for number in range(500)]
    await vacate.produce(
        *(vacate.intent_event(name_of(pod), target=pod_target(pod)) for pod in pods), *filler
    )
    # However quick the projector is, it must not get to the withdrawals before the pods are found.
    barrier = await open_transaction(vacate, filler[0])
    await vacate.produce(*filler, *(vacate.intent_event(name_of(pod), "Withdrawn") for pod in pods))
    await vacate.start(wait=False)
    await vacate.until("SELECT count(*) FROM audit.evictions", count=5)
    await asyncio.to_thread(barrier.abort_transaction, 30)
    for pod in pods:
        await vacate.request(name_of(pod), state="Canceled")
        assert await is_untouched(cluster, pod)
    # The reconciler had found the pods by then, so only the rule held them back.
    assert await vacate.value("SELECT count(*) FROM audit.evictions WHERE admitted_at IS NULL") == 5


async def test_e9_a_withdrawal_hidden_by_an_open_transaction_binds_all_the_same(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart")
    await vacate.evict(pod)
    await vacate.eviction(pod, blocker="DisruptionBudget")
    other = await open_transaction(vacate, vacate.intent_event("aborted", target=pod_target(pod)))
    await vacate.intent("cart", "Withdrawn")

    await vacate.until("SELECT now() - caught_up_at > '10 s' AS stale FROM vacate.progress", stale=True)
    await open_budget(cluster, ns, "cart")
    await vacate.until("SELECT now() - caught_up_at > '12 s' AS stale FROM vacate.progress", stale=True)
    await vacate.request("cart", intent="Eviction")
    await asyncio.to_thread(other.abort_transaction, 30)
    await vacate.request("cart", state="Canceled")
    await vacate.settle()
    assert await is_untouched(cluster, pod)
    assert await vacate.value("SELECT count(*) FROM audit.requests") == 1


async def test_e10_a_withdrawal_that_reuses_the_intents_id_counts_and_a_repeat_does_not(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart")
    intent = await vacate.evict(pod)
    await vacate.produce(vacate.intent_event("cart", "Withdrawn") | {"id": intent["id"]})
    await vacate.request("cart", state="Canceled")
    await open_budget(cluster, ns, "cart")
    await vacate.produce(intent)
    await vacate.settle()
    assert await is_untouched(cluster, pod)
    assert (
        await vacate.value(
            "SELECT count(*) FROM audit.events WHERE cause_id = $1 AND type LIKE '%accepted%'", intent["id"]
        )
        == 2
    )


async def test_a_pod_that_a_finalizer_holds_is_not_evicted_until_its_owner_lets_go(vacate, cluster, ns):
    pod = await cluster.pod(ns, "held", metadata={"finalizers": ["acme.io/hold"]})
    await vacate.evict(pod)
    waiting = await vacate.eviction(pod, state="Active", blocker="Finalizers")
    assert "acme.io/hold" in waiting["blocker_detail"]
    await cluster.patch("pods", "held", {"metadata": {"finalizers": None}}, ns)
    await vacate.eviction(pod, state="Evicted", removed_by="vacate")
