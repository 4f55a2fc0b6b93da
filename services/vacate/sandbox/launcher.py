"""Starts programs side by side, each as soon as those that it needs are ready."""

import os
import signal
import socket
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import msgspec

from vacate.errors import VacateError
from vacate.sandbox.endpoint import Endpoint
from vacate.sandbox.layout import Layout
from vacate.sandbox.processes import Process, uninterrupted

_READY_WITHIN_SECONDS = 120
# Servers take settings from PG*, ETCD_* and proxy variables, so they get only what Python needs.
_INHERITED = ("PATH", "HOME", "PYTHONPATH", "LD_LIBRARY_PATH")
_children: list[subprocess.Popen[bytes]] = []


class Program(msgspec.Struct, frozen=True, kw_only=True):
    """A server, ready when it logs `ready_line` or answers at `ready_url`; with neither, a setup step."""

    name: str
    command: list[str]
    folder: str
    after: list[str] = []
    ready_line: str | None = None
    ready_url: tuple[Endpoint, str] | None = None
    environment: dict[str, str] = {}
    user: tuple[int, int] | None = None
    stop_signal: int = signal.SIGTERM
    kill_signal: int = signal.SIGKILL

    @property
    def is_server(self) -> bool:
        return bool(self.ready_line or self.ready_url)


class Ports:
    """Free loopback ports, each held by a socket that is bound but does not listen.

    Linux lets a server bind beside such a socket, and gives the port to nobody else who asks for a free
    one. So a port is safe before its server starts and while it is stopped.
    """

    def __init__(self) -> None:
        self.sockets: list[socket.socket] = []

    def take(self) -> int:
        holder = socket.socket()
        self.sockets.append(holder)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return int(holder.getsockname()[1])

    def close(self) -> None:
        for holder in self.sockets:
            holder.close()


@dataclass
class _Starting:
    program: Program
    child: subprocess.Popen[bytes]
    layout: Layout
    log_offset: int
    deadline: float

    def is_ready(self) -> bool:
        program, status = self.program, self.child.poll()
        if status == 0 and not program.is_server:
            return True
        if status is not None:
            raise self._failure(f"exited with status {status}")
        if program.ready_line and program.ready_line in self._output():
            return True
        if program.ready_url and program.ready_url[0].answers(program.ready_url[1]):
            return True
        if time.monotonic() > self.deadline:
            raise self._failure(f"was not ready in {_READY_WITHIN_SECONDS} s")
        return False

    def _output(self) -> str:
        with self.layout.log(self.program.name).open("rb") as log:
            log.seek(self.log_offset)
            return log.read().decode(errors="replace")

    def _failure(self, what: str) -> VacateError:
        name = self.program.name
        last_line = self._output().strip().rpartition("\n")[2][:300]
        return VacateError(f"the sandbox's {name} {what}: {last_line!r} (see {self.layout.log(name)})")


def spawn(layout: Layout, program: Program, sockets: Sequence[socket.socket] = ()) -> _Starting:
    """Start a program in a session of its own, and record it before anything can interrupt us."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with layout.log(program.name).open("ab") as log, uninterrupted():
        offset = log.tell()
        child = subprocess.Popen(
            program.command,
            cwd=program.folder,
            env=inherited | {"LC_ALL": "C.UTF-8"} | program.environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=[holder.fileno() for holder in sockets],
            user=program.user[0] if program.user else None,
            group=program.user[1] if program.user else None,
            extra_groups=[] if program.user else None,
        )
        _children.append(child)
        if process := Process.find(child.pid, program.kill_signal):
            process.write(layout.pid_file(program.name))
    return _Starting(program, child, layout, offset, time.monotonic() + _READY_WITHIN_SECONDS)


def launch(layout: Layout, programs: Iterable[Program]) -> None:
    """Return when all are ready. A name in `after` that is not among them is taken to be ready."""
    reap()
    unready = {program.name: program for program in programs}
    started: dict[str, _Starting] = {}
    while unready:
        time.sleep(0.05)
        for name, program in list(unready.items()):
            if name in started:
                if started[name].is_ready():
                    del unready[name]
            elif unready.keys().isdisjoint(program.after):
                started[name] = spawn(layout, program)


def reap() -> None:
    """Collect our children that have ended. Postgres will not start beside its own zombie."""
    _children[:] = [child for child in _children if child.poll() is None]
