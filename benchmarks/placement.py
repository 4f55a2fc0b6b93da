"""CPU time of the placement in `vacate plan`, on several shapes of cluster at two sizes.

python -m benchmarks placement
python -m benchmarks.placement    # the same, without starting a sandbox
"""

import gc
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.harness import Bench, Figure
from tests.placement import builders as build
from vacate.placement.plan import plan_replacements
from vacate.placement.snapshot import Snapshot

NODES, PODS_PER_NODE, NODES_PER_POOL, MOST_GROWTH = 300, 10, 30, 15
DRAINS = {"a tenth drained": (0.1, None), "all drained, 10 at a time": (1, 10)}
Fields = dict[str, Any]


def _pool_taint(pool: str) -> Fields:
    return build.taint("pool", pool)


@dataclass(frozen=True)
class Shape:
    rules: Callable[[str, str], Fields] = lambda app, pool: {}
    """A workload's part of the pod spec."""
    varied: bool = True
    """Whether each workload has requests of its own."""
    large: bool = False
    """Whether the workloads grow with the cluster. Otherwise there are more of them, of 5 pods each."""
    tainted: bool = False
    spare_millicores: int = 8000
    """What each node has free."""


SHAPES = {
    "uniform pods": Shape(varied=False),
    "varied requests": Shape(),
    "selected pools": Shape(lambda app, pool: {"nodeSelector": {"pool": pool}}),
    "tainted pools": Shape(lambda app, pool: {"tolerations": [_pool_taint(pool)]}, tainted=True),
    "anti-affinity": Shape(lambda app, pool: {"affinity": build.apart(app)}),
    "anti-affinity, large workloads": Shape(lambda app, pool: {"affinity": build.apart(app)}, large=True),
    "spread over zones": Shape(lambda app, pool: build.spread(app)),
    "spread over nodes, large workloads": Shape(
        lambda app, pool: build.spread(app, build.HOST, nodeTaintsPolicy="Honor"), large=True
    ),
    "nearly full": Shape(spare_millicores=300),
}


def generate(shape: Shape, nodes: int) -> Iterator[Fields]:
    chance = random.Random(1)
    pools = [f"pool-{index}" for index in range(max(1, nodes // NODES_PER_POOL))]
    used: Counter[str] = Counter()
    replicas = max(1, nodes // 2) if shape.large else 5
    for number in range(nodes * PODS_PER_NODE // replicas):
        app, pool = f"app-{number}", number % len(pools)
        cpu, memory = (chance.randrange(200, 900), chance.randrange(64, 2048)) if shape.varied else (500, 512)
        containers = [build.container(cpu=f"{cpu}m", memory=f"{memory}Mi")]
        homes = range(pool, nodes, len(pools)) if shape.tainted else range(nodes)
        names = [f"node-{index}" for index in chance.sample(homes, min(replicas, len(homes)))]
        yield from build.pods(app, names, containers=containers, **shape.rules(app, pools[pool]))
        used.update(dict.fromkeys(names, cpu))
    for index in range(nodes):
        name, labels = f"node-{index}", {"pool": pools[index % len(pools)]}
        room = {"cpu": f"{used[name] + shape.spare_millicores}m", "memory": "64Gi"}
        taints = [_pool_taint(labels["pool"])] if shape.tainted else []
        yield build.node(name, chance.choice("abc"), labels, room, taints=taints)


def cpu_seconds(cluster: Snapshot, share: float, at_a_time: int | None) -> float:
    draining = random.Random(1).sample(list(cluster.nodes), int(len(cluster.nodes) * share))
    names, thresholds = set(draining), gc.get_threshold()
    leaving = [pod for pod in cluster.pods.values() if pod.spec.node_name in names]
    gc.collect()
    gc.set_threshold(200_000)  # as the command does
    began = time.process_time()
    plan_replacements(cluster, draining, leaving, at_a_time)
    seconds = time.process_time() - began
    gc.set_threshold(*thresholds)
    return seconds


def _figures(scale: float) -> Iterator[Figure]:
    nodes, aim = max(10, int(NODES * scale)), f"at most {MOST_GROWTH} times as long"
    for name, shape in SHAPES.items():
        small, large = (build.snapshot(*generate(shape, nodes * times)) for times in (1, 10))
        for label, drain in DRAINS.items():
            # The small runs surround the large one and last as long, so that noise falls on both alike.
            runs = [cpu_seconds(cluster, *drain) for cluster in [*[small] * 5, large, *[small] * 5]]
            many, few = runs.pop(5), statistics.mean(runs)
            work, met = f"{name}, {10 * nodes:,} nodes, {label}", many <= MOST_GROWTH * few
            yield Figure(work, many, "s of CPU", few, f"{nodes:,} nodes", aim, met)


async def figures(bench: Bench) -> list[Figure]:
    return list(_figures(bench.scale))


if __name__ == "__main__":
    for figure in _figures(1):
        print(figure, flush=True)
