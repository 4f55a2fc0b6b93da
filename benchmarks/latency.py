"""One intent on an idle system, from its being produced until the API server receives the call."""

import asyncio
import json
import random
import statistics
import time
from datetime import datetime

from benchmarks.emptying import Scene
from benchmarks.harness import Bench, Figure, until_quiet

COUNT = 200


async def figures(bench: Bench) -> list[Figure]:
    produced, pauses = {}, random.Random(1)
    async with bench.cluster() as cluster, bench.vacate("projector", "reconciler") as vacate:
        scene = await (await Scene.create(cluster, 1)).fill(COUNT)
        await until_quiet()
        for pod in scene.pods:
            produced[pod["metadata"]["name"]] = time.time()
            await vacate.evict(pod)
            # Long enough for everything to be idle again, and out of step with any poll.
            await asyncio.sleep(pauses.uniform(0.3, 0.5))
        await vacate.until("SELECT count(*) FROM audit.evictions WHERE state = 'Evicted'", count=COUNT)
        await vacate.settle()
    delays, writes = [], set()
    for entry in map(json.loads, bench.sandbox.audit_log("cluster-1").read_text().splitlines()):
        subject = entry.get("objectRef", {})
        if subject.get("namespace") == scene.namespace and entry["userAgent"] == "vacate":
            writes.add(entry["auditID"])
            if subject.get("subresource") == "eviction":
                received = datetime.fromisoformat(entry["requestReceivedTimestamp"]).timestamp()
                delays.append(1000 * (received - produced[subject["name"]]))
    median, slow = statistics.median(delays), statistics.quantiles(delays, n=100)[98]
    each = len(writes) / COUNT
    return [
        Figure("intent to call, median", median, "ms", aim="50 ms", met=median <= 50),
        Figure("intent to call, 99th percentile", slow, "ms", aim="200 ms", met=slow <= 200),
        Figure("writes to the API server for one eviction", each, "writes", aim="3", met=each <= 3),
    ]
