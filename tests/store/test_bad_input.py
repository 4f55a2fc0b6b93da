"""Bad input on the real servers leaves the projector running and the good messages served."""

import asyncio
import json
from datetime import UTC, datetime
from uuid import uuid4

import pytest
from confluent_kafka import Producer

from tests.messages.samples import BAD, BAD_BEYOND_THE_SCHEMA, POD, TOPICS
from tests.messages.test_fuzzing import MESSAGES, NASTY, changed, paths
from tests.support.installation import REQUESTER
from vacate.domain import inputs
from vacate.domain.values import Pod
from vacate.kafka import batches, reader
from vacate.messages.inbound import encode_report
from vacate.projector import folding, mishaps

REJECTIONS = "SELECT count(*) FROM audit.rejections"
PAUSES = "SELECT scope, name, reason FROM vacate.controls ORDER BY id"


@pytest.fixture
async def vacate(store):
    await store.start("projector")
    return store


def ask(vacate, name, intent="Eviction", **data):
    return vacate.intent_event(name, intent, "c1", **{"target": POD} | data)


def report(*observations, **fields):
    now = datetime.now(UTC)
    return json.loads(encode_report(inputs.Report("c1", now, now, observations, **fields)))


async def serves(vacate, name):
    await vacate.produce(ask(vacate, name))
    return await vacate.request(name, state="Waiting")


def spoilt(message, tried=()):
    return (changed(message, path, value) for path in paths(message) if path not in tried for value in NASTY)


async def test_every_nasty_value_in_every_field_is_stored_or_rejected_with_its_cause(store):
    store.configure(clusters=[{"name": "c1"}])
    await store.start("projector")
    sent, tried = {topic: [] for topic in TOPICS.inputs}, {topic: set() for topic in TOPICS.inputs}
    for topic, message in MESSAGES:
        if topic == TOPICS.intents:
            message = message | {"data": message["data"] | {"name": "?"}}
        sent[topic] += spoilt(message, tried[topic])
        tried[topic] |= set(paths(message))
    sent[TOPICS.intents] += [message for message, _ in BAD + BAD_BEYOND_THE_SCHEMA]

    # Reports about a request that exists reach further than those of the samples.
    request = str((await serves(store, "reported"))["id"])
    pod = Pod("shop", "p", str(uuid4()), "n1", labels={"app": "a"})
    for message in spoilt(report(inputs.PodsFound(request, 1, (pod,), False))):
        sent[TOPICS.observations].append(message)
    for topic, own in zip(TOPICS.inputs, store.topics.inputs, strict=True):
        texts = [m if m is None or isinstance(m, bytes) else json.dumps(m).encode() for m in sent[topic]]
        # A name each, or all but the first would be turned away for a changed target.
        await store.produce(*(t and t.replace(b'"?"', b'"r%d"' % n) for n, t in enumerate(texts)), topic=own)

    await serves(store, "after")
    await store.settle()
    assert (
        await store.value(REJECTIONS) > 1000 and await store.value("SELECT count(*) FROM audit.requests") > 50
    )
    assert await store.sql("SELECT error FROM audit.rejections WHERE error LIKE '%vacate failed%'") == []
    assert await store.sql(PAUSES) == []
    await store.until("SELECT published = position AS done FROM vacate.progress", done=True)


async def test_compressed_records_of_many_megabytes_are_refused_by_size(vacate):
    options = {"compression.type": "zstd", "message.max.bytes": 10**8}
    vacate.producer, padding = Producer(vacate.kafka_options(options)), "x" * 20_000_000
    await vacate.produce(*(ask(vacate, name, reason=padding) for name in "ab"), ask(vacate, "behind"))
    await vacate.produce(report(error=padding), topic=vacate.topics.observations)
    await vacate.request("behind", state="Waiting")
    await vacate.until(f"{REJECTIONS} WHERE error LIKE '%bytes is over the limit%'", count=3)
    await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)


@pytest.fixture
def in_batches(store, monkeypatch):
    """Sends each list of messages as one batch, under a limit of 100,000 bytes."""
    monkeypatch.setattr(batches, "MAX_BATCH_BYTES", 100_000)

    async def send(codec, *groups, topic=None):
        store.producer = Producer(store.kafka_options({"compression.type": codec, "linger.ms": 5000}))
        await asyncio.to_thread(store.producer.list_topics, topic or store.topics.intents)
        for group in groups:
            await store.produce(*group, topic=topic)

    return send


async def test_a_batch_past_the_limit_is_refused_unopened_and_the_next_is_served(vacate, in_batches):
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        await in_batches(codec, [b"x" * 99_000], [ask(vacate, codec)], [b"x" * 300_000])
    await in_batches("zstd", [b"x" * 60_000] * 2, topic=vacate.topics.progress)
    await vacate.until(f"{REJECTIONS} WHERE error LIKE '%limit of 100,000 bytes once decompressed%'", count=5)

    # It goes on from a refused batch, and must know that again.
    await vacate.stop()
    await vacate.start("projector")
    await serves(vacate, "behind")
    assert await vacate.value("SELECT count(*) FROM audit.requests") == len(codecs) + 1
    assert await vacate.value(REJECTIONS) == 2 * len(codecs) + 1
    assert await vacate.sql(PAUSES) == []


