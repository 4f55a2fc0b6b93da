"""The responder API against Kafka alone. The tests play the projector."""

import asyncio
import json
from uuid import uuid4

import pytest

from tests.support.installation import Installation, cloud_event
from tests.support.responding import Responder, until_workers
from tests.support.waiting import eventually
from vacate.client import GiveUpError, respond
from vacate.client.responder import Worker
from vacate.client.responder_turn import Outbox
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.topics import create_topics
from vacate.messages.responders import ProgressData
from vacate.tasks import persist

NAME = "acme.io/backup"


def assignment(pod, responder=NAME, deadline=60):
    eviction = str(uuid4())
    data = {
        "eviction": eviction,
        "responder": responder,
        "cluster": "cluster-1",
        "namespace": "shop",
        "pod": pod,
    }
    data |= {"podUid": str(uuid4()), "node": "n", "workload": "", "heartbeatDeadlineSeconds": deadline}
    return f"{responder}/{eviction}".encode(), json.dumps(
        cloud_event(data, "dev.vacate.assignment.v1")
    ).encode()


@pytest.fixture
async def kafka(sandbox, tmp_path):
    installation = Installation(sandbox, tmp_path)
    installation.configure()
    await create_topics(installation.settings.kafka)
    return installation


async def publish(kafka, records):
    for key, value in records:
        kafka.producer.produce(kafka.topics.assignments, value, key)
    assert await asyncio.to_thread(kafka.producer.flush, 30) == 0


async def test_workers_resume_only_current_turns_and_a_rebalance_restarts_only_those_that_move(kafka):
    over = [assignment(f"old-{number}") for number in range(3000)]
    current = [assignment(f"pod-{number}") for number in range(60)]
    others = [assignment("other", f"{NAME}-2"), (f"{NAME}/junk".encode(), b"{")]
    await publish(kafka, [*over, *current, *others, *((key, None) for key, _ in over)])
    pods = {f"pod-{number}" for number in range(60)}

    async with Responder(kafka, NAME, concurrency=100) as first:
        await eventually(lambda: len(first.started) >= 60)
        async with Responder(kafka, NAME, concurrency=100) as second:
            await until_workers(kafka, 2)
            await eventually(lambda: second.started and sorted(second.started) == sorted(first.canceled))
            assert sorted(first.started) == sorted(pods)
            assert len(second.started) < 60
        await eventually(lambda: sorted(first.started[60:]) == sorted(second.started))


class Wire:
    """A worker whose progress goes to a list."""

    def __init__(self, function, concurrency=16, attempts=3):
        self.sent, self.down, self.refused = [], False, 0
        self.outbox = Outbox("progress", self._send)
        self.worker = Worker(function, self.outbox, concurrency, attempts, backoff=0.01)

    async def _send(self, records):
        if self.down:
            self.refused += 1
            raise UnavailableError("away")
        for record in records:
            event = json.loads(record.value)
            self.sent.append((event["id"], ProgressData.model_validate(event["data"])))

    def of(self, key):
        return [data for _, data in self.sent if key.decode().endswith(data.eviction)]

    async def __aenter__(self):
        self._task = asyncio.create_task(persist("sending", self.outbox.run))
        return self

    async def __aexit__(self, *_):
        await self.worker.stop()
        self._task.cancel()


async def test_turns_behind_the_bound_wait_and_heartbeat():
    running, gate = [], asyncio.Event()

    async def hold(turn):
        running.append(turn.pod)
        await gate.wait()

    turns = [assignment(pod, deadline=0.1) for pod in "abc"]
    async with Wire(hold, concurrency=2) as wire:
        for turn in turns:
            wire.worker.on_record(*turn)
        await eventually(lambda: len(wire.of(turns[2][0])) > 3)
        assert (running, wire.of(turns[2][0])[-1].message) == (["a", "b"], "waiting for a free worker")
        gate.set()
        await eventually(lambda: all(wire.of(key)[-1].state == "Completed" for key, _ in turns))


