import asyncio

import pytest

from tests.support.waiting import eventually
from vacate.reconciler.layby import Layby
from vacate.reconciler.workqueue import WorkQueue

KEYS = [f"eviction-{number}" for number in range(100)]


class Writer:
    def __init__(self):
        self.backlog, self.looks, self.written, self.writing, self.widest = 50, 0, [], 0, 0
        self.queue = WorkQueue("writing", self.step, 16)
        self.layby = Layby(self.queue, lambda: self.backlog)

    async def step(self, key):
        self.looks += 1
        if not self.layby.holds(key):
            self.writing += 1
            self.widest = max(self.widest, self.writing)
            for _ in range(40):
                await asyncio.sleep(0)
            self.writing -= 1
            self.written.append(key)
            self.layby.move_on(writing=1)


@pytest.fixture
async def writer():
    writer = Writer()
    running = asyncio.create_task(writer.queue.run())
    for key in KEYS:
        writer.queue.add(key)
    await eventually(lambda: not len(writer.queue))
    yield writer
    running.cancel()


async def test_writes_wait_out_a_backlog_at_no_cost_and_then_go_at_full_width(writer):
    writer.layby.move_on()
    assert (len(writer.queue), writer.looks, writer.written) == (0, len(KEYS), [])
    writer.backlog = 0
    writer.layby.move_on()
    await eventually(lambda: len(writer.written) == len(KEYS))
    assert (writer.widest, writer.looks) == (16, 2 * len(KEYS))


async def test_under_a_backlog_that_never_ends_they_go_one_at_a_time_oldest_first(writer, monkeypatch):
    monkeypatch.setattr("vacate.reconciler.layby._GIVE_WAY_SECONDS", 0)
    writer.layby.move_on()
    await eventually(lambda: writer.written == KEYS)
    assert writer.widest == 1
