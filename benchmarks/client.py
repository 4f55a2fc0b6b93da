"""The Python client, beside a plain Kafka producer with the same guarantees."""

import asyncio
import json
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial

from aiokafka import AIOKafkaProducer

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, until_quiet
from tests.support.installation import REQUESTER, Installation, cloud_event
from vacate.client import Client

Send = Callable[[dict], Awaitable[object]]


def _intents(stem: str, count: int) -> list[dict]:
    identity = {"cluster": "cluster-1", "requester": REQUESTER, "intent": "Eviction"}
    names = (f"{stem}-{number}" for number in range(count))
    return [identity | {"name": n, "target": {"pod": {"namespace": "shop", "name": n}}} for n in names]


async def _seconds(job: Awaitable[object]) -> float:
    began = time.perf_counter()
    await job
    return time.perf_counter() - began


async def _rate(job: Callable[[], Awaitable[object]], count: int) -> float:
    """A median, since one garbage collection takes longer than a thousand sends."""
    return count / statistics.median([await _seconds(job()) for _ in range(5)])


async def _one_by_one(send: Send, intents: list[dict]) -> None:
    for intent in intents:
        await send(intent)


async def _all_at_once(send: Send, intents: list[dict]) -> None:
    await asyncio.gather(*map(send, intents))


async def _sending(vacate: Installation, count: int) -> list[Figure]:
    servers, found = vacate.settings.kafka.bootstrap_servers, []
    async with (
        Client(vacate.settings) as client,
        AIOKafkaProducer(
            bootstrap_servers=servers, enable_idempotence=True, max_batch_size=2**19
        ) as producer,
    ):

        def queue(intent: dict) -> Awaitable[asyncio.Future]:
            return producer.send(vacate.topics.intents, json.dumps(cloud_event(intent)).encode())

        async def plain(intent: dict) -> None:
            await (await queue(intent))

        async def plain_all(intents: list[dict]) -> None:
            await asyncio.gather(*[await queue(intent) for intent in intents])

        for send in (client.send, plain):
            await _one_by_one(send, _intents("warm", 300))
        for how, way, size in (
            ("one by one", _one_by_one, count // 10),
            ("from a task each", _all_at_once, count // 10),
            ("from a task each", _all_at_once, count),
        ):
            intents = _intents("pod", size)
            ours, theirs = [await _rate(partial(way, send, intents), size) for send in (client.send, plain)]
            found.append(Figure(f"{size:,} intents {how}", ours, "intents/s", theirs, "aiokafka"))
        ours, theirs = [await _rate(partial(send, intents), count) for send in (client.send_all, plain_all)]
    return [*found, Figure(f"{count:,} intents with send_all", ours, "intents/s", theirs, "aiokafka")]


async def _opening_ms(vacate: Installation) -> float:
    async def visit() -> None:
        async with Client(vacate.settings, requester=REQUESTER) as client:
            await (await client.withdraw("nothing")).accepted(30)

    await until_quiet()
    return 1000 * statistics.median([await _seconds(visit()) for _ in range(7)])


async def _answers(vacate: Installation, count: int) -> list[Figure]:
    async def ask(intent: dict) -> None:
        await (await client.send(intent)).accepted(120)

    fresh = await _opening_ms(vacate)
    async with Client(vacate.settings) as client:
        rate = count / await _seconds(_all_at_once(ask, _intents("pod", count)))
    await vacate.produce(*[b"{}"] * 5 * count, topic=vacate.topics.events)
    work = f"open, one answer and close, after {6 * count:,} events"
    return [
        Figure(f"{count:,} intents from a task each, until answered", rate, "intents/s"),
        Figure(work, await _opening_ms(vacate), "ms", fresh, "after none"),
    ]


async def _outcomes(vacate: Installation, scene: Scene) -> Figure:
    async def evict(pod: dict) -> None:
        ticket = await client.evict_pod(scene.namespace, pod["metadata"]["name"], pod["metadata"]["uid"])
        assert (await ticket.outcome(300)).state == "Evicted"

    async def evict_all() -> None:
        times.append(await _seconds(_all_at_once(evict, scene.pods)))

    times: list[float] = []
    async with Client(vacate.settings, requester=REQUESTER) as client:
        gone = await scene.seconds_to_empty(evict_all)
    work = f"{len(scene.pods):,} pods from a task each, until the last outcome"
    return Figure(work, times[0], "s", gone, "until a watch sees the last go")


async def figures(bench: Bench) -> list[Figure]:
    count = int(10_000 * bench.scale)
    async with bench.vacate() as vacate:
        await until_quiet()
        found = await _sending(vacate, count)
    async with bench.vacate("projector") as vacate:
        found += await _answers(vacate, count)
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler") as vacate:
        scene = await (await Scene.create(cluster, 10)).fill(count // 10)
        return [*found, await _outcomes(vacate, scene)]
