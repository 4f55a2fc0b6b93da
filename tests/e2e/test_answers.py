"""How the evictor calls, and what it makes of the API server's answers."""

import asyncio
from itertools import pairwise

import pytest
from aiohttp import web

from tests.support.api_front import api_front
from tests.support.installation import pod_target
from tests.support.pods import guarded_pod, is_untouched, name_of, open_budget
from tests.support.waiting import eventually


@pytest.fixture
async def front(cluster, tmp_path):
    async with api_front(cluster, tmp_path) as proxy:
        yield proxy


@pytest.fixture
async def vacate(install, front):
    return await install(clusters=[front.entry])


def refusal(code, message, **details):
    async def answer(forward):
        return web.json_response(
            {"kind": "Status", "code": code, "message": message, "details": details}, status=code
        )

    return answer


async def blockers(vacate):
    rows = await vacate.sql("SELECT data FROM audit.events WHERE type LIKE '%refused%' ORDER BY position")
    return [row["data"]["blocker"]["kind"] for row in rows]


async def test_e3_a_budget_and_an_overload_are_two_reasons_and_the_overload_slows_the_cluster(
    vacate, front, cluster, ns
):
    async def overloaded(forward):
        return web.Response(status=429, text="Too many requests", headers={"Retry-After": "2"})

    first, second = await guarded_pod(cluster, ns, "first"), await cluster.pod(ns, "second")
    await vacate.evict(first)
    await vacate.eviction(first, blocker="DisruptionBudget")
    front.scripted.append(overloaded)
    await open_budget(cluster, ns, "first")
    await vacate.eviction(first, blocker="Overloaded")
    await vacate.evict(second)
    for pod in (first, second):
        await vacate.eviction(pod, state="Evicted")
    assert await blockers(vacate) == ["DisruptionBudget", "Overloaded"]
    refused_at, *later = [at for at, *_ in front.calls]
    assert len(later) == 2 and min(later) - refused_at > 1.9


async def test_races_around_a_budget_pass_without_an_event(vacate, front, cluster, ns):
    front.scripted += [
        refusal(409, "the object has been modified", kind="poddisruptionbudgets"),
        refusal(403, "DisruptedPods map too big", kind="poddisruptionbudget"),
        refusal(404, 'poddisruptionbudgets "x" not found', kind="poddisruptionbudgets"),
    ]
    pod = await cluster.pod(ns)
    await vacate.evict(pod)
    await vacate.eviction(pod, state="Evicted", removed_by="vacate")
    assert await blockers(vacate) == []
    assert [body["deleteOptions"]["preconditions"] for _, _, body, _ in front.calls] == [
        {"uid": pod["metadata"]["uid"]}
    ] * 4


async def test_refusals_that_the_watches_do_not_explain_are_named_and_retried(vacate, front, cluster, ns):
    front.scripted += [
        refusal(429, "needs 2 healthy pods", causes=[{"reason": "DisruptionBudget"}]),
        refusal(403, 'cannot create resource "pods/eviction"', kind="pods"),
        refusal(404, 'pods "x" not found', kind="pods"),
    ]
    pod = await cluster.pod(ns)
    await vacate.evict(pod)
    await vacate.eviction(pod, state="Evicted", removed_by="vacate")
    assert await blockers(vacate) == ["DisruptionBudget", "Forbidden"]
    assert len(front.calls) == 4


async def test_a_call_whose_answer_is_lost_is_not_recorded_as_stopped_or_as_ours(vacate, front, cluster, ns):
    withdrawn = asyncio.Event()

    async def lost(forward):
        await withdrawn.wait()
        await forward()
        return web.Response(status=504, text="upstream timed out")

    front.scripted.append(lost)
    pod = await cluster.pod(ns, "cart", shutdown=1)
    await vacate.evict(pod)
    await eventually(lambda: front.calls)
    await vacate.intent("cart", "Withdrawn")
    await vacate.request("cart", state="Active", intent="Withdrawn")
    withdrawn.set()
    await vacate.eviction(pod, state="Evicted", removed_by="unknown")
    await vacate.request("cart", state="Evicted")


async def test_calls_under_one_budget_go_one_at_a_time_and_none_while_it_is_shut(vacate, front, cluster, ns):
    spans = []

    async def timed(forward):
        start = asyncio.get_running_loop().time()
        response = await forward()
        spans.append((start, asyncio.get_running_loop().time()))
        return response

    pods = await asyncio.gather(*(cluster.pod(ns, labels={"app": "web"}) for _ in range(12)))
    await cluster.pdb(ns, "web", minAvailable=12)
    await vacate.produce(*(vacate.intent_event(name_of(pod), target=pod_target(pod)) for pod in pods))
    await vacate.until("SELECT count(*) FROM audit.evictions WHERE blocker = 'DisruptionBudget'", count=12)
    assert front.calls == []

    front.scripted += [timed] * 50
    await cluster.patch("poddisruptionbudgets", "web", {"spec": {"minAvailable": 2}}, ns)
    await vacate.until("SELECT count(*) FROM audit.evictions WHERE state = 'Evicted'", count=10, timeout=15)
    await vacate.settle()
    assert sum([await is_untouched(cluster, pod) for pod in pods]) == 2
    assert all(end <= start for (_, end), (start, _) in pairwise(sorted(spans)))


async def test_an_unready_pod_goes_under_a_shut_budget_only_where_its_policy_allows(vacate, cluster, ns):
    pods = {}
    for policy in ("AlwaysAllow", "IfHealthyBudget"):
        name = policy.lower()
        pods[policy] = await cluster.pod(ns, name, labels={"app": name}, startup="never")
        await cluster.patch("pods", name, {"status": {"phase": "Running"}}, ns, "status")
        await cluster.pdb(ns, name, minAvailable=1, unhealthyPodEvictionPolicy=policy)
        await vacate.evict(pods[policy])
    await vacate.eviction(pods["AlwaysAllow"], state="Evicted")
    await vacate.eviction(pods["IfHealthyBudget"], blocker="DisruptionBudget")
