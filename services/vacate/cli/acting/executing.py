"""Runs the command of `drain --exec` for each safe node, and releases the node when it succeeds."""

import asyncio
import os
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from contextlib import suppress
from datetime import datetime

from vacate.cli.acting.desk import Desk
from vacate.client import WaitTimeoutError
from vacate.domain import rules
from vacate.domain.model import Request
from vacate.errors import VacateError
from vacate.store.drains import Health

COMMANDS_AT_ONCE = 64
_LONGEST_LINE = 64 * 1024


class Executor:
    def __init__(self, desk: Desk, command: str) -> None:
        self._desk, self._command = desk, command
        self._tasks: dict[tuple[str, str], asyncio.Task[None]] = {}
        self._running = 0
        self._told_of_pause = False
        self.failures: list[str] = []

    @property
    def is_busy(self) -> bool:
        return self._running > 0

    def start_for_safe_nodes(self, health: Health, asked_at: datetime) -> None:
        """After a failure nothing more starts: what broke one node may break them all."""
        for request in self._desk.requests:
            for node in self._desk.outlook.nodes[request.id]:
                if node.state != "SafeToPowerOff" or (request.id, node.node) in self._tasks:
                    continue
                if pause := rules.paused(health.pauses, request.cluster, request.requester):
                    if not self._told_of_pause:
                        self._desk.screen.say(f"No command starts while {pause.detail}", warning=True)
                    self._told_of_pause = True
                elif (
                    health.vouches_for(node, asked_at)
                    and not self.failures
                    and self._running < COMMANDS_AT_ONCE
                ):
                    self._running += 1
                    job = self._serve(request, node.node)
                    self._tasks[request.id, node.node] = asyncio.create_task(job, name=f"exec {node.node}")

    async def _serve(self, request: Request, node: str) -> None:
        shown = self._desk.subject(request.cluster, node)
        try:
            self._desk.screen.say(f"{shown}: running the command")
            if code := await self._run(request.cluster, node, shown):
                how = f"exited with {code}" if code > 0 else f"was ended by signal {-code}"
                self.failures.append(f"the command {how} for {shown}, which stays cordoned")
                return
            client = await self._desk.client()
            ticket = await client.release(
                request.name, node, cluster=request.cluster, requester=request.requester
            )
            # Kafka has it, so it counts even if the answer is slow.
            with suppress(WaitTimeoutError):
                await ticket.accepted(5)
        except (VacateError, OSError) as error:
            self.failures.append(f"{shown}: {error}")
        finally:
            self._running -= 1

    async def _run(self, cluster: str, node: str, shown: str) -> int:
        process = await asyncio.create_subprocess_exec(
            *("sh", "-c", self._command, "vacate", node, cluster),
            env=os.environ | {"VACATE_NODE": node, "VACATE_CLUSTER": cluster},
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            limit=_LONGEST_LINE,
        )
        assert process.stdout is not None
        relaying = asyncio.create_task(self._relay(shown, process.stdout), name=f"output of {node}")
        try:
            # What it leaves in the background, such as ssh's ControlPersist, may keep the pipe open.
            while process.returncode is None:
                await asyncio.sleep(0.02)
            await asyncio.wait([relaying], timeout=0.5)
        finally:
            relaying.cancel()
        return process.returncode

    async def _relay(self, shown: str, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            # A line that is too long is dropped.
            with suppress(ValueError):
                if line := await output.readline():
                    self._desk.screen.say(f"{shown} | {line.decode(errors='replace').rstrip().expandtabs()}")

    async def finish(self) -> None:
        """A command is never cut short by us, since half a patch is worse than none."""
        if self.is_busy:
            self._desk.screen.say("Waiting for the commands that are running to end.", warning=True)
        await asyncio.gather(*self._tasks.values())
