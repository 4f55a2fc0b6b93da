"""How quickly one responder hands over to the next, and what many open turns cost a worker."""

import asyncio
import os
import statistics
import time
from itertools import pairwise
from uuid import uuid4

from benchmarks.harness import Bench, Figure, cpu_seconds, in_parallel, peak_megabytes, until_quiet
from tests.support.responding import Responder, until_workers
from tests.support.waiting import eventually
from vacate.kafka.reader import read_topic
from vacate.kafka.sender import Sender
from vacate.messages.envelope import seal
from vacate.messages.records import Outgoing
from vacate.messages.responders import ASSIGNMENT_TYPE, assignment_key

_HANDOVERS = 60
_TURNS = 5000
_DEADLINE_SECONDS = 8
_WORKER = f"""
import asyncio
from vacate.client import respond

async def hold(turn):
    turn.report("working", done_in=600)
    await asyncio.Event().wait()

asyncio.run(respond("acme.io/first", hold, concurrency={_TURNS}))
"""


async def figures(bench: Bench) -> list[Figure]:
    return [*await _handover(bench), *await _open_turns(bench)]


async def _handover(bench: Bench) -> list[Figure]:
    annotations = {"vacate.dev/responders": "acme.io/first=2000,acme.io/second=1000"}
    arrivals: asyncio.Queue[float] = asyncio.Queue()

    async def arrive(turn: object) -> None:
        arrivals.put_nowait(time.perf_counter())
        await asyncio.Event().wait()

    async with bench.vacate("projector", "reconciler") as vacate, bench.cluster() as cluster:
        namespace = (await cluster.namespace())["metadata"]["name"]
        await in_parallel(cluster.pod(namespace, annotations=annotations) for _ in range(_HANDOVERS))
        async with (
            Responder(vacate, "acme.io/first", concurrency=_HANDOVERS) as first,
            Responder(vacate, "acme.io/second", arrive, concurrency=_HANDOVERS),
        ):
            await until_workers(vacate, 2)
            await vacate.intent(
                "all", target={"pods": {"namespace": namespace, "all": True}}, override=["Unmanaged"]
            )
            await eventually(lambda: len(first.started) == _HANDOVERS)
            await until_quiet(10)
            times, pids = [], (os.getpid(), vacate.processes[0].pid)
            cpu = -sum(map(cpu_seconds, pids))
            for pod in first.started:
                started = time.perf_counter()
                first.let_go(pod)
                times.append(1000 * (await asyncio.wait_for(arrivals.get(), 30) - started))
                await asyncio.sleep(0.05)
            cpu += sum(map(cpu_seconds, pids))
        await cluster.delete("namespaces", namespace)
    median, work = statistics.median(times), "from one responder's return to the next one's start"
    return [
        Figure(f"{work}, median", median, "ms", aim="under 100 ms", met=median < 100),
        Figure(f"{work}, CPU of the workers and the projector", 1000 * cpu / _HANDOVERS, "ms"),
        Figure(f"{work}, fastest of {_HANDOVERS}", min(times), "ms"),
        Figure(f"{work}, slowest of {_HANDOVERS}", max(times), "ms"),
    ]


async def _open_turns(bench: Bench) -> list[Figure]:
    """The assignments are made up, since the worker needs nothing but Kafka."""
    async with bench.vacate() as vacate, Sender(vacate.settings.kafka) as sender:
        await sender.send(_assignment(vacate.topics.assignments, number) for number in range(_TURNS))
        worker = await vacate.spawn(program=("-c", _WORKER))
        beats: dict[bytes | None, list[int]] = {}
        async with (
            asyncio.timeout(120),
            read_topic(vacate.settings.kafka, vacate.topics.progress, []) as reader,
        ):
            while len(beats) < _TURNS or min(map(len, beats.values())) < 7:
                for record in (await reader.read(10_000)).records:
                    beats.setdefault(record.key, []).append(record.timestamp_ms)
        memory, cpu = peak_megabytes(worker.pid), cpu_seconds(worker.pid)
    silence = max(later - earlier for times in beats.values() for earlier, later in pairwise(times)) / 1000
    work = f"{_TURNS:,} open turns on one worker"
    return [
        Figure(f"{work}, peak memory", memory, "MB", aim="under 300 MB", met=memory < 300),
        Figure(
            f"{work}, longest silence",
            silence,
            "s",
            aim=f"inside their deadline of {_DEADLINE_SECONDS} s",
            met=silence < _DEADLINE_SECONDS,
        ),
        Figure(f"{work}, CPU for its start and {sum(map(len, beats.values())):,} heartbeats", cpu, "s"),
    ]


def _assignment(topic: str, number: int) -> Outgoing:
    eviction, responder = str(uuid4()), "acme.io/first"
    data = {"eviction": eviction, "responder": responder, "heartbeatDeadlineSeconds": _DEADLINE_SECONDS}
    data |= {"cluster": "cluster-1", "namespace": "shop", "pod": f"cart-{number}", "podUid": str(uuid4())}
    data |= {"node": "node-1", "workload": "StatefulSet/cart"}
    return Outgoing(topic, assignment_key(responder, eviction), seal(ASSIGNMENT_TYPE, "/benchmark", data))
