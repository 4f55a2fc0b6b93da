"""Time and memory of `vacate deschedule` as a whole process, at two sizes or on a given snapshot.

python -m benchmarks.descheduler [--snapshot FILE --policy FILE [--now TIME]]
"""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.placement import builders as build

MOST_SECONDS, MOST_MEGABYTES, MOST_GROWTH = 4, 500, 15
COMMAND = [sys.executable, "-c", "from vacate.cli.main import main; main()", "deschedule", "-o", "json"]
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


def measure(label: str, snapshot: Path, policy: Path, now: str, repeats: int) -> Run:
    arguments = [*COMMAND, "--snapshot", str(snapshot), "--policy", str(policy), "--now", now]
    best = min((_run_once(arguments) for _ in range(repeats)), key=lambda run: run.seconds)
    print(
        f"{label}: {best.seconds:.2f} s, {best.cpu_seconds:.2f} s of CPU, {best.megabytes:.0f} MB, "
        f"{best.chosen} pods chosen (best of {repeats})"
    )
    return best


def _run_once(arguments: list[str]) -> Run:
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        process = subprocess.Popen(arguments, stdout=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            sys.exit(f"vacate deschedule ended with {process.returncode}")
        output.seek(0)
        chosen = len(json.load(output)["pods"])
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Run(seconds, usage.ru_utime + usage.ru_stime, peak_bytes / 1e6, chosen)


def _write_cluster(path: Path, nodes: int, pods: int) -> None:
    # Streamed, because a child's peak memory starts from that of this process.
    with gzip.open(path, "wt", compresslevel=1) as file:
        file.write('{"kind": "List", "items": [')
        for index, item in enumerate(generate(nodes, pods, seed=1)):
            file.write("," * bool(index) + json.dumps(item))
        file.write("]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--snapshot", type=Path)
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--now", default=build.NOW.isoformat())
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        policy = options.policy or Path(directory, "policy.yaml")
        if not options.policy:
            policy.write_text(POLICY)
        if options.snapshot:
            runs = [measure(str(options.snapshot), options.snapshot, policy, options.now, options.repeats)]
        else:
            runs = []
            for nodes, pods in ((600, 10_000), (6_000, 100_000)):
                snapshot = Path(directory, "cluster.json.gz")
                _write_cluster(snapshot, nodes, pods)
                runs.append(
                    measure(f"{nodes} nodes, {pods} pods", snapshot, policy, options.now, options.repeats)
                )
    first, last = runs[0], runs[-1]
    targets = {
        f"under {MOST_SECONDS} s": first.seconds < MOST_SECONDS,
        f"under {MOST_MEGABYTES} MB": first.megabytes < MOST_MEGABYTES,
    }
    if last is not first:
        growth, cpu_growth = last.seconds / first.seconds, last.cpu_seconds / first.cpu_seconds
        print(f"ten times the size: {growth:.1f} times as long, {cpu_growth:.1f} times the CPU")
        targets[f"at most {MOST_GROWTH} times as long"] = growth <= MOST_GROWTH
    for target, met in targets.items():
        print(f"{'met' if met else 'MISSED'}: {target}")
    sys.exit(not all(targets.values()))


if __name__ == "__main__":
    main()
