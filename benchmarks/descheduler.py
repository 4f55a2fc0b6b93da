"""Time and memory of `vacate deschedule` as a whole process, at two sizes or on a given snapshot.

python -m benchmarks descheduler
python -m benchmarks.descheduler --snapshot FILE --policy FILE [--now TIME]
"""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Figure
from tests.placement import builders as build

MOST_SECONDS, MOST_MEGABYTES, MOST_GROWTH = 4, 500, 15
# The process reports its own peak, since the one that its parent is told starts from the parent's size.
PROGRAM = """
import atexit, sys
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(peak(), file=sys.stderr))
from vacate.cli.main import main
main()
"""
POLICY = """\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
- name: main
  pluginConfig:
  - {name: DefaultEvictor, args: {nodeFit: true}}
  - {name: RemovePodsViolatingNodeTaints}
  - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 20}}
  - {name: RemovePodsViolatingInterPodAntiAffinity}
  - {name: RemoveDuplicates}
  - {name: RemovePodsViolatingTopologySpreadConstraint}
  - name: LowNodeUtilization
    args: {thresholds: {cpu: 25, memory: 25}, targetThresholds: {cpu: 50, memory: 50}}
  plugins:
    deschedule:
      enabled:
      - RemovePodsViolatingNodeTaints
      - RemovePodsHavingTooManyRestarts
      - RemovePodsViolatingInterPodAntiAffinity
    balance:
      enabled: [RemoveDuplicates, RemovePodsViolatingTopologySpreadConstraint, LowNodeUtilization]
"""


def generate(nodes: int, pods: int, seed: int) -> Iterator[dict[str, Any]]:
    """A lopsided cluster of small workloads, most of them with a placement rule."""
    chance = random.Random(seed)
    names = [f"node-{index}" for index in range(nodes)]
    for index, name in enumerate(names):
        taints = [build.taint("retiring")] if index % 12 == 5 else []
        labels = {"disk": chance.choice(["ssd", "hdd"])}
        yield build.node(name, "abc"[index % 3], labels, {"cpu": "16", "memory": "64Gi"}, taints=taints)
    made = 0
    while made < pods:
        app = f"app-{made}"
        rules: list[dict[str, Any]] = [
            {},
            {"nodeSelector": {"disk": chance.choice(["ssd", "nvme"])}},
            {"affinity": build.requires("disk", "In", "ssd")},
            {"affinity": build.apart(app)},
            build.spread(app),
            build.spread(app, build.HOST),
        ]
        requests = {"cpu": f"{chance.randrange(50, 900)}m", "memory": f"{chance.randrange(64, 2048)}Mi"}
        template = chance.choice(rules) | {"containers": [build.container(app, **requests)]}
        namespace = chance.choice(["shop", "batch", "infra"])
        node = ""
        for replica in range(min(chance.randint(1, 9), pods - made)):
            if not node or chance.random() > 0.1:
                node = names[int(nodes * chance.random() * chance.choice([0.35, 1]))]
            status = {"containerStatuses": [{"restartCount": 30 if chance.random() < 0.05 else 0}]}
            yield build.pod(f"{app}-{replica}", node, namespace, status=status, **template)
            made += 1


@dataclass(frozen=True)
class Run:
    seconds: float
    cpu_seconds: float
    megabytes: float
    chosen: int


def measure(snapshot: Path, policy: Path, now: str) -> Run:
    """The quicker of two runs."""
    options = ["-o", "json", "--snapshot", str(snapshot), "--policy", str(policy), "--now", now]
    runs = []
    for _ in range(2):
        started, cpu_before = time.perf_counter(), _children_cpu_seconds()
        result = subprocess.run([sys.executable, "-c", PROGRAM, "deschedule", *options], capture_output=True)
        seconds, cpu = time.perf_counter() - started, _children_cpu_seconds() - cpu_before
        if result.returncode:
            sys.exit(result.stderr.decode())
        megabytes = int(result.stderr.split()[-1]) / 1024
        runs.append(Run(seconds, cpu, megabytes, len(json.loads(result.stdout)["pods"])))
    return min(runs, key=lambda run: run.seconds)


def _children_cpu_seconds() -> float:
    return os.times().children_user + os.times().children_system


def _figures_of(label: str, run: Run) -> list[Figure]:
    quick, small = run.seconds < MOST_SECONDS, run.megabytes < MOST_MEGABYTES
    return [
        Figure(f"{label}, {run.chosen:,} chosen", run.seconds, "s", aim=f"under {MOST_SECONDS} s", met=quick),
        Figure(f"{label}, CPU", run.cpu_seconds, "s"),
        Figure(f"{label}, memory", run.megabytes, "MB", aim=f"under {MOST_MEGABYTES} MB", met=small),
    ]


def _measure_generated(directory: Path, nodes: int, pods: int) -> Run:
    snapshot, policy = directory / "cluster.json.gz", directory / "policy.yaml"
    policy.write_text(POLICY)
    with gzip.open(snapshot, "wt", compresslevel=1) as file:
        file.write('{"kind": "List", "items": [')
        for index, item in enumerate(generate(nodes, pods, seed=1)):
            file.write("," * bool(index) + json.dumps(item))
        file.write("]}")
    return measure(snapshot, policy, build.NOW.isoformat())


async def figures(bench: Bench) -> list[Figure]:
    nodes, pods = max(2, int(600 * bench.scale)), max(2, int(10_000 * bench.scale))
    first, large = (_measure_generated(bench.directory, nodes * n, pods * n) for n in (1, 10))
    aim, met = f"at most {MOST_GROWTH} times as long", large.seconds <= MOST_GROWTH * first.seconds
    return [
        *_figures_of(f"one cycle on {nodes:,} nodes and {pods:,} pods", first),
        Figure("ten times the size", large.seconds, "s", first.seconds, "the first size", aim, met),
        Figure("ten times the size, CPU", large.cpu_seconds, "s", first.cpu_seconds, "the first size"),
        Figure("ten times the size, memory", large.megabytes, "MB"),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshot", type=Path, required=True)
    parser.add_argument("--policy", type=Path, required=True)
    parser.add_argument("--now", default=build.NOW.isoformat())
    given = parser.parse_args()
    print(*_figures_of("one cycle", measure(given.snapshot, given.policy, given.now)), sep="\n")
