import asyncio
import signal
from datetime import timedelta
from pathlib import Path

from tests.support.cluster import unique
from tests.support.responding import Responder, turn_of
from tests.support.waiting import eventually

BACKUP, LB = "acme.io/backup", "acme.io/lb"
EXAMPLE = Path(__file__).parents[2] / "examples" / "responder.py"
# A bare pod is protected unless it says otherwise.
MAY_GO = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def answered_by(text):
    return MAY_GO | {"vacate.dev/responders": text}


async def test_turns_go_in_order_and_follow_the_requesters(install, cluster, ns):
    vacate = await install(responders=[{"name": LB, "priority": 10000, "selector": "tier=web"}])
    shared, lone = [
        await cluster.pod(ns, name, labels={"tier": "web"}, annotations=answered_by(f"{BACKUP}=20000"))
        for name in ("shared", "lone")
    ]
    async with Responder(vacate, BACKUP) as backup, Responder(vacate, LB) as lb:
        await vacate.evict(shared, "first", requester="acme.io/a")
        await vacate.evict(shared, "second", requester="acme.io/b")
        await vacate.evict(lone)
        turn = await backup.has_started("shared")
        assert (turn.cluster, turn.namespace, turn.pod_uid) == ("cluster-1", ns, shared["metadata"]["uid"])
        turn.report("copying", done_in=60)
        row = await turn_of(vacate, shared, BACKUP, state="Active", message="copying")
        assert (
            timedelta(seconds=50)
            < row["expected_completion_time"] - row["heartbeat_at"]
            <= timedelta(seconds=60)
        )

        await vacate.progress(turn.eviction, LB, "Completed")
        reason = "data.responder: not its turn: it is Inactive, and the eviction is Active"
        await vacate.until("SELECT error FROM audit.rejections", error=reason)

        await vacate.request("second", state="Active")
        await vacate.intent("first", "Withdrawn", requester="acme.io/a")
        await vacate.request("first", state="Canceled")
        await backup.has_started("lone")
        await vacate.intent("lone", "Withdrawn")
        await turn_of(vacate, lone, BACKUP, state="Canceled")
        await eventually(lambda: backup.canceled == ["lone"])
        assert lb.started == []

        backup.let_go("shared")
        await lb.has_started("shared")
        assert await cluster.get("pods", "shared", ns)
        lb.let_go("shared")
        await vacate.request("second", state="Evicted")
        assert (sorted(backup.started), lb.started) == (["lone", "shared"], ["shared"])
    assert not await cluster.get("pods", "shared", ns)
    assert "deletionTimestamp" not in (await cluster.get("pods", "lone", ns))["metadata"]
    answers = [event for _, event in await vacate.records(vacate.topics.events)]
    assert reason in [
        event["data"]["error"] for event in answers if event["type"] == "dev.vacate.rejected.v1"
    ]
    assert not any(dict(await vacate.records(vacate.topics.assignments)).values())


async def test_the_silent_and_the_failing_are_interrupted_but_not_by_our_outage(install, cluster, ns):
    vacate = await install(start=False, heartbeatDeadline="2s")
    projector = await vacate.spawn("run", "projector")
    await vacate.start("reconciler")
    await vacate.until_up()
    both = answered_by(f"acme.io/absent=30000,{BACKUP}=20000,{LB}=10000")
    pod = await cluster.pod(ns, "cart", annotations=both)

    async def fail(turn):
        raise OSError("disk full")

    async with (
        Responder(vacate, BACKUP, fail, attempts=3, backoff=0.05) as backup,
        Responder(vacate, LB) as lb,
    ):
        await vacate.evict(pod)
        await lb.has_started("cart")
        await turn_of(vacate, pod, "acme.io/absent", state="Interrupted", message="no heartbeat for 2 s")
        await turn_of(vacate, pod, BACKUP, state="Interrupted", message="gave up: OSError: disk full")
        assert backup.started == ["cart"] * 3

        # This one cannot learn of its turn, or be heard, for longer than its deadline.
        unheard = await cluster.pod(ns, "unheard", annotations=answered_by("acme.io/manual=1000"))
        await vacate.evict(unheard)
        manual = await turn_of(vacate, unheard, "acme.io/manual", state="Active")
        projector.send_signal(signal.SIGKILL)
        await vacate.until("SELECT now() > $1::timestamptz + '3 s' AS late", manual["started_at"], late=True)
        await vacate.spawn("run", "projector")
        await vacate.until_up()
        await vacate.progress(manual["eviction_id"], "acme.io/manual", "Completed")
        await vacate.request("unheard", state="Evicted")
        await turn_of(vacate, unheard, "acme.io/manual", state="Completed")
        lb.let_go("cart")
        await vacate.request("cart", state="Evicted")
        await turn_of(vacate, pod, LB, state="Completed")
        assert (lb.started, lb.canceled) == (["cart"], [])


async def test_the_example_finishes_the_turn_of_a_worker_that_was_killed(vacate, cluster, ns):
    stuck = """
import asyncio
from vacate.client import respond

async def hang(turn):
    turn.report("stuck")
    await asyncio.Event().wait()

asyncio.run(respond("acme.io/backup", hang))
"""
    first = await vacate.spawn(program=("-c", stuck))
    pod = await cluster.pod(ns, "cart", annotations=answered_by(f"{BACKUP}=20000"))
    await vacate.evict(pod)
    await turn_of(vacate, pod, BACKUP, message="stuck")
    first.send_signal(signal.SIGKILL)
    await vacate.spawn(program=(EXAMPLE,))
    await vacate.request("cart", state="Evicted")
    await turn_of(vacate, pod, BACKUP, state="Completed", message="backed up")
    assert len(EXAMPLE.read_text().splitlines()) < 30


async def test_a_malformed_annotation_holds_and_a_daemon_has_no_further_responder(vacate, cluster, ns):
    pool = {"pool": unique("pool")}
    await cluster.node(labels=pool)
    await cluster.daemonset(ns, "agent", node_selector=pool, annotations=answered_by(f"{BACKUP}=20000"))
    (daemon,) = await cluster.list("pods", ns)
    pod = await cluster.pod(ns, "cart", annotations=answered_by(f"{BACKUP}:20000"))

    async def at_once(turn):
        await asyncio.sleep(0)

    async with Responder(vacate, BACKUP, at_once) as backup:
        await vacate.evict(daemon, "daemon")
        await vacate.evict(pod)
        await vacate.request("daemon", state="Failed", outcome="NoFurtherResponder")
        await turn_of(vacate, daemon, BACKUP, state="Completed")
        held = await vacate.eviction(pod, state="Waiting", blocker="InvalidResponders", waiting_helps=False)
        assert "'acme.io/backup:20000' is not NAME=PRIORITY" in held["blocker_detail"]
        assert "cart" not in backup.started

        await cluster.patch("pods", "cart", {"metadata": {"annotations": answered_by(f"{BACKUP}=20000")}}, ns)
        await vacate.request("cart", state="Evicted")
        await turn_of(vacate, pod, BACKUP, state="Completed")
    assert [found["metadata"]["uid"] for found in await cluster.list("pods", ns)] == [
        daemon["metadata"]["uid"]
    ]
