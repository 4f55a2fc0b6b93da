"""What the benchmarks share. Each is a module with `async def figures(bench) -> list[Figure]`."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.cluster import Cluster
from tests.support.installation import Installation
from vacate.sandbox import Sandbox, down, up


@dataclass
class Figure:
    work: str
    value: float
    unit: str
    baseline: float | None = None
    baseline_name: str = ""
    # The aim in words, and whether this run met it.
    aim: str = ""
    met: bool | None = None

    def __str__(self) -> str:
        line = f"{self.work}: {_number(self.value)} {self.unit}"
        if self.baseline is not None:
            line += (
                f"; {self.baseline_name}: {_number(self.baseline)}; ratio {self.value / self.baseline:.2f}"
            )
        return line + (f"  [aim: {self.aim}; {'met' if self.met else 'MISSED'}]" if self.aim else "")


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class Bench:
    sandbox: Sandbox
    directory: Path
    # Multiplies the size of the throughput benchmarks.
    scale: float = 1

    def cluster(self, context: str = "cluster-1") -> Cluster:
        return Cluster(self.sandbox.kubeconfig, context)

    @asynccontextmanager
    async def vacate(self, *services: str, **configuration: object) -> AsyncIterator[Installation]:
        """An installation of its own. Each named service runs as a process, in `installation.processes`."""
        installation = Installation(self.sandbox, self.directory)
        try:
            await installation.create(**configuration)
            for service in services:
                await installation.spawn("run", service)
            if "projector" in services:
                await installation.until_up(clusters="reconciler" in services)
            yield installation
        finally:
            await installation.close(verify=False)


@contextmanager
def open_bench(scale: float = 1) -> Iterator[Bench]:
    """On a new sandbox, or on the running one that VACATE_TEST_SANDBOX names."""
    with tempfile.TemporaryDirectory(prefix="vacate-bench-") as directory:
        if running := os.environ.get("VACATE_TEST_SANDBOX"):
            yield Bench(Sandbox.open(Path(running)), Path(directory), scale)
            return
        sandbox = up(Path(directory) / "sandbox", clusters=2, owner_pid=os.getpid())
        try:
            yield Bench(sandbox, Path(directory), scale)
        finally:
            down(sandbox.directory)


async def in_parallel(jobs: Iterable[Awaitable[object]], width: int = 32) -> list:
    """The results, in no particular order."""
    results, pending = [], iter(jobs)

    async def work() -> None:
        for job in pending:
            results.append(await job)

    await asyncio.gather(*(work() for _ in range(width)))
    return results


async def until_quiet(seconds: float = 60) -> None:
    """Let the servers finish with the set-up, so that it is not timed."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        busy = await asyncio.to_thread(psutil.cpu_times_percent, 0.5)
        if busy.user + busy.system < 25:
            return


def peak_megabytes(pid: int) -> float:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def cpu_seconds(pid: int) -> float:
    return sum(psutil.Process(pid).cpu_times()[:2])
