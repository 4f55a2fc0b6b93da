import asyncio
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pytest

from tests.faults.links import KafkaLink
from tests.support.cluster import unique
from tests.support.installation import REQUESTER, pod_target
from vacate.client import Client, InvalidIntentError, RejectedError, WaitTimeoutError
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.sender import Sender
from vacate.messages.records import Outgoing

EXAMPLE = Path(__file__).parents[2] / "examples" / "requester.py"


async def test_the_example_evicts_a_pod_without_the_database_or_kubernetes_libraries(vacate, cluster, ns):
    await cluster.pod(ns, "cart-0")
    process = await vacate.spawn(ns, "cart-0", program=("-X", "importtime", str(EXAMPLE)))
    assert await process.wait() == 0
    output = process.log.read_text()
    assert f"{ns}/cart-0: Evicted" in output
    assert "aiokafka" in output
    assert not [
        name for name in ("sqlalchemy", "asyncpg", "kubernetes_asyncio", "structlog") if name in output
    ]
    assert await cluster.get("pods", "cart-0", ns) is None


async def test_each_intent_gets_its_own_answer_and_outcome(vacate, cluster, ns):
    pods = await asyncio.gather(*(cluster.pod(ns, f"p{n}") for n in range(20)))
    await cluster.pod(ns, "guarded", labels={"app": "guarded"})
    await cluster.pdb(ns, "guarded")
    async with Client(vacate.config, requester=REQUESTER) as client:
        good = [{"name": f"r{n}", "intent": "Eviction", "target": pod_target(p)} for n, p in enumerate(pods)]
        with pytest.raises(InvalidIntentError, match=r"intents\[20\]: target.pods.selector: an empty"):
            await client.send_all([*good, good[0] | {"target": {"pods": {"namespace": ns, "selector": ""}}}])
        with pytest.raises(InvalidIntentError, match="over the limit"):
            await client.drain(*(f"{n}{'x' * 200}" for n in range(2000)))
        assert await vacate.records(vacate.topics.intents) == []

        outcomes = [await ticket.outcome(30) for ticket in await client.send_all(good)]
        assert [(o.name, o.state) for o in outcomes] == [(f"r{n}", "Evicted") for n in range(20)]
        assert (await (await client.evict_pod(ns, "nobody")).outcome(30)).state == "Failed"
        with pytest.raises(RejectedError, match="unknown cluster 'mars'"):
            await (await client.evict_pod(ns, "guarded", cluster="mars")).outcome(30)

        first = await client.evict_pod(ns, "guarded", name="again")
        await first.accepted(30)
        with pytest.raises(WaitTimeoutError, match="again has not finished"):
            await first.outcome(0.1)
        await client.withdraw("again")
        assert (await first.outcome(30)).state == "Canceled"
        second = await client.evict_pod(ns, "guarded", name="again")
        assert (await second.accepted(30)).attempt == 2

        # A publisher that has restarted says it all again, the first attempt's outcome included.
        repeats = [event for _, event in await vacate.records(vacate.topics.events)]
        await vacate.produce(b"not an event", *repeats, topic=vacate.topics.events)
        await cluster.delete("poddisruptionbudgets", "guarded", ns)
        outcome = await second.outcome(30)
        assert (outcome.state, outcome.attempt) == ("Evicted", 2)
        assert (await first.outcome()).state == "Canceled"
        assert (await (await client.delete("never-made")).accepted(30)).attempt == 0


async def test_a_drain_is_followed_node_by_node_also_by_a_program_that_has_restarted(vacate, cluster, ns):
    pool = unique("pool")
    names = [(await cluster.node(f"{pool}-{n}", {"pool": pool}))["metadata"]["name"] for n in range(2)]
    await asyncio.gather(*(cluster.pod(ns, node=name) for name in names))
    asked = {"selector": f"pool={pool}", "max_nodes": 1, "override": ["Unmanaged"], "name": "patch"}
    async with Client(vacate.settings, requester=REQUESTER) as client:
        async for change in (await client.drain(**asked)).nodes(30):
            if change.state == "SafeToPowerOff":
                break
    async with Client(vacate.settings, requester=REQUESTER) as client:
        drain = await client.drain(**asked)
        seen = []
        async for change in drain.nodes(30):
            seen.append((change.node, change.state))
            if change.state == "SafeToPowerOff":
                await client.release(drain.name, change.node)
        assert [node for node, state in seen if state == "SafeToPowerOff"] == names
        assert seen.index((names[0], "Released")) < seen.index((names[1], "Draining"))
        assert (await drain.outcome()).evicted == 2


