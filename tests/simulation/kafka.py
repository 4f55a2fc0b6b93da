"""Kafka as topics of one partition, behind the interfaces of vacate.kafka."""

from contextlib import asynccontextmanager

from tests.simulation.network import Server, Signal
from vacate.kafka.reader import Chunk
from vacate.messages.records import Incoming, Offset


class Kafka(Server):
    def __init__(self, loop, random, topics):
        super().__init__(loop, random, "Kafka")
        self.records = {topic: [] for topic in topics}
        self.listeners = {topic: [] for topic in topics}
        # When each record was first handed to a projector.
        self.read_at = {topic: [] for topic in topics}
        # Where an open transaction begins. Readers stop there, and the high watermark does not.
        self.hidden_from = {}
        self._news = {topic: Signal(loop) for topic in topics}

    def append(self, topic, key, value, headers=()):
        records = self.records[topic]
        stamp = int(self.loop.now().timestamp() * 1000)
        records.append(Incoming(topic, 0, len(records), stamp, key, value, headers))
        for listener in self.listeners[topic]:
            listener(records[-1])
        self._news[topic].fire()
        return len(records) - 1

    def sender(self, settings):
        return _Sender(self)

    async def check_topics(self, settings, topics):
        await self.call(lambda: None)

    @asynccontextmanager
    async def read_topic(self, settings, topic, stored):
        await self.call(lambda: None)
        yield _Reader(self, topic, next((offset.next for offset in stored if offset.topic == topic), 0))

    @asynccontextmanager
    async def watch_watermarks(self, settings, topics):
        yield lambda: self.call(lambda: {(topic, 0): len(self.records[topic]) for topic in topics})

    async def last_values(self, settings, topic):
        return await self.call(lambda: [record.value for record in self.records[topic][-1:]])

    async def fetch(self, topic, start, limit):
        def end():
            return min(self.hidden_from.get(topic, len(self.records[topic])), start + limit)

        def take():
            self.read_at[topic] += [self.loop.time()] * (end() - len(self.read_at[topic]))
            return self.records[topic][start : end()]

        if end() <= start:
            await self._news[topic].wait(0.5)
            if end() <= start and self.reachable():
                return []
        return await self.call(take)


class _Reader:
    def __init__(self, kafka, topic, start):
        self._kafka, self._topic, self._next = kafka, topic, start

    async def read(self, limit):
        records = await self._kafka.fetch(self._topic, self._next, limit)
        self._next += len(records)
        return Chunk(records, [Offset(self._topic, 0, self._next)], [])


class _Sender:
    def __init__(self, kafka):
        self._kafka = kafka

    async def connect(self):
        await self._kafka.call(lambda: None)

    async def send(self, records):
        records = list(records)
        await self._kafka.call(lambda: [self._kafka.append(*record) for record in records])

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass
