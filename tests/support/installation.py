"""A vacate of its own on the shared sandbox: a database, topics under a prefix, and its services.

Intents are sent with confluent-kafka and results are read with SQL, as an outsider would.
"""

import asyncio
import json
import os
import secrets
import signal
import sys
from contextlib import suppress
from uuid import uuid4

import asyncpg
import yaml
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from tests.support.chart import account_kubeconfig
from tests.support.waiting import eventually
from vacate.cli.services import serve
from vacate.client.setup import migrate
from vacate.config import load
from vacate.store import refold
from vacate.store.database import Database

REQUESTER = "acme.io/tests"


def pod_target(pod, uid=True):
    metadata = pod["metadata"]
    named = {"namespace": metadata["namespace"], "name": metadata["name"]}
    return {"pod": named | ({"uid": metadata["uid"]} if uid else {})}


def cloud_event(data, type="dev.vacate.intent.v1", **attributes):
    return {
        "specversion": "1.0",
        "type": type,
        "source": "/tests",
        "id": str(uuid4()),
        "data": data,
    } | attributes


class Installation:
    def __init__(self, sandbox, directory):
        self.sandbox, self.directory = sandbox, directory
        self.name = f"t{secrets.token_hex(4)}"
        self.url = f"{sandbox.postgres_url.rpartition('/')[0]}/{self.name}"
        self.config = directory / f"{self.name}.yaml"
        self.renew_producer()
        self.processes = []
        self._task = self._pool = None

    def renew_producer(self):
        self.producer = Producer(self.kafka_options({"linger.ms": 0, "enable.idempotence": True}))

    def kafka_options(self, options=None):
        servers = self.sandbox.bootstrap_servers
        servers = servers if isinstance(servers, str) else ",".join(servers)
        return {"bootstrap.servers": servers, "log_level": 0} | (options or {})

    def cluster_entry(self, name="cluster-1", **keys):
        """As the chart's service account, so that every test also shows that its role is enough."""
        return {"name": name, "kubeconfig": str(account_kubeconfig(self.sandbox)), "context": name} | keys

    def configure(self, **keys):
        """Write the configuration. Keys are the file's own; `clusters` defaults to cluster-1 alone."""
        kafka = {
            "bootstrapServers": self.kafka_options()["bootstrap.servers"],
            "topicPrefix": f"{self.name}.",
        }
        document = {"postgres": {"url": self.url}, "clusters": [self.cluster_entry()]} | keys
        self.config.write_text(yaml.safe_dump(document | {"kafka": kafka | keys.get("kafka", {})}))
        self.settings = load(self.config, environment={})
        self.topics = self.settings.kafka.topics

    async def create(self, **keys):
        await self._as_admin(f"CREATE DATABASE {self.name}")
        self.configure(**keys)
        await migrate(self.settings)
        self._pool = await asyncpg.create_pool(self.url, min_size=0, max_size=4, init=_decode_json)

    async def _as_admin(self, statement):
        admin = await asyncpg.connect(self.sandbox.postgres_url)
        await admin.execute(statement)
        await admin.close()

    async def start(self, *services, wait=True):
        """Run services in this process, by default the projector and the reconciler."""
        services = services or ("projector", "reconciler")
        self._task = asyncio.create_task(serve(self.settings, services))
        if wait:
            await self.until_up(clusters={"projector", "reconciler"} <= set(services))

    async def until_up(self, clusters=True):
        """Until the projector has caught up with now, and has heard from every cluster's reconciler."""
        since = await self.value("SELECT now()")

        async def is_up():
            if self._task and self._task.done():
                self._task.result()
            reached = await self.value(
                """SELECT count(*) FROM vacate.clusters c
                   JOIN vacate.leases l ON l.name = 'reconciler/' || c.name
                   WHERE state = 'Reachable' AND c.epoch = l.epoch AND expires_at > now()"""
            )
            caught_up = await self.value("SELECT caught_up_at > $1 FROM vacate.progress", since)
            return caught_up and (not clusters or reached == len(self.settings.clusters))

        await eventually(is_up)

    async def stop(self):
        if task := self._task:
            self._task = None
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    def environment(self):
        clean = {key: value for key, value in os.environ.items() if not key.startswith("VACATE_")}
        return clean | {"VACATE_CONFIG": str(self.config)}

    async def spawn(self, *arguments, program=("-m", "vacate")):
        """Start `vacate ARGUMENTS` as a process that can be signalled. Its output goes to `process.log`."""
        log = self.directory / f"{self.name}-{len(self.processes)}.log"
        with log.open("wb") as output:
            process = await asyncio.create_subprocess_exec(
                sys.executable, *program, *arguments, env=self.environment(), stdout=output, stderr=output
            )
        process.log = log
        self.processes.append(process)
        return process

    async def cli(self, *arguments, stdin=None):
        """Run `vacate ARGUMENTS` to its end: (exit code, standard output, standard error)."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "vacate", *map(str, arguments), env=self.environment(), **pipes
        )
        self.processes.append(process)
        out, err = await process.communicate(stdin)
        return process.returncode, out.decode(), err.decode()

    async def produce(self, *values, topic=None, **options):
        """Send raw bytes, or dicts as JSON. Options are confluent-kafka's, such as headers or partition."""
        failures = []
        for value in values:
            payload = json.dumps(value).encode() if isinstance(value, dict) else value
            self.producer.produce(
                topic or self.topics.intents,
                payload,
                on_delivery=lambda error, _: failures.append(error),
                **options,
            )
        assert await asyncio.to_thread(self.producer.flush, 30) == 0
        assert not any(failures)

    def intent_event(self, name, intent="Eviction", cluster="cluster-1", requester=REQUESTER, **data):
        return cloud_event(
            {"cluster": cluster, "requester": requester, "name": name, "intent": intent} | data
        )

    async def intent(self, name, intent="Eviction", **data):
        """Send an intent, and return its CloudEvent. Other arguments are keys of its data."""
        event = self.intent_event(name, intent, **data)
        await self.produce(event)
        return event

    async def evict(self, pod, name=None, **data):
        """Ask for a pod, by default under its own name."""
        return await self.intent(name or pod["metadata"]["name"], target=pod_target(pod), **data)

    async def progress(self, eviction_id, responder, state="Working", **data):
        data = {"eviction": str(eviction_id), "responder": responder, "state": state} | data
        await self.produce(cloud_event(data, "dev.vacate.progress.v1"), topic=self.topics.progress)

    async def records(self, topic):
        """All that is on a topic now, as (key, JSON or None)."""

        def read():
            consumer = Consumer(self.kafka_options({"group.id": "none", "enable.auto.commit": False}))
            found = []
            for number in consumer.list_topics(topic, timeout=10).topics[topic].partitions:
                first, end = consumer.get_watermark_offsets(TopicPartition(topic, number), timeout=10)
                if end > first:
                    consumer.assign([TopicPartition(topic, number, first)])
                    found += consumer.consume(end - first, timeout=10)
            consumer.close()
            return [(m.key() and m.key().decode(), m.value() and json.loads(m.value())) for m in found]

        return await asyncio.to_thread(read)

    async def sql(self, query, *parameters):
        return [dict(row) for row in await self._pool.fetch(query, *parameters)]

    async def value(self, query, *parameters):
        return await self._pool.fetchval(query, *parameters)

    async def until(self, query, *parameters, timeout=30, **expected):
        """Wait until the query's first row has these values, and return it."""

        async def matches():
            if self._task and self._task.done():
                self._task.result()
            rows = await self.sql(query, *parameters)
            assert rows and {key: rows[0][key] for key in expected} == expected, rows[:1]
            return rows[0]

        return await eventually(matches, timeout)

    async def request(self, name, **expected):
        return await self.until(
            "SELECT * FROM audit.requests WHERE name = $1 ORDER BY created_at DESC", name, **expected
        )

    async def eviction(self, pod, **expected):
        query = "SELECT * FROM audit.evictions WHERE pod_uid = $1 ORDER BY created_at DESC"
        return await self.until(query, pod["metadata"]["uid"], **expected)

    async def node(self, name, **expected):
        query = """SELECT n.* FROM audit.nodes n JOIN audit.requests r ON r.id = n.request_id
                   WHERE node = $1 ORDER BY r.created_at DESC"""
        return await self.until(query, name, **expected)

    async def event_types(self, eviction_id):
        rows = await self.sql(
            "SELECT type FROM audit.events WHERE eviction_id = $1 ORDER BY position", eviction_id
        )
        return [row["type"].removeprefix("dev.vacate.").removesuffix(".v1") for row in rows]

    async def settle(self):
        """Until the projector has read all that was sent, and the reconcilers have had time to answer it.

        For showing that something does not happen.
        """
        for _ in range(2):
            since = await self.value("SELECT now()")
            await self.until("SELECT caught_up_at > $1 AS done FROM vacate.progress", since, done=True)

    async def differences(self):
        async with Database(self.url) as database:
            return (await refold.verify(database))[1]

    async def close(self, verify=True):
        """Stop everything, and return how the tables differ from the fold of the log."""
        await self.stop()
        for process in self.processes:
            if process.returncode is None:
                process.send_signal(signal.SIGKILL)
                await process.wait()
        if self._pool is None:
            return []
        differences = await self.differences() if verify else []
        self._pool.terminate()
        await self._as_admin(f"DROP DATABASE {self.name} WITH (FORCE)")
        admin = AdminClient(self.kafka_options())
        await asyncio.to_thread(
            lambda: [job.exception() for job in admin.delete_topics(list(self.topics)).values()]
        )
        return differences


async def _decode_json(connection):
    await connection.set_type_codec("jsonb", encoder=json.dumps, decoder=json.loads, schema="pg_catalog")