@pytest.mark.parametrize(
    ("error", "calls", "message"),
    [
        (ValueError("nul \0 and \ud800" + "x" * 9000), 3, "gave up: ValueError: nul ? and ?xx"),
        (asyncio.CancelledError("of a child"), 3, "gave up: CancelledError: of a child"),
        (GiveUpError("no backup target"), 1, "gave up: no backup target"),
    ],
)
async def test_a_function_that_keeps_raising_shows_its_error_and_falls_silent(error, calls, message):
    attempts = []

    async def fail(turn):
        if turn.pod == "clock":
            await asyncio.Event().wait()
        attempts.append(turn.attempt)
        raise error

    (key, value), clock = assignment("a", deadline=0.02), assignment("clock", deadline=0.02)
    async with Wire(fail) as wire:
        wire.worker.on_record(key, value)
        await eventually(lambda: any((data.message or "").startswith(message) for data in wire.of(key)))
        sent = wire.of(key)
        wire.worker.on_record(*clock)
        await eventually(lambda: len(wire.of(clock[0])) > 10)
        assert wire.of(key) == sent
    assert attempts == list(range(1, calls + 1))
    assert {data.state for data in sent} == {"Working"}


async def test_completed_outlasts_an_outage_and_the_loss_of_the_partition_and_repeats_under_one_id():
    async def flaky(turn):
        if turn.attempt == 1:
            raise OSError("once")

    kept, moved = assignment("kept", deadline=0.1), assignment("moved")
    async with Wire(flaky) as wire:
        wire.down = True
        wire.worker.on_record(*kept)
        wire.worker.on_record(*moved)
        await eventually(lambda: wire.refused > 1)
        wire.worker.on_record(moved[0], None)
        wire.down = False
        await eventually(lambda: len(wire.of(kept[0])) > 2)
    assert [(data.state, data.message) for data in wire.of(moved[0])] == [("Completed", "done at attempt 2")]
    assert len({event_id for event_id, _ in wire.sent}) == 2


async def test_a_lost_turn_does_not_complete_and_does_not_overlap_its_return():
    steps, cleaned = [], asyncio.Event()

    async def stubborn(turn):
        steps.append("start")
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await cleaned.wait()
            steps.append("end")

    key, value = assignment("a")
    async with Wire(stubborn) as wire:
        wire.worker.on_record(key, value)
        await eventually(lambda: steps and wire.sent)
        for record in (None, value, None, value):
            wire.worker.on_record(key, record)
        await eventually(lambda: len(wire.sent) == 2)
        cleaned.set()
        await eventually(lambda: steps == ["start", "end", "start"])
    assert {data.state for data in wire.of(key)} == {"Working"}


async def test_a_flood_of_reports_is_thinned_and_the_last_is_kept():
    async def chatty(turn):
        for number in range(1000):
            turn.report(str(number))
            await asyncio.sleep(0)

    key, value = assignment("a")
    async with Wire(chatty) as wire:
        wire.worker.on_record(key, value)
        await eventually(lambda: wire.sent and wire.of(key)[-1].state == "Completed")
    assert wire.of(key)[-1].message == "999"
    assert len(wire.sent) < 10


async def nothing(turn):
    pass


@pytest.mark.parametrize(
    ("name", "function", "options", "cause"),
    [
        ("backup", nothing, {}, "needs a domain prefix"),
        (NAME, lambda turn: None, {}, "async def"),
        (NAME, nothing, {"concurrency": 0}, "at least 1"),
        (NAME, nothing, {"clusters": "cluster-1"}, "must be a list"),
        (NAME, nothing, {"topic_prefix": "a b"}, "topicPrefix"),
    ],
)
async def test_a_bad_argument_is_named(sandbox, name, function, options, cause):
    with pytest.raises(VacateError, match=cause):
        await respond(name, function, bootstrap_servers=sandbox.bootstrap_servers, **options)
