"""`python -m benchmarks [NAME...] [--scale N]` prints each figure beside its baseline from the same run."""

import argparse
import importlib
import logging

import uvloop

from benchmarks.harness import open_bench

NAMES = [
    *("evictions", "drains", "latency", "projector", "admission", "responders", "descheduler", "commands"),
    *("client", "surge", "shapes", "recovery", "clusters", "scale", "fleet_page", "audit", "placement"),
]

parser = argparse.ArgumentParser(prog="python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"Default: {' '.join(NAMES)}")
parser.add_argument(
    "--scale", type=float, default=1, help="Multiplies the size of the throughput benchmarks."
)
arguments = parser.parse_args()
logging.getLogger("aiokafka").setLevel(logging.CRITICAL)

for name in arguments.names or NAMES:
    print(f"\n{name}", flush=True)
    # A sandbox each, so that none is slowed by what another left in etcd.
    with open_bench(arguments.scale) as bench:
        for figure in uvloop.run(importlib.import_module(f"benchmarks.{name}").figures(bench)):
            print(f"  {figure}", flush=True)