class Relay:
    """Stands between a client and the broker, so that this client alone sees the broker go and return."""

    def __init__(self, broker):
        self.host, self.port = broker.split(":")
        self.own_port, self._writers = 0, []

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.own_port)
        self.own_port = self._server.sockets[0].getsockname()[1]

    def stop(self):
        self._server.close()
        while self._writers:
            self._writers.pop().transport.abort()

    async def _serve(self, reader, writer):
        upstream, to_broker = await asyncio.open_connection(self.host, self.port)
        self._writers += [writer, to_broker]
        # The broker names its own address in its answers.
        real, ours = (self.host.encode() + int(port).to_bytes(4) for port in (self.port, self.own_port))

        async def copy(source, sink):
            with suppress(OSError, asyncio.IncompleteReadError):
                while size := await source.readexactly(4):
                    sink.write(size + (await source.readexactly(int.from_bytes(size))).replace(real, ours))
            sink.close()

        await asyncio.gather(copy(reader, to_broker), copy(upstream, writer))


async def test_waits_and_sends_outlast_the_brokers_absence(vacate, cluster, ns):
    pod = await cluster.pod(ns, "guarded", labels={"app": "guarded"})
    await asyncio.gather(cluster.pod(ns, "other"), cluster.pdb(ns, "guarded"))
    relay = Relay(vacate.settings.kafka.bootstrap_servers[0])
    await relay.start()
    options = {
        "bootstrap_servers": f"127.0.0.1:{relay.own_port}",
        "topic_prefix": vacate.settings.kafka.topic_prefix,
        "cluster": "cluster-1",
        "requester": REQUESTER,
    }
    async with Client(**options) as client:
        ticket = await client.evict_pod(ns, "guarded")
        await ticket.accepted(30)
        relay.stop()
        sending = asyncio.create_task(client.evict_pod(ns, "other"))
        await cluster.delete("poddisruptionbudgets", "guarded", ns)
        await vacate.eviction(pod, state="Evicted")
        with pytest.raises(WaitTimeoutError):
            await ticket.outcome(0.3)
        assert not sending.done()
        await relay.start()
        assert (await ticket.outcome(30)).state == "Evicted"
        assert (await (await sending).outcome(30)).state == "Evicted"
        await vacate.stop()
        unanswered = await client.withdraw("anything")
    with pytest.raises(VacateError, match="the client has stopped"):
        await unanswered.accepted()
    relay.stop()
    with pytest.raises(UnavailableError, match="cannot use Kafka"):
        async with Client(**options):
            pass


async def test_a_selector_evicts_the_pods_that_match_and_no_other(vacate, cluster, ns):
    for name in ("cart", "till"):
        await cluster.pod(ns, name, labels={"app": name})
    await vacate.settle()
    async with Client(vacate.config, requester=REQUESTER) as client:
        ticket = await client.evict_pods(ns, selector="app=cart", override=["Unmanaged"])
        assert (await ticket.outcome(30)).state == "Evicted"
    assert [pod["metadata"]["name"] for pod in await cluster.list("pods", ns)] == ["till"]


async def test_an_intent_that_was_given_up_is_not_sent_once_kafka_is_back(install):
    vacate = await install(start=False)
    async with KafkaLink(int(vacate.settings.kafka.bootstrap_servers[0].rpartition(":")[2])) as link:
        vacate.configure(kafka={"bootstrapServers": link.address})
        async with Client(vacate.config, requester=REQUESTER) as client:
            await client.withdraw("first")
            # Only the send that cannot succeed has little time.
            with link.cut(), patch.object(client._delivery, "_timeout", 1), pytest.raises(UnavailableError):
                await client.evict_pod("shop", "cart", name="given-up")
            await client.withdraw("given-up")
        # A producer that lived on would be retrying in a task.
        assert not [task for task in asyncio.all_tasks() if "_sender_routine" in repr(task)]
    sent = [event["data"]["intent"] for _, event in await vacate.records(vacate.topics.intents)]
    assert sent == ["Withdrawn", "Withdrawn"]


async def test_closing_a_sender_ends_the_sends_that_wait_on_it(install):
    vacate = await install(start=False)
    async with KafkaLink(int(vacate.settings.kafka.bootstrap_servers[0].rpartition(":")[2])) as link:
        vacate.configure(kafka={"bootstrapServers": link.address})
        records = [Outgoing(vacate.topics.intents, None, b"{}")]
        async with Sender(vacate.settings.kafka) as sender:
            await sender.send(records)
            with link.cut():
                waiting = asyncio.create_task(sender.send(records))
                await asyncio.sleep(0)
                await sender.close()
                with pytest.raises(UnavailableError):
                    await asyncio.wait_for(waiting, 10)
            await sender.send(records)
    assert len(await vacate.records(vacate.topics.intents)) == 2
