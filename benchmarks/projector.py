"""Intents from Kafka into Postgres and out again as events."""

import asyncio
import json
import time
from uuid import uuid4

import asyncpg
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from confluent_kafka import Consumer
from confluent_kafka import TopicPartition as Partition
from pydantic import BaseModel

from benchmarks.harness import Bench, Figure, peak_megabytes, until_quiet
from tests.support.installation import Installation
from vacate.messages.intents import IntentData


async def _queue_up(vacate: Installation, count: int) -> None:
    for start in range(0, count, 10_000):
        names = [f"pod-{number}" for number in range(start, min(count, start + 10_000))]
        targets = ({"pod": {"namespace": "shop", "name": name, "uid": str(uuid4())}} for name in names)
        await vacate.produce(
            *(
                vacate.intent_event(name, target=target, reason="CHG-1042")
                for name, target in zip(names, targets, strict=True)
            )
        )
    await until_quiet()


async def _projector(bench: Bench, count: int, batch_size: int | None = None) -> tuple[float, float]:
    """Intents a second, from taking the lease until the last answer is on vacate.events; and memory."""
    tuning = {"projector": {"batchSize": batch_size}} if batch_size else {}
    async with bench.vacate(maxOpenRequests=10**8, **tuning) as vacate:
        await _queue_up(vacate, count)
        events = Consumer(vacate.kafka_options({"group.id": "none"}))
        process = await vacate.spawn("run", "projector")
        while events.get_watermark_offsets(Partition(vacate.topics.events, 0), timeout=30)[1] <= count:
            assert process.returncode is None, process.log.read_text()
            await asyncio.sleep(0.05)
        seconds = await vacate.value("SELECT extract(epoch FROM now() - epoch)::float FROM vacate.leases")
        events.close()
        assert await vacate.value("SELECT count(*) FROM audit.requests") == count
        return count / seconds, peak_megabytes(process.pid)


class _Event(BaseModel):
    id: str
    source: str
    data: IntentData


async def _bare_loop(bench: Bench, count: int) -> float:
    """Reads and validates, inserts a log row and a request row each in batches, and publishes each."""
    async with bench.vacate() as vacate:
        await _queue_up(vacate, count)
        database, servers = await asyncpg.connect(vacate.url), vacate.settings.kafka.bootstrap_servers
        await database.execute(
            """CREATE TABLE log (position bigserial PRIMARY KEY, request uuid, data jsonb);
               CREATE TABLE asked (id uuid PRIMARY KEY, cluster text, requester text, name text, target jsonb,
                                   UNIQUE (cluster, requester, name))"""
        )
        began, done = time.perf_counter(), 0
        async with (
            AIOKafkaConsumer(bootstrap_servers=servers) as consumer,
            AIOKafkaProducer(
                bootstrap_servers=servers, enable_idempotence=True, max_batch_size=512 * 1024
            ) as producer,
        ):
            consumer.assign([partition := TopicPartition(vacate.topics.intents, 0)])
            consumer.seek(partition, 0)
            while done < count:
                records = (await consumer.getmany(timeout_ms=1000, max_records=2000)).get(partition, [])
                rows = [
                    (str(uuid4()), _Event.model_validate_json(record.value).data, record.value)
                    for record in records
                ]
                async with database.transaction():
                    await database.execute(
                        "INSERT INTO log (request, data) SELECT * FROM unnest($1::uuid[], $2::jsonb[])",
                        *([key for key, _, _ in rows], [value.decode() for _, _, value in rows]),
                    )
                    await database.execute(
                        "INSERT INTO asked SELECT * FROM "
                        "unnest($1::uuid[], $2::text[], $3::text[], $4::text[], $5::jsonb[])",
                        *zip(
                            *(
                                (key, d.cluster, d.requester, d.name, d.target.model_dump_json())
                                for key, d, _ in rows
                            ),
                            strict=True,
                        ),
                    )
                for key, data, _ in rows:
                    await producer.send(
                        vacate.topics.events, json.dumps({"request": key, "name": data.name}).encode()
                    )
                done += len(rows)
        seconds = time.perf_counter() - began
        await database.close()
        return count / seconds


async def figures(bench: Bench) -> list[Figure]:
    count = int(100_000 * bench.scale)
    bare = await _bare_loop(bench, count)
    singly, _ = await _projector(bench, 2000, batch_size=1)
    rate, megabytes = await _projector(bench, count)
    work = f"{count:,} intents"
    return [
        Figure(work, rate, "intents/s", bare, "a bare loop", "60%", rate >= 0.6 * bare),
        Figure(work, rate, "intents/s", singly, "batches of one", "10 times", rate >= 10 * singly),
        Figure("the projector's peak memory", megabytes, "MB"),
    ]
