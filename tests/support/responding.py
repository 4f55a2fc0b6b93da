"""Responders for tests: workers in this process, whose turns a test holds and lets go."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from confluent_kafka.admin import AdminClient

from tests.support.waiting import eventually
from vacate.client import respond


class Responder:
    """Each call waits until its pod is let go. `started` and `canceled` list pod names."""

    def __init__(self, installation, name, function=None, **options):
        self.started, self.canceled, self.turns = [], [], {}
        self._gates = defaultdict(asyncio.Event)
        self._function = function or self._hold
        self._job = lambda: respond(name, self._call, installation.settings, **options)

    async def _call(self, turn):
        self.started.append(turn.pod)
        self.turns[turn.pod] = turn
        try:
            await self._function(turn)
        except asyncio.CancelledError:
            self.canceled.append(turn.pod)
            raise

    async def _hold(self, turn):
        await self._gates[turn.pod].wait()

    def let_go(self, *pods):
        for pod in pods:
            self._gates[pod].set()

    async def has_started(self, pod):
        return await eventually(lambda: self.turns.get(pod))

    async def __aenter__(self):
        self._task = asyncio.create_task(self._job())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task


async def until_workers(installation, count):
    """Wait until so many workers of the installation have partitions."""
    admin = AdminClient(installation.kafka_options())

    def workers():
        listed = admin.list_consumer_groups().result().valid
        groups = [group.group_id for group in listed if group.group_id.startswith(installation.name)]
        described = admin.describe_consumer_groups(groups).values() if groups else ()
        members = [member for group in described for member in group.result().members]
        return sum(bool(member.assignment.topic_partitions) for member in members) == count

    await eventually(lambda: asyncio.to_thread(workers))


async def turn_of(installation, pod, responder, **expected):
    """Wait until the responder's turn in the pod's latest eviction has these values."""
    query = """SELECT t.* FROM audit.responder_turns t JOIN audit.evictions e ON e.id = t.eviction_id
               WHERE pod_uid = $1 AND responder = $2 ORDER BY e.created_at DESC"""
    return await installation.until(query, pod["metadata"]["uid"], responder, **expected)


async def turn_says(installation, pod, responder, words):
    async def says():
        turn = await turn_of(installation, pod, responder)
        assert words in (turn["message"] or ""), turn
        return turn

    return await eventually(says)
