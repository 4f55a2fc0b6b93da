"""One run: a deployment under its workload and the faults, then calm, then the verdict."""

import asyncio
import json
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from tests.faults.deployment import Deployment
from tests.faults.judge import History, Judge, Write
from tests.faults.nemesis import Nemesis
from tests.faults.workload import Workload, is_surged
from tests.support.waiting import eventually

MAX_IN_FLIGHT, MAX_NODES = 6, 2
CONFIGURATION = {
    "budgets": [{"name": "fleet", "maxInFlight": MAX_IN_FLIGHT, "maxNodes": MAX_NODES}],
    "heartbeatDeadline": "1m",
    "objectRetention": "30s",
}
_CALM_SECONDS = 120
# Memory is judged only in a run long enough for it to have settled.
_SETTLED_SECONDS = 600
_FLAT = 1.1


@dataclass
class Verdict:
    findings: list[str]
    summary: list[str]
    judge: Judge


async def run_trial(sandbox, directory, seed, faults=None, every=6.0, report=print, **options):
    """`every` is the mean time between the starts of two faults."""
    async with Deployment(sandbox, directory).running(**CONFIGURATION) as deployment:
        vacate, began = deployment.vacate, time.time()
        await asyncio.to_thread(_stamp_on_arrival, vacate)
        workload, nemesis = Workload(deployment, seed), Nemesis(deployment, seed, report, **options)
        await workload.prepare()
        jobs = (workload.run(0.5), workload.listen(), _sample_memory(deployment))
        arrivals, *others = map(asyncio.create_task, jobs)
        try:
            await eventually(lambda: any(event.is_set() for event in workload.finished.values()), 60)
            await nemesis.run(faults, every)
            arrivals.cancel()
            await asyncio.wait(workload.stories.values(), timeout=_CALM_SECONDS)
            findings = await _unfinished(workload)
            await vacate.settle()
            await vacate.until("SELECT published = position AS done FROM vacate.progress", done=True)
            judge = Judge(await _history(deployment, workload, nemesis))
        finally:
            for task in (arrivals, *others, *workload.stories.values()):
                task.cancel()
            for api in deployment.clusters.values():
                await api.request("DELETE", "/api/v1/nodes", params=_ours(deployment))
        findings += judge.findings()
        findings += [f"verify: {difference}" for difference in await vacate.differences()]
        findings += [f"paused: {row['reason']}" for row in await vacate.sql("SELECT * FROM vacate.controls")]
        findings += [crash for member in deployment.everyone for crash in member.crashes]
    seconds, states = time.time() - began, Counter(e["data"]["state"] for e in judge.outcomes.values())
    summary = [
        f"{nemesis.done.total()} faults in {seconds:.0f} s: {dict(sorted(nemesis.done.items()))}",
        f"{len(judge.history.intents)} intents, {len(judge.calls)} eviction calls, outcomes {dict(states)}",
        "most at once: {} pods of {}, {} nodes of {}".format(
            *(n for pair in zip(judge.peaks(), (MAX_IN_FLIGHT, MAX_NODES), strict=True) for n in pair)
        ),
        f"late calls that a freeze excuses: {len(judge.excused)}",
    ]
    for _, spared in deployment.members.values():
        early, late = _memory_by_quarter(spared.memory)[1::2]
        summary.append(f"{spared.name}: {early:.1f} MB in the second quarter, {late:.1f} MB in the last")
        if seconds > _SETTLED_SECONDS and late > _FLAT * early:
            findings.append(f"memory grew: {summary[-1]}")
    return Verdict(findings, summary, judge)


def _ours(deployment):
    return {"labelSelector": f"pool={deployment.namespace}"}


def _stamp_on_arrival(vacate):
    """A withdrawal counts from when the broker has it, which may be long after it was sent."""
    admin = AdminClient(vacate.kafka_options())
    entry = ConfigEntry(
        "message.timestamp.type", "LogAppendTime", incremental_operation=AlterConfigOpType.SET
    )
    topics = (vacate.topics.intents, vacate.topics.progress)
    changes = [ConfigResource("topic", topic, incremental_configs=[entry]) for topic in topics]
    for change in admin.incremental_alter_configs(changes).values():
        change.result()


async def _sample_memory(deployment):
    while True:
        for member in deployment.everyone:
            member.sample_memory()
        await asyncio.sleep(1)


def _memory_by_quarter(samples):
    cuts = [len(samples) * quarter // 4 for quarter in range(5)]
    return [statistics.median(size for _, size in samples[cuts[n] : cuts[n + 1]]) for n in range(4)]


async def _unfinished(workload):
    findings = []
    for name, story in workload.stories.items():
        if story.done():
            story.result()
            continue
        rows = await workload.vacate.sql(
            """SELECT r.state, r.blocker, e.state AS eviction, e.blocker AS waits_for, e.turns
               FROM vacate.requests r LEFT JOIN vacate.request_evictions l ON l.request_id = r.id
               LEFT JOIN vacate.evictions e ON e.id = l.eviction_id WHERE r.name = $1""",
            name,
        )
        findings.append(f"not over {_CALM_SECONDS} s after the last fault: {name} {rows}")
    return findings


async def _history(deployment, workload, nemesis):
    vacate, topics = deployment.vacate, deployment.vacate.topics
    records = [
        await asyncio.to_thread(_read, vacate, topic)
        for topic in (topics.intents, topics.progress, topics.events)
    ]
    writes = list(_writes(deployment))
    history = History(MAX_IN_FLIGHT, MAX_NODES, workload.lives, writes, *records, nemesis.freezes)
    history.cordoned_before = workload.cordoned_before
    for api in deployment.clusters.values():
        nodes = await api.list("nodes", **_ours(deployment))
        history.cordoned_after |= {n["metadata"]["name"] for n in nodes if n["spec"].get("unschedulable")}
        deployments = await api.list("deployments", deployment.namespace)
        history.surged_after |= {found["metadata"]["name"] for found in deployments if is_surged(found)}
    return history


def _read(vacate, topic):
    consumer = Consumer(vacate.kafka_options({"group.id": "none", "enable.auto.commit": False}))
    _, end = consumer.get_watermark_offsets(TopicPartition(topic, 0), timeout=30)
    consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
    records = consumer.consume(end, timeout=60)
    consumer.close()
    assert len(records) == end, f"could read only {len(records)} of the {end} records on {topic}"
    return [json.loads(record.value()) | {"appended": record.timestamp()[1] / 1000} for record in records]


def _writes(deployment):
    accounts = f"system:serviceaccount:{deployment.namespace}:"
    for cluster in deployment.clusters:
        with deployment.sandbox.audit_log(cluster).open() as log:
            for entry in (json.loads(line) for line in log if deployment.namespace in line):
                if entry["responseStatus"]["code"] < 300 and "dryRun" not in entry["requestURI"]:
                    subject, user = entry["objectRef"], entry["user"]["username"]
                    resource = "/".join(filter(None, (subject["resource"], subject.get("subresource"))))
                    times = (entry["requestReceivedTimestamp"], entry["stageTimestamp"])
                    yield Write(
                        *(cluster, "vacate" if user.startswith(accounts) else user),
                        *(f"{entry['verb']} {resource}", subject.get("name", "")),
                        *(datetime.fromisoformat(stamp).timestamp() for stamp in times),
                    )
