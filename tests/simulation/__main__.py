"""Runs one seed after another, until so many steps are done or a promise is broken."""

import argparse
import secrets
import time
from collections import Counter

from tests.simulation.world import World


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument(
        "--seed", type=int, default=secrets.randbelow(10**9), help="the first; default random"
    )
    parser.add_argument("--steps", type=int, default=1, help="a step is one callback of the event loop")
    parser.add_argument("--trace", action="store_true", help="print all that happens")
    arguments = parser.parse_args()
    seed, steps, seconds, outcomes = arguments.seed, 0, 0.0, Counter()
    started, cpu_started = time.perf_counter(), time.process_time()
    while steps < arguments.steps:
        world = World(seed)
        try:
            world.run()
        except Exception as failure:
            failure.add_note(f"To see all of it: python -m tests.simulation --seed {seed} --trace")
            raise
        finally:
            if arguments.trace:
                print(*world.loop.trace, sep="\n")
        seed, steps, seconds = seed + 1, steps + world.loop.steps, seconds + world.loop.time()
        outcomes.update(eviction.state for eviction in world.store.contents["evictions"])
    wall, cpu = time.perf_counter() - started, time.process_time() - cpu_started
    print(f"Every promise held for seeds {arguments.seed} to {seed - 1}.")
    print(f"{steps:,} steps, {seconds:,.0f} simulated seconds, evictions: {dict(outcomes)}")
    print(f"{wall:.1f} s, {cpu:.1f} s of CPU, {steps / cpu:,.0f} steps a CPU second")


main()
