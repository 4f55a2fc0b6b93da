"""Budgets and the default pacing, judged by what the clusters themselves show."""

import asyncio
import signal
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.api_front import api_front
from tests.support.cluster import is_ready
from tests.support.installation import pod_target
from tests.support.pods import finish_shutdown, guarded_pod, is_untouched, name_of, open_budget, terminating
from tests.support.waiting import eventually
from tests.support.webhook import denying_webhook


@asynccontextmanager
async def watching(places, measure):
    """Yields a list that gets `measure(pods)` after each change to the pods of these (cluster, namespace)."""
    pods, readings = {}, []

    async def follow(cluster, namespace):
        listing = await cluster.request("GET", f"/api/v1/namespaces/{namespace}/pods")
        pods.update({pod["metadata"]["uid"]: pod for pod in listing["items"]})
        listed.release()
        async for kind, pod in cluster.watch(
            "pods", namespace, resourceVersion=listing["metadata"]["resourceVersion"]
        ):
            pods[pod["metadata"]["uid"]] = pod
            if kind == "DELETED":
                del pods[pod["metadata"]["uid"]]
            readings.append(measure(pods.values()))

    listed = asyncio.Semaphore(0)
    tasks = [asyncio.create_task(follow(*place)) for place in places]
    for _ in places:
        await listed.acquire()
    yield readings
    for task in tasks:
        assert task.cancel()


def in_flight(pods):
    return sum("deletionTimestamp" in pod["metadata"] for pod in pods)


