"""Steady requests, withdrawals, drains and surges, from a requester that knows only Kafka and Kubernetes."""

import asyncio
import json
import math
import random
import time
from collections import defaultdict
from datetime import UTC, datetime

import aiohttp
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from tests.faults.judge import BACKUP, BINDS_SECONDS, FINISHED, SURGE, Life
from tests.support.cluster import ApiError, is_ready, pod_template
from tests.support.installation import pod_target

_MOST_AT_ONCE = 40
# A pod that was spared stays so long, for a late call to find it.
_LINGER_SECONDS = 3


async def insist(call, *arguments, **options):
    """Try until the API server is back."""
    while True:
        try:
            return await call(*arguments, **options)
        except (OSError, aiohttp.ClientError):
            pass
        except ApiError as error:
            if error.status < 429:
                raise
        await asyncio.sleep(0.5)


class Workload:
    def __init__(self, deployment, seed):
        self.deployment, self._chance = deployment, random.Random(seed)
        self.vacate = vacate = deployment.vacate
        patient = {"reconnect.backoff.max.ms": 500}
        self._producer = Producer(
            vacate.kafka_options(patient | {"enable.idempotence": True, "message.timeout.ms": 0})
        )
        self._consumer = Consumer(
            vacate.kafka_options(patient | {"group.id": "none", "enable.auto.commit": False})
        )
        self._consumer.assign([TopicPartition(vacate.topics.events, 0, OFFSET_BEGINNING)])
        self.finished = defaultdict(asyncio.Event)
        self.lives, self.cordoned_before, self.stories = [], set(), {}
        self.labels = {"pool": deployment.namespace}

    def send(self, value):
        self._producer.produce(self.vacate.topics.intents, json.dumps(value))

    async def listen(self):
        try:
            while True:
                self._producer.poll(0)
                for record in self._consumer.consume(1000, timeout=0):
                    if not record.error() and (event := json.loads(record.value()))["type"] == FINISHED:
                        self.finished[event["data"]["name"]].set()
                await asyncio.sleep(0.05)
        finally:
            self._consumer.close()

    async def prepare(self):
        for name, api in self.deployment.clusters.items():
            await api.node(self.deployment.namespace, self.labels | {"home": self.deployment.namespace})
            await Story(self, "bystander", name, self._chance).pod()

    async def run(self, every):
        """Stories outlive it, in `stories`, until they are over."""
        kinds = (
            ["evict"] * 3 + ["withdraw"] * 2 + ["relent"] * 2 + ["replace", "drain", "drain", "surge", "junk"]
        )
        number = 0
        while True:
            for kind in self._chance.sample(kinds, len(kinds)):
                while sum(not story.done() for story in self.stories.values()) >= _MOST_AT_ONCE:
                    await asyncio.sleep(every)
                number += 1
                name, cluster = f"{kind}-{number}", self._chance.choice(list(self.deployment.clusters))
                story = Story(self, name, cluster, random.Random(self._chance.random()))
                self.stories[name] = asyncio.create_task(getattr(story, kind)())
                await asyncio.sleep(every)


