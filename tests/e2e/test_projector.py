"""The projector's own guarantees: one writer, nothing skipped, and tables that follow from the log."""

import asyncio
import json
import signal
import socket

import pytest
import yaml
from aiokafka import AIOKafkaProducer
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from tests.support.pods import guarded_pod
from tests.support.waiting import eventually

SOME_POD = {"pod": {"namespace": "shop", "name": "cart-0"}}


@pytest.fixture
async def projector(install):
    vacate = await install(start=False)
    await vacate.start("projector")
    return vacate


async def test_a_frozen_projector_is_fenced_and_every_message_has_one_effect(install):
    vacate = await install(start=False, projector={"batchSize": 20})
    first = await vacate.spawn("run", "projector")
    await vacate.until_up(clusters=False)
    second = await vacate.spawn("run", "projector")
    await eventually(lambda: "standing by" in second.log.read_text())
    intents = [vacate.intent_event(f"r{number}", target=SOME_POD) for number in range(1500)]
    await vacate.produce(*intents[:1000])
    await vacate.until("SELECT count(*) > 0 AS begun FROM audit.requests", begun=True)
    first.send_signal(signal.SIGSTOP)
    await vacate.produce(*intents[500:])
    await vacate.until("SELECT count(*) FROM audit.requests", count=1500, timeout=90)

    first.send_signal(signal.SIGCONT)
    await eventually(lambda: "standing by" in first.log.read_text())
    answers = """SELECT count(*) AS events, count(DISTINCT cause_id) AS causes
                 FROM audit.events WHERE request_id IS NOT NULL"""
    await vacate.until(answers, events=1500, causes=1500)

    second.terminate()
    assert await second.wait() == 0
    await vacate.intent("after", target=SOME_POD)
    await vacate.request("after", state="Waiting")
    total = await vacate.value("SELECT count(*) FROM audit.events")

    async def all_published():
        return {event["position"] for _, event in await vacate.records(vacate.topics.events)} == set(
            range(1, total + 1)
        )

    await eventually(all_published)
    assert "Traceback" not in first.log.read_text() + second.log.read_text()


async def test_every_codec_odd_headers_and_tombstones_leave_the_good_messages_served(projector):
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        producer = Producer(projector.kafka_options({"compression.type": codec}))
        producer.produce(
            projector.topics.intents,
            json.dumps(projector.intent_event(codec, target=SOME_POD, reason="x" * 500)),
        )
        assert await asyncio.to_thread(producer.flush, 30) == 0
    await projector.produce(None, b"", b"\xff\x00", b"[" * 100_000, key=b"\xff")
    await projector.produce(projector.intent_event("null-header", target=SOME_POD), headers=[("trace", None)])

    class NotUtf8(str):
        def encode(self, *_):
            return b"\xff\xfe"

    async with AIOKafkaProducer(bootstrap_servers=projector.settings.kafka.bootstrap_servers) as raw:
        batch = raw.create_batch()
        batch._builder = _DefaultRecordBatchBuilderPy(2, 0, False, -1, -1, 0, 65536)
        for name, headers in (("before", []), ("odd", [(NotUtf8(), b"x")]), ("behind", [])):
            value = json.dumps(projector.intent_event(name, target=SOME_POD)).encode()
            batch.append(timestamp=None, key=None, value=value, headers=headers)
        await (await raw.send_batch(batch, projector.topics.intents, partition=0))

    names = sorted([*codecs, "null-header", "before", "odd", "behind"])
    await projector.until("SELECT array_agg(name ORDER BY name) AS names FROM audit.requests", names=names)
    assert await projector.value("SELECT count(*) FROM audit.rejections") == 4
    await projector.stop()
    await projector.start("projector")
    assert await projector.value("SELECT count(*) FROM vacate.controls") == 0


async def test_a_partition_added_while_it_runs_is_read_and_its_withdrawal_stands(projector):
    await projector.intent("cart", target=SOME_POD)
    admin = AdminClient(projector.kafka_options())
    await asyncio.to_thread(
        admin.create_partitions([NewPartitions(projector.topics.intents, 2)])[projector.topics.intents].result
    )
    projector.producer = Producer(projector.kafka_options())
    await eventually(
        lambda: (
            len(
                projector.producer.list_topics(projector.topics.intents)
                .topics[projector.topics.intents]
                .partitions
            )
            == 2
        )
    )
    await projector.produce(projector.intent_event("cart", "Withdrawn"), partition=1)
    await projector.request("cart", state="Canceled")
    await projector.produce(projector.intent_event("cart", target=SOME_POD), partition=0)
    await projector.until("SELECT count(*) FROM audit.rejections WHERE error LIKE '%partition 1%'", count=1)


async def test_verify_finds_a_changed_row_while_running_and_rebuild_restores_it(vacate, cluster, ns):
    waiting, gone = await guarded_pod(cluster, ns, "waiting"), await cluster.pod(ns, "gone")
    await vacate.evict(waiting)
    await vacate.evict(gone)
    await vacate.eviction(waiting, blocker="DisruptionBudget")
    await vacate.request("gone", state="Evicted")
    await vacate.sql("UPDATE vacate.requests SET source = '/forged' WHERE name = 'gone'")
    await vacate.sql("DELETE FROM vacate.request_evictions")

    code, out, _ = await vacate.cli("verify")
    assert code == 1 and "requests: 1 of" in out and "request_evictions: 2 of" in out
    assert (await vacate.cli("rebuild"))[0] == 0
    assert await vacate.differences() == []
    await vacate.request("gone", source="/tests")
    await cluster.delete("poddisruptionbudgets", "waiting", ns)
    await vacate.request("waiting", state="Evicted")


async def test_a_fault_at_the_start_is_one_line_that_names_it(install, tmp_path):
    vacate = await install(start=False)
    good = yaml.safe_load(vacate.config.read_text())
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        faults = {
            "budgts: unknown key": {"budgts": []},
            f"cannot use Postgres at {nowhere}": {
                "postgres": {"url": f"postgresql://me:hunter2@{nowhere}/db?sslmode=disable"}
            },
            f"cannot use Kafka at {nowhere}": {"kafka": {"bootstrapServers": [nowhere]}},
            "does not exist: run `vacate migrate`": {"kafka": good["kafka"] | {"topicPrefix": "none."}},
            "no vacate schema": {"postgres": {"url": vacate.url.replace(vacate.name, "postgres")}},
            "cannot load its credentials": {"clusters": [vacate.cluster_entry(context="nope")]},
        }
        for number, (cause, keys) in enumerate(faults.items()):
            (path := tmp_path / f"{number}.yaml").write_text(json.dumps(good | keys))
            code, out, err = await vacate.cli("run", "--config", path)
            assert (code, out, len(err.splitlines())) == (1, "", 1), err
            assert cause in err and "hunter2" not in err
