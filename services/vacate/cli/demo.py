"""`vacate demo`."""

import os
import sys
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from vacate.cli.common import run_async
from vacate.cli.sandbox import needing_sandbox_extra


def demo(
    stay: Annotated[bool, typer.Option("--stay", help="Keep it running afterwards, until Ctrl-C.")] = False,
) -> None:
    """Start a sandbox with two clusters, and evict some pods in it. It touches nothing else."""
    with needing_sandbox_extra():
        from vacate import sandbox
        from vacate.sandbox.processes import exit_on_sigterm

    with exit_on_sigterm(), tempfile.TemporaryDirectory(prefix="vacate-demo-") as folder:
        started = sandbox.up(
            Path(folder), 2, owner_pid=os.getpid(), report=lambda step: typer.secho(step, dim=True)
        )
        try:
            from vacate.cli.tour.stage import perform
            from vacate.cli.tour.story import story

            completed = run_async(perform(started, story, stay))
        finally:
            typer.secho("\nStopping the sandbox", dim=True)
            sandbox.down(started.directory)
    sys.exit(0 if completed else 130)