class Story:
    """One request, from the making of its pods to their removal."""

    def __init__(self, workload, name, cluster, chance):
        self._workload, self._name, self._cluster, self._chance = workload, name, cluster, chance
        self._api, self._namespace = workload.deployment.clusters[cluster], workload.deployment.namespace

    async def _make(self, resource, name, build):
        """A call that got no answer may have made it."""
        namespace = None if resource == "nodes" else self._namespace
        try:
            return await insist(build)
        except ApiError as error:
            if error.status != 409:
                raise
            return await insist(self._api.get, resource, name, namespace)

    async def _until(self, resource, name, check):
        namespace = None if resource == "nodes" else self._namespace
        while not check(await insist(self._api.get, resource, name, namespace)):
            await asyncio.sleep(0.5)

    async def _remove(self, resource, name):
        await insist(self._api.delete, resource, name, self._namespace, gracePeriodSeconds=0)

    def _note(self, pod, born):
        metadata = pod["metadata"]
        responders = metadata["annotations"].get("vacate.dev/responders", "").partition("=")[0]
        life = Life(
            self._cluster, metadata["name"], metadata["uid"], pod["spec"]["nodeName"], responders, born
        )
        self._workload.lives.append(life)

    async def pod(self, name=None, node=None, guarded=False):
        name, born = name or self._name, time.time()
        responders = {"vacate.dev/responders": f"{BACKUP}=20000"} if self._chance.random() < 0.3 else {}
        body = pod_template(
            {"app": name} if guarded else {},
            responders,
            shutdown=1,
            spec={"nodeName": node or self._namespace},
        )
        body["metadata"]["name"] = name
        pod = await self._make("pods", name, lambda: self._api.create("pods", body, self._namespace))
        self._note(pod, born)
        if guarded:
            await self._until("pods", name, is_ready)
            await self._guard()
        return pod

    async def _guard(self):
        budget = lambda: self._api.pdb(self._namespace, self._name, wait=False)  # noqa: E731
        await self._make("poddisruptionbudgets", self._name, budget)

    def _send(self, intent, **data):
        event = self._workload.vacate.intent_event(self._name, intent, self._cluster, **data)
        for _ in range(1 + (self._chance.random() < 0.2)):
            self._workload.send(event | {"time": datetime.now(UTC).isoformat()})

    async def _pause(self, seconds):
        await asyncio.sleep(self._chance.uniform(0, seconds))

    async def _outcome(self):
        await self._workload.finished[self._name].wait()
        await asyncio.sleep(_LINGER_SECONDS)

    async def evict(self):
        self._send("Eviction", target=pod_target(await self.pod()))
        await self._outcome()
        await self._remove("pods", self._name)

    async def withdraw(self):
        self._send("Eviction", target=pod_target(await self.pod()))
        await self._pause(self._chance.choice([0.05, 2]))
        self._send("Withdrawn")
        await self._outcome()
        await self._remove("pods", self._name)

    async def relent(self):
        """Its budget opens once the withdrawal must bind, which tempts an evictor that has not heard."""
        self._send("Eviction", target=pod_target(await self.pod(guarded=True)))
        await self._pause(4)
        self._send("Withdrawn")
        waits = [self._workload.finished[self._name].wait(), asyncio.sleep(BINDS_SECONDS + 0.2)]
        _, (*pending,) = await asyncio.wait(map(asyncio.create_task, waits), return_when="FIRST_COMPLETED")
        for task in pending:
            task.cancel()
        await self._remove("poddisruptionbudgets", self._name)
        await self._outcome()
        await self._remove("pods", self._name)

    async def replace(self):
        """Another pod takes the name of the one that was asked for."""
        self._send("Eviction", target=pod_target(await self.pod(guarded=True)))
        await self._pause(2)
        await self._remove("pods", self._name)
        await self.pod()
        await self._remove("poddisruptionbudgets", self._name)
        await self._outcome()
        await self._remove("pods", self._name)

    async def drain(self):
        node, by_hand = f"{self._namespace}-{self._name}", self._chance.random() < 0.2
        spec = {"unschedulable": by_hand}
        await self._make("nodes", node, lambda: self._api.node(node, self._workload.labels, spec=spec))
        if by_hand:
            self._workload.cordoned_before.add(node)
        pods = [f"{self._name}-{number}" for number in range(2)]
        for name in pods:
            await self.pod(name, node)
        self._send("Eviction", target={"nodes": {"names": [node]}}, override=["Unmanaged"])
        if self._chance.random() < 0.3:
            await self._pause(2)
            self._send("Withdrawn")
        else:
            await self._workload.finished[self._name].wait()
            self._send("Released", nodes=[node])
        await self._outcome()
        await self._until("nodes", node, lambda found: by_hand or not found["spec"].get("unschedulable"))
        for name in pods:
            await self._remove("pods", name)

    async def surge(self):
        name, home = self._name, {"home": self._namespace}
        options = {"node_selector": home, "annotations": {"vacate.dev/responders": f"{SURGE}=20000"}}
        await self._make(
            "deployments", name, lambda: self._api.deployment(self._namespace, name, wait=False, **options)
        )
        await self._until("deployments", name, lambda found: found["status"].get("readyReplicas"))
        await self._guard()
        (pod,) = await insist(self._api.list, "pods", self._namespace, labelSelector=f"app={name}")
        self._note(pod, -math.inf)
        self._send("Eviction", target=pod_target(pod))
        if self._chance.random() < 0.4:
            await self._pause(1)
            self._send("Withdrawn")
        await self._outcome()
        await self._until("deployments", name, lambda found: not is_surged(found))
        await self._remove("deployments", name)
        await self._remove("poddisruptionbudgets", name)

    async def junk(self):
        self._send("Eviction", target={"pod": {"namespace": "\0"}})


def is_surged(deployment):
    return deployment["spec"]["replicas"] != 1 or bool(deployment["metadata"].get("labels"))