def available(pods):
    return sum(is_ready(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods)


def everything_in(namespace):
    return {"pods": {"namespace": namespace, "all": True}}


async def test_three_requesters_on_two_clusters_stay_under_one_limit_through_a_killed_projector(
    install, cluster, other_cluster, ns
):
    vacate = await install(start=False)
    vacate.configure(
        clusters=[vacate.cluster_entry("cluster-1"), vacate.cluster_entry("cluster-2")],
        budgets=[{"name": "fleet", "maxInFlight": 3}],
    )
    await other_cluster.namespace(ns)
    projector = await vacate.spawn("run", "projector")
    await vacate.start("reconciler")
    await vacate.until_up()
    await vacate.spawn("run", "projector")
    intents = []
    for requester in ("a", "b", "c"):
        for place in (cluster, other_cluster):
            for pod in await asyncio.gather(*(place.pod(ns, shutdown=0.3) for _ in range(5))):
                intents.append(
                    vacate.intent_event(
                        name_of(pod),
                        cluster=place.name,
                        requester=f"acme.io/{requester}",
                        target=pod_target(pod),
                    )
                )

    async with watching([(cluster, ns), (other_cluster, ns)], in_flight) as readings:
        await vacate.produce(*intents)
        await vacate.until(
            "SELECT count(*) >= 9 AS midway FROM audit.evictions WHERE state = 'Evicted'", midway=True
        )
        projector.send_signal(signal.SIGKILL)
        await vacate.until(
            "SELECT count(*) FROM audit.requests WHERE state = 'Evicted'", count=30, timeout=60
        )
    assert max(readings) == 3
    order = await vacate.sql(
        "SELECT data ->> 'requester' AS who FROM audit.events WHERE type LIKE '%admitted%' ORDER BY position"
    )
    assert len({row["who"] for row in order[:9]}) == 3


async def test_a_pod_behind_its_own_budget_gives_its_slot_to_one_that_can_go(install, cluster, ns):
    vacate = await install(budgets=[{"name": "fleet", "maxInFlight": 1}])
    blocked, free = await guarded_pod(cluster, ns, "blocked"), await cluster.pod(ns, "free", shutdown="never")
    await vacate.evict(blocked)
    await vacate.eviction(blocked, blocker="DisruptionBudget", admitted_at=None)
    await vacate.evict(free)
    await vacate.eviction(free, blocker="Terminating")
    await open_budget(cluster, ns, "blocked")
    await vacate.eviction(blocked, blocker="Budget")
    assert await is_untouched(cluster, blocked)
    await finish_shutdown(cluster, free)
    await vacate.eviction(blocked, state="Evicted")


async def test_waiters_under_a_shut_budget_cost_a_few_events_each_and_a_full_zone_starves_no_other(
    install, cluster, ns
):
    vacate = await install(budgets=[{"name": "node", "per": ["node"], "maxInFlight": 1}])
    hog = await cluster.pod(ns, "hog", "full", shutdown="never")
    stuck = await cluster.pod(ns, "a-stuck", "full", labels={"app": "web"})
    others = await asyncio.gather(*(cluster.pod(ns, node="free", labels={"app": "web"}) for _ in range(20)))
    await cluster.pdb(ns, "web", minAvailable=21)
    await vacate.intent(
        "web", target={"pods": {"namespace": ns, "selector": "app=web"}}, override=["Unmanaged"]
    )
    await vacate.until("SELECT count(*) FROM audit.evictions WHERE blocker = 'DisruptionBudget'", count=21)
    await vacate.evict(hog)
    await vacate.eviction(hog, blocker="Terminating")
    for gone in range(1, len(others) + 1):
        await cluster.pod(ns, labels={"app": "web"}, wait=False)
        await vacate.until("SELECT count(*) FROM audit.evictions WHERE state = 'Evicted'", count=gone)
    assert await is_untouched(cluster, stuck)
    assert await vacate.value("SELECT count(*) FROM audit.events WHERE eviction_id IS NOT NULL") < 20 * len(
        others
    )


async def test_d7_pods_that_their_owner_is_moving_keep_their_slots(install, cluster, ns):
    vacate = await install(budgets=[{"name": "fleet", "maxInFlight": 2}])
    await asyncio.gather(*(cluster.pod(ns) for _ in range(10)))
    blockers = """SELECT count(*) FILTER (WHERE blocker = 'BeingMoved') AS moving,
                         count(*) FILTER (WHERE blocker = 'Budget') AS waiting
                  FROM audit.evictions"""
    async with denying_webhook(cluster, ns, 'Eviction triggered evacuation of VMI "vm"') as hook:
        await vacate.intent("vms", target=everything_in(ns), override=["Unmanaged"])
        await vacate.until(blockers, moving=2, waiting=8)
        await vacate.settle()
        assert len(set(hook.calls)) == 2
        await cluster.delete("pods", hook.calls[0], ns)
        await vacate.until(blockers, moving=2, waiting=7)
        assert len(set(hook.calls)) == 3


async def test_a_plain_denial_returns_its_slot_and_is_probed_without_events(install, cluster, ns):
    vacate = await install(budgets=[{"name": "fleet", "maxInFlight": 1}])
    pods = [await cluster.pod(ns) for _ in range(2)]
    async with denying_webhook(cluster, ns, "not during the sale") as hook:
        await vacate.intent("all", target=everything_in(ns), override=["Unmanaged"])
        await vacate.until("SELECT count(*) FROM audit.evictions WHERE blocker = 'Denied'", count=2)
        position = await vacate.value("SELECT max(position) FROM audit.events")
        await vacate.settle()
        assert (len(hook.calls), await vacate.value("SELECT max(position) FROM audit.events")) == (
            2,
            position,
        )
        hook.message = None
        for pod in pods:
            await vacate.eviction(pod, state="Evicted", removed_by="vacate")


async def test_d8_three_replicas_and_no_budget_go_one_at_a_time(vacate, cluster, ns):
    await cluster.node(labels={"pool": ns})
    await cluster.deployment(ns, "web", 3, node_selector={"pool": ns}, startup=0.7)
    async with watching([(cluster, ns)], available) as readings:
        await vacate.intent("web", target=everything_in(ns))
        await vacate.until("SELECT count(*) FROM audit.evictions WHERE time_to_ready > '0.6 s'", count=3)
    assert min(readings) == 2
    told = "SELECT count(DISTINCT eviction_id) FROM audit.events WHERE data #>> '{blocker,kind}' = 'Workload'"
    assert await vacate.value(told) == 2


@pytest.mark.parametrize(("guarded", "at_once"), [(False, 3), (True, 1)])
async def test_slow_calls_overlap_within_a_workloads_share_and_never_under_a_budget(
    install, cluster, ns, tmp_path, guarded, at_once
):
    await cluster.node(labels={"pool": ns})
    await cluster.deployment(ns, "web", 12, node_selector={"pool": ns})
    if guarded:
        await cluster.pdb(ns, "web", maxUnavailable=3)
    answer = asyncio.Event()

    async def held(forward):
        await answer.wait()
        return await forward()

    async with api_front(cluster, tmp_path) as front, watching([(cluster, ns)], available) as readings:
        front.scripted += [held] * 12
        vacate = await install(clusters=[front.entry])
        await vacate.intent("web", target=everything_in(ns))
        await eventually(lambda: len(front.calls) >= at_once)
        await vacate.settle()
        assert len(front.calls) == at_once
        answer.set()
        await vacate.request("web", state="Evicted")
    assert min(readings) >= 9


async def test_d9_nothing_starts_outside_a_window_and_the_next_opening_shows(install, cluster, ns):
    now = datetime.now(ZoneInfo("America/Chicago"))
    day = now + timedelta(days=3)
    window = {"days": [f"{day:%a}"], "start": "01:00", "end": "05:00", "timeZone": "America/Chicago"}
    vacate = await install(budgets=[{"name": "nights", "windows": [window]}])
    node, pod = name_of(await cluster.node()), await cluster.pod(ns)
    await vacate.evict(pod)
    await vacate.intent("drain", target={"nodes": {"names": [node]}})
    opening = day.replace(hour=1, minute=0, second=0).astimezone(UTC)
    assert f"{opening:%Y-%m-%dT%H:%M}" in (await vacate.eviction(pod, blocker="Window"))["blocker_detail"]
    await vacate.node(node, state="Waiting", blocker="Window")


async def test_d9_an_eviction_admitted_in_a_window_is_not_called_after_it_has_closed(vacate, cluster, ns):
    pod = await guarded_pod(cluster, ns, "cart")
    await vacate.evict(pod)
    await vacate.eviction(pod, state="Active", blocker="DisruptionBudget")
    await vacate.stop()
    later = datetime.now(UTC) + timedelta(hours=2)
    vacate.configure(
        budgets=[
            {
                "name": "nights",
                "windows": [{"start": f"{later:%H}:00", "end": f"{later:%H}:30", "timeZone": "UTC"}],
            }
        ]
    )
    await open_budget(cluster, ns, "cart")
    await vacate.start()
    await vacate.eviction(pod, state="Active", blocker="Window")
    assert await is_untouched(cluster, pod)


async def test_d10_a_cluster_that_is_away_delays_no_other_and_times_out_no_responder(
    install, cluster, other_cluster, ns, tmp_path
):
    async with api_front(other_cluster, tmp_path) as front:
        vacate = await install(start=False)
        vacate.configure(
            clusters=[vacate.cluster_entry(), front.entry],
            heartbeatDeadline="7s",
            clusterAwayAfter="2s",
            budgets=[{"name": "fleet", "maxInFlight": 2}],
        )
        await vacate.start()
        await other_cluster.namespace(ns)
        slow = await other_cluster.pod(ns, "slow", shutdown="never")
        tended = await other_cluster.pod(
            ns, "tended", annotations={"vacate.dev/responders": "acme.io/backup=1000"}
        )
        waiting, here = await other_cluster.pod(ns, "waiting"), await cluster.pod(ns, "here")
        for pod, blocker in ((slow, "Terminating"), (tended, "Responder"), (waiting, "Budget")):
            await vacate.evict(pod, cluster="cluster-2")
            await vacate.eviction(pod, blocker=blocker)

        front.go_away()
        await vacate.eviction(waiting, blocker="ClusterUnreachable")
        await vacate.evict(here)
        await vacate.eviction(here, state="Evicted")
        turn = """SELECT *, now() - started_at > '9 s' AS overdue
                  FROM audit.responder_turns WHERE responder = 'acme.io/backup'"""
        await vacate.until(turn, overdue=True, state="Active")

        front.come_back()
        await vacate.eviction(waiting, blocker="Budget")
        await vacate.progress((await vacate.eviction(tended))["id"], "acme.io/backup", "Completed")
        await vacate.until(turn, state="Completed")
        await vacate.eviction(waiting, state="Evicted")
        await terminating(other_cluster, ns, 1)
        await vacate.stop()


async def test_the_breaker_pauses_a_cluster_whose_replacements_stay_pending(install, cluster, ns):
    vacate = await install(breaker={"maxPending": 2, "after": "1s"})
    node = name_of(await cluster.node(labels={"pool": ns}))
    for name in ("a", "b"):
        await cluster.deployment(ns, name, node_selector={"pool": ns})
    await vacate.intent("drain", target={"nodes": {"names": [node]}})
    paused = await eventually(
        lambda: vacate.value("SELECT data -> 'pause' FROM audit.events WHERE type LIKE '%paused%'")
    )
    assert (paused["name"], paused["by"]) == ("cluster-1", "vacate.dev/breaker")
    pod = await cluster.pod(ns)
    await vacate.evict(pod)
    assert "Pending" in (await vacate.eviction(pod, blocker="Paused"))["blocker_detail"]
