"""Follows the configuration file of a running process."""

import asyncio
import math
import signal
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import structlog
from pydantic.alias_generators import to_camel

from vacate.config.documents import read_bytes
from vacate.config.live import Live
from vacate.config.loading import load
from vacate.config.settings import Settings
from vacate.errors import VacateError
from vacate.tasks import wait_for_event

log = structlog.get_logger()

_POLL_SECONDS = 0.5
_QUIET_SECONDS = 1.0
_RETRY_SECONDS = 3.0
# What a process connects to, and listens on.
_FIXED_SECTIONS = ("postgres", "web", "monitoring")
_RELOADED_OF_KAFKA = ("grants", "reserved_requesters")


def reloadable(old: Settings, new: Settings) -> tuple[Settings, list[str]]:
    """`new` with the old value of each key that needs a restart, and those of them that differ."""
    kafka = old.kafka.model_copy(update={key: getattr(new.kafka, key) for key in _RELOADED_OF_KAFKA})
    fixed = {key: getattr(old, key) for key in _FIXED_SECTIONS}
    differing = [f"kafka.{to_camel(key)}" for key, value in kafka if getattr(new.kafka, key) != value]
    differing += [key for key, value in fixed.items() if getattr(new, key) != value]
    return new.model_copy(update=fixed | {"kafka": kafka}), differing


def _is_open_for_writing(path: Path) -> bool:
    """Linux refuses a read lease on such a file. It tells only the owner, and not on every mount."""
    if sys.platform != "linux":
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            # A writer that comes during the lease raises a signal, and the default one would end us.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


class Reloader:
    def __init__(self, live: Live, path: Path | None, check: Callable[[Settings], Awaitable[None]]) -> None:
        """`check` raises if the services could not run on the settings."""
        self._live, self._path, self._check = live, path, check
        self._asked, self._nudged = False, asyncio.Event()
        self._tried: bytes | None = None
        self._try_again_at = math.inf
        self._complaint = ""

    def ask(self) -> None:
        """Read the file now, and say what came of it even if nothing did."""
        self._asked, self._complaint = True, ""
        self._nudged.set()
        if self._path is None:
            log.warning("nothing to reload: the configuration came from no file")

    async def run(self) -> None:
        while self._path:
            try:
                await self._look(self._path)
            except VacateError as error:
                # The cure may lie outside the file: a topic or a kubeconfig that has yet to be made.
                self._try_again_at = asyncio.get_running_loop().time() + _RETRY_SECONDS
                self._asked = False
                self._complain(str(error))
            await wait_for_event(self._nudged, _POLL_SECONDS)

    def _complain(self, cause: str) -> None:
        if cause != self._complaint:
            log.error("keeping the old configuration", cause=cause)
        self._complaint = cause

    async def _look(self, path: Path) -> None:
        # By content, since a ConfigMap's update swaps a link further up the path.
        content = read_bytes(path)
        is_due = self._asked or asyncio.get_running_loop().time() > self._try_again_at
        if content == self._tried and not is_due:
            return
        # Half a file can be valid, and lack its budgets.
        await asyncio.sleep(_QUIET_SECONDS)
        if _is_open_for_writing(path):
            raise VacateError(f"{path} is still open for writing")
        if read_bytes(path) != content:
            return
        self._tried = content
        settings, stuck = reloadable(self._live.settings, load(path, content=content))
        changed = [to_camel(key) for key, value in settings if getattr(self._live.settings, key) != value]
        # With the connections in the environment, an empty file is valid.
        if changed and not content.strip():
            raise VacateError(f"{path} is empty")
        if changed or self._asked or self._complaint:
            await self._check(settings)
            self._live.replace(settings)
            log.info("reloaded the configuration", changed=changed)
        if stuck:
            log.warning("these keys keep their old values until a restart", keys=stuck)
        self._try_again_at, self._asked, self._complaint = math.inf, False, ""
