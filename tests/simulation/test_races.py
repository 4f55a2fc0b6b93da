"""Interleavings worth having in every run of the tests, written out so that they depend on no seed."""

import asyncio
from datetime import timedelta

import pytest

from tests.simulation.apiserver import failure
from tests.simulation.cluster import WORKLOADS, is_ready
from tests.simulation.judge import WANTED
from tests.simulation.loop import PROCESS, BrokenPromise
from tests.simulation.world import World
from vacate.domain.values import Pause


def play(script):
    """The world's own checks apply throughout."""
    clusters, budgets = [{"name": "c0", "mode": "none"}], [{"name": "one", "maxInFlight": 1}]
    return World(0, clusters=clusters, budgets=budgets).run(script)


def ask(world, target):
    asked = world.users.new_request(world.clusters[0], target)
    world.users.intend(asked, "Eviction", target=target)
    return asked


def ask_for_pod(world, name):
    return ask(world, {"pod": {"namespace": "shop", "name": name}})


async def next_change(world, delay, lost):
    """Until vacate sends a change, which then meets this fate. Returns the process that sent it."""
    cluster, sender = world.clusters[0], world.loop.create_future()

    def on_sent(*_):
        if not sender.done():
            cluster.api.fate = delay, lost
            sender.set_result(PROCESS.get())

    cluster.on_sent = on_sent
    return await sender


def outcomes(world):
    return [(row.state, row.removed_by) for row in world.store.contents["evictions"]]


@pytest.mark.parametrize("delay", [0.01, 13])
def test_a_withdrawal_is_not_confirmed_over_the_call_of_a_killed_reconciler(delay):
    async def script(world):
        asked = ask_for_pod(world, "cache-0")
        (await next_change(world, delay, lost=False)).kill()
        world.users.intend(asked, "Withdrawn")

    assert outcomes(play(script)) == [("Evicted", "unknown")]


def test_a_call_whose_answer_is_lost_keeps_its_slot_and_its_doubt_while_the_watch_lags():
    async def script(world):
        cluster = world.clusters[0]
        ask_for_pod(world, "cache-0")
        await next_change(world, 0.01, lost=True)
        cluster.api.lagging["pods"] = world.loop.time() + 24
        world.store.control(pause := Pause("fleet", "", "admin", ""), True)
        await asyncio.sleep(22)
        assert [row.holds_slots for row in world.store.contents["evictions"]] == [True]
        await asyncio.sleep(5)
        world.store.control(pause, False)

    assert outcomes(play(script)) == [("Evicted", "unknown")]


def test_a_node_keeps_its_slot_while_it_bears_a_cordon_that_the_watch_has_not_shown():
    async def script(world):
        asked = ask(world, {"nodes": {"names": ["n1"], "maxNodes": 1}})
        await next_change(world, 0.01, lost=True)
        world.clusters[0].api.lagging["nodes"] = world.loop.time() + 10
        world.users.intend(asked, "Withdrawn")
        await asyncio.sleep(5)
        assert not world.clusters[0].is_marked("n1")

    assert [node.state for node in play(script).store.contents["nodes"]] == ["Released"]


def test_a_deposed_reconciler_cannot_return_the_slot_that_its_successor_is_using():
    async def script(world):
        cluster, kafka = world.clusters[0], world.kafka
        cluster.refusal = failure(403, 'admission webhook "gate" denied the request')
        ask_for_pod(world, "cache-0")
        ask_for_pod(world, "api-r5")
        old = await next_change(world, 0.01, lost=False)
        kafka.cut_off.update(("reconciler-a", "reconciler-b"))
        world.store.cut_off.add(old.name)
        await asyncio.sleep(1)
        cluster.refusal = None
        await asyncio.sleep(7)
        kafka.cut_off.remove(old.name)
        await asyncio.sleep(4)
        for row in world.store.contents["evictions"]:
            assert row.holds_slots or not cluster.lives[row.pod.uid].accepted
        kafka.cut_off.clear()
        world.store.cut_off.clear()

    assert outcomes(play(script)) == [("Evicted", "vacate")] * 2