async def test_an_unopened_batch_that_may_hold_a_withdrawal_pauses_the_fleet(vacate, in_batches):
    await in_batches("zstd", [ask(vacate, "r")], [ask(vacate, "r", "Withdrawn"), b"x" * 300_000])
    await serves(vacate, "behind")
    (pause,) = await vacate.sql(PAUSES)
    assert pause["scope"] == "fleet" and "offsets 1 to 2" in pause["reason"]
    assert await vacate.value(REJECTIONS) == 1


async def test_batches_within_the_limit_are_all_read_and_never_all_at_once(store, in_batches):
    await in_batches("zstd", *[[b"x" * 60_000]] * 10)
    sizes = []
    async with reader.read_topic(store.settings.kafka, store.topics.intents, []) as topic:
        while sum(sizes) < 600_000:
            sizes.append(sum(len(record.value) for record in (await topic.read(2000)).records))
    assert (sum(sizes), max(sizes)) == (600_000, 120_000)


async def test_a_flood_of_100000_bad_messages_is_answered_and_the_good_among_them_are_served(vacate):
    for number in range(10):
        junk = [b"{", b'{"specversion": "1.0"}', b"\xff\x00", b"[]"] * 2500
        await vacate.produce(*junk, ask(vacate, f"good-{number}"))
    await vacate.request("good-9", state="Waiting")
    assert await vacate.value("SELECT count(*) FROM audit.requests") == 10
    assert await vacate.value(REJECTIONS) == 100_000
    await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)


async def test_a_requester_past_its_limit_is_refused_at_once_and_holds_up_no_other(vacate):
    await vacate.produce(*(ask(vacate, f"r{number}") for number in range(51)))
    await vacate.produce(ask(vacate, "other", requester="acme.io/other"), ask(vacate, "r0", "Withdrawn"))
    await serves(vacate, "r50")
    await vacate.request("other", state="Waiting")
    errors = await vacate.sql("SELECT error FROM audit.rejections")
    assert errors == [{"error": "data.requester: it has 50 open requests, which is the limit"}]


async def test_messages_that_cannot_be_folded_or_stored_are_rejected_alone_and_a_withdrawal_pauses(
    vacate, monkeypatch
):
    real = folding.decide

    def decide(fleet, message, now):
        """A fault of ours, which strikes once the fleet has been changed."""
        yield from real(fleet, message, now)
        if isinstance(message, inputs.Intent) and (message.name, message.intent) == ("r3", "Withdrawn"):
            raise KeyError("secret")

    monkeypatch.setattr(folding, "decide", decide)
    await vacate.sql("ALTER TABLE vacate.requests ADD CHECK (name <> 'r7')")
    messages = [ask(vacate, f"r{number}") for number in range(20)]
    await vacate.produce(b"junk", *messages[:10], ask(vacate, "r3", "Withdrawn"), *messages[10:])
    await vacate.request("r19", state="Waiting")

    await vacate.stop()
    await vacate.start("projector")
    rows = await vacate.sql("SELECT kafka_offset, error FROM audit.rejections ORDER BY 1")
    assert [row["kafka_offset"] for row in rows] == [0, 8, 11]
    assert "RefusedDataError" in rows[1]["error"] and "(KeyError)" in rows[2]["error"]
    assert await vacate.value("SELECT count(*) FROM audit.requests WHERE intent = 'Eviction'") == 19
    (pause,) = await vacate.sql(PAUSES)
    assert (pause["scope"], pause["name"]) == ("requester", REQUESTER)
    assert "c1/r3" in pause["reason"] and f"vacate resume --requester {REQUESTER}" in pause["reason"]


async def test_a_message_that_the_decoder_fails_on_pauses_the_fleet(vacate, monkeypatch):
    real = mishaps.decode
    monkeypatch.setattr(mishaps, "decode", lambda r, topics: real(r, topics) if r.offset else 1 / 0)
    await vacate.produce(ask(vacate, "r", "Withdrawn"))
    await serves(vacate, "behind")
    await vacate.until(PAUSES, scope="fleet")
    assert await vacate.value(f"{REJECTIONS} WHERE error LIKE '%ZeroDivisionError%'") == 1


async def test_a_fault_that_is_no_messages_own_ends_the_projector_and_skips_nothing(vacate):
    await vacate.sql("ALTER TABLE vacate.events ADD CHECK (false) NOT VALID")
    await vacate.produce(ask(vacate, "r", "Withdrawn"))
    task, vacate._task = vacate._task, None
    with pytest.raises(Exception, match="violates check constraint"):
        await asyncio.wait_for(task, 30)
    await vacate.sql("ALTER TABLE vacate.events DROP CONSTRAINT events_check")
    await vacate.start("projector")
    await vacate.request("r", intent="Withdrawn")
    assert await vacate.value(REJECTIONS) == 0
