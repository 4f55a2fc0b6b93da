"""How concurrent sends share round trips, with a stand-in for Kafka that answers when told to."""

import asyncio

import pytest

from vacate.client.delivery import RECORDS_AT_ONCE, Delivery
from vacate.errors import UnavailableError


class HeldSender:
    connected = None

    def __init__(self):
        self.batches, self.answers, self.closed = asyncio.Queue(), asyncio.Queue(), False

    async def connect(self):
        if self.connected:
            await self.connected.wait()

    async def send(self, records):
        self.batches.put_nowait(records)
        if error := await self.answers.get():
            raise error

    async def answer(self, error=None):
        batch = await self.batches.get()
        self.answers.put_nowait(error)
        return batch

    async def close(self):
        self.closed = True


def start(*parcels, timeout=30):
    sender = HeldSender()
    delivery = Delivery(sender, timeout)
    return sender, [asyncio.create_task(delivery.deliver(list(parcel))) for parcel in parcels]


async def test_callers_share_a_batch_in_order_and_none_returns_before_kafka_has_its_records():
    sender, calls = start("a", "bc", "d", "e")
    assert await sender.answer() == ["a"]
    assert await sender.answer(UnavailableError("away")) == list("bcde")
    assert await sender.batches.get() == list("bcde")
    assert [call.done() for call in calls] == [True, False, False, False]
    sender.answers.put_nowait(None)
    await asyncio.gather(*calls)
    assert sender.batches.empty()


async def test_a_cancelled_caller_is_left_out_and_those_that_it_took_along_are_still_sent():
    sender, (first, leading, waiting, last) = start("a", "b", "c", "d")
    await sender.answer()
    assert await sender.batches.get() == list("bcd")
    leading.cancel()
    waiting.cancel()
    assert await sender.answer() == ["d"]
    await asyncio.gather(first, last)


async def test_a_batch_has_a_limit():
    sender, calls = start("a", "b" * (RECORDS_AT_ONCE + 1), "c")
    sizes = [len(await sender.answer()) for _ in range(3)]
    await asyncio.gather(*calls)
    assert sizes == [1, RECORDS_AT_ONCE, 2]


async def test_when_the_time_is_up_every_caller_hears_the_cause_and_nothing_goes_on_trying():
    sender, calls = start("a", "b", timeout=0.1)
    sender.answers.put_nowait(UnavailableError("away"))
    for call in calls:
        with pytest.raises(UnavailableError, match=r"away; .* may or may not have been stored"):
            await call
    assert sender.closed


async def test_a_caller_that_is_cancelled_while_another_connects_is_left_out():
    sender, (first, second, third) = start("a", "b", "c")
    await sender.answer()
    sender.connected = asyncio.Event()
    await first
    await asyncio.sleep(0)
    third.cancel()
    await asyncio.wait([third])
    sender.connected.set()
    assert await sender.answer() == ["b"]
    await second
