"""`python -m tests.faults --faults 200` runs the fault suite for long, and exits 1 if it finds anything."""

import argparse
import asyncio
import os
import secrets
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from tests.faults.trial import run_trial
from vacate.sandbox import down, up

parser = argparse.ArgumentParser(prog="python -m tests.faults")
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--every", type=float, default=6, help="The mean seconds from one fault to the next.")
parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
arguments = parser.parse_args()

say, directory = partial(print, flush=True), Path(tempfile.mkdtemp(prefix="vacate-faults-"))
say(f"seed {arguments.seed}; logs in {directory}")
sandbox = up(directory / "sandbox", clusters=2, owner_pid=os.getpid())
try:
    verdict = asyncio.run(
        run_trial(sandbox, directory, arguments.seed, arguments.faults, arguments.every, say)
    )
finally:
    down(sandbox.directory)
say(*verdict.summary, *verdict.findings, sep="\n")
if verdict.findings:
    sys.exit(f"{len(verdict.findings)} findings; the same faults come again with --seed {arguments.seed}")
say("no findings")
shutil.rmtree(directory)
