"""Processes that outlive the one that started them: knowing them again, and ending them."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType
from typing import Self

import msgspec
import psutil

from vacate.errors import VacateError
from vacate.sandbox.layout import Layout, write_private

_INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM)


class Process(msgspec.Struct, frozen=True):
    """A pid with its moment of birth, so that a later process with the same pid is never taken for it."""

    pid: int
    birth: str
    kill_signal: int = signal.SIGKILL

    @classmethod
    def find(cls, pid: int, kill_signal: int = signal.SIGKILL) -> Self | None:
        birth = _birth(pid)
        return cls(pid, birth, kill_signal) if birth else None

    @classmethod
    def myself(cls) -> Self:
        return cls(os.getpid(), _birth(os.getpid()) or "")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):  # A power cut can leave the file empty.
            return None

    def write(self, path: Path) -> None:
        write_private(path, msgspec.json.encode(self))

    def is_alive(self) -> bool:
        return _birth(self.pid) == self.birth

    def send(self, number: int) -> None:
        if self.is_alive():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)
                os.kill(self.pid, signal.SIGCONT)  # A frozen process handles nothing.

    def descendants(self) -> list["Process"]:
        try:
            children = psutil.Process(self.pid).children(recursive=True)
        except psutil.NoSuchProcess:
            return []
        return [found for child in children if (found := Process.find(child.pid))]


def _birth(pid: int) -> str | None:
    """Boot and start tick of a live process. Unlike a time of day, they hold when the clock is set."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state, threads, start_tick = fields[0], int(fields[17]), int(fields[19])
    if state in (b"Z", b"X") and threads <= 1:  # Until its last thread ends, it still holds its ports.
        return None
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{start_tick}"


def running(layout: Layout) -> list[Process]:
    recorded = (Process.read(path) for path in layout.pids.glob("*.json"))
    return [process for process in recorded if process and process.is_alive()]


def writing_logs(layout: Layout) -> list[Process]:
    """These include one whose starter was killed before it could record it."""
    logs, found = layout.logs.resolve(), []
    for pid in psutil.pids():
        with contextlib.suppress(OSError):
            outputs = {Path(f"/proc/{pid}/fd/{number}").readlink() for number in (1, 2)}
            if all(output.parent == logs for output in outputs) and (process := Process.find(pid)):
                found.append(process)
    return found


def end(processes: Iterable[Process], first_signal: int | None = None, patience: float = 10) -> None:
    """Signal processes, and return when they and their descendants are gone, by SIGKILL if need be."""
    roots = [process for process in processes if process.pid != os.getpid() and process.is_alive()]
    family = roots + [child for process in roots for child in process.descendants()]
    for process in roots:
        process.send(first_signal or process.kill_signal)
    if _survivors(family, patience):
        for process in family:
            process.send(signal.SIGKILL)
        if survivors := _survivors(family, 30):
            raise VacateError(f"process {survivors[0].pid} of the sandbox does not end, even on SIGKILL")


def _survivors(processes: list[Process], seconds: float) -> list[Process]:
    deadline = time.monotonic() + seconds
    while (processes := [p for p in processes if p.is_alive()]) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


@contextlib.contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, FrameType | None], None]) -> Iterator[None]:
    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # No other thread is ever interrupted.
            for number in numbers:
                restore.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the block ends. (A signal mask would pass to our children.)"""
    held: list[int] = []
    try:
        with _handling(_INTERRUPTIONS, lambda number, _: held.append(number)):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


def exit_on_sigterm() -> contextlib.AbstractContextManager[None]:
    """Make SIGTERM unwind the stack, as Ctrl-C does."""

    def leave(number: int, _: FrameType | None) -> None:
        raise SystemExit(128 + number)

    return _handling([signal.SIGTERM], leave)