def test_only_the_limit_on_staleness_stops_a_call_behind_an_unread_withdrawal(monkeypatch):
    async def script(world):
        cluster, kafka, topic = world.clusters[0], world.kafka, world.topics.intents
        cluster.refusal = failure(409, "the object has been modified", "poddisruptionbudgets")
        asked = ask_for_pod(world, "cache-0")
        await next_change(world, 0.01, lost=False)
        kafka.hidden_from[topic] = len(kafka.records[topic])
        world.users.intend(asked, "Withdrawn")
        await asyncio.sleep(10)
        cluster.refusal = None
        await asyncio.sleep(15)
        kafka.hidden_from.clear()

    assert outcomes(play(script)) == [("Canceled", None)]
    monkeypatch.setattr("vacate.reconciler.follower.FRESH_FOR", timedelta(hours=1))
    with pytest.raises(BrokenPromise, match=WANTED):
        play(script)


def test_a_drain_leaves_the_pods_of_a_new_node_that_has_the_old_ones_name():
    async def script(world):
        cluster = world.clusters[0]
        ask(world, {"nodes": {"names": ["n0", "n1"], "maxNodes": 1}})
        await asyncio.sleep(5)
        cluster.api.lagging["nodes"] = world.loop.time() + 20
        for other in ("n1", "n2", "n3"):
            cluster.cordon(other, True)
        cluster.replace_node("n0")
        await asyncio.sleep(25)

    assert [node.state for node in play(script).store.contents["nodes"]] == ["Gone", "Released"]


def test_a_late_second_eviction_of_a_pod_that_we_removed_says_so_too():
    async def script(world):
        cluster = world.clusters[0]
        target = {"namespace": "shop", "name": "cache-0", "uid": cluster.life(cluster.pods["cache-0"]).uid}
        ask(world, {"pod": target})
        await next_change(world, 2, lost=False)
        world.kafka.hidden_from[world.topics.observations] = len(
            world.kafka.records[world.topics.observations]
        )
        # Its report is held back, and overtaken by the one that the pod has gone.
        ask(world, {"pod": target})
        await asyncio.sleep(9)
        records = world.kafka.records[world.topics.observations]
        start = world.kafka.hidden_from.pop(world.topics.observations)
        held = sorted(records[start:], key=lambda record: b"PodsFound" in record.value)
        records[start:] = [record._replace(offset=start + n) for n, record in enumerate(held)]
        await asyncio.sleep(2)

    assert outcomes(play(script)) == [("Evicted", "vacate")] * 2


@pytest.mark.parametrize("seed", range(3))
def test_a_workload_keeps_its_floor_over_the_slow_calls_of_a_killed_reconciler(monkeypatch, seed):
    monkeypatch.setitem(WORKLOADS, "api", ("ReplicaSet", 12, {}))
    world, ready = World(seed, clusters=[{"name": "c0", "mode": "none"}], budgets=[]), []
    cluster, judge = world.clusters[0], world.judge.pod_evicted

    def pod_evicted(life, at):
        ready.append(sum(map(is_ready, cluster._staying("api"))))
        judge(life, at)

    async def script(world):
        await asyncio.sleep(5)
        for pod in cluster.pods.values():
            cluster.opt_out(pod, False)
        start, callers = cluster._start, []
        cluster._start = lambda pod: world.loop.outside(20, start, pod)

        def slow_for_the_first_caller(*_):
            if not callers or PROCESS.get() is callers[0]:
                cluster.api.fate = 12, False
                callers.append(PROCESS.get())

        cluster.on_sent = slow_for_the_first_caller
        for name in [name for name in cluster.pods if name.startswith("api")]:
            ask_for_pod(world, name)
        while len(callers) < 3:
            await asyncio.sleep(0.1)
        callers[0].kill()
        await asyncio.sleep(120)

    world.judge.pod_evicted = pod_evicted
    world.run(script)
    assert (len(ready), min(ready)) == (12, 9)
