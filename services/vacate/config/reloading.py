"""Follows the configuration file of a running process, and the policy files that it names."""

import asyncio
import math
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import structlog
from pydantic.alias_generators import to_camel

from vacate.config.documents import read_bytes
from vacate.config.live import Contents, Live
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
    def __init__(
        self,
        live: Live,
        path: Path | None,
        check: Callable[[Settings], Awaitable[None]],
        check_policies: Callable[[Settings, Contents], object] | None = None,
    ) -> None:
        """The checks raise if the services could not run. Without the second, no policy file is followed."""
        self._live, self._path, self._check, self._check_policies = live, path, check, check_policies
        self._policy_files = self._policy_files_of(live.settings)
        self._asked, self._nudged = False, asyncio.Event()
        self._tried: Contents | None = None
        self._try_again_at = math.inf
        self._complaint = ""

    def ask(self) -> None:
        """Read the files now, and say what came of it even if nothing did."""
        self._asked, self._complaint = True, ""
        self._nudged.set()
        if not (self._path or self._policy_files):
            log.warning("nothing to reload: the configuration came from no file")

    async def run(self) -> None:
        while self._path or self._policy_files:
            try:
                await self._look()
            except VacateError as error:
                self._complain("keeping the old configuration", error)
            await wait_for_event(self._nudged, _POLL_SECONDS)

    def checked_policies(self, settings: Settings, read: Contents | None = None) -> Contents:
        """The policy files that the settings name, as in `read` or else as on disk."""
        files, read = self._policy_files_of(settings), read or {}
        policies = {file: read[file] if file in read else read_bytes(file) for file in files}
        if self._check_policies and policies:
            self._check_policies(settings, policies)
        return policies

    def _policy_files_of(self, settings: Settings) -> list[Path]:
        return [policy.file for policy in settings.descheduler.policies] if self._check_policies else []

    def _complain(self, outcome: str, error: VacateError) -> None:
        # The cure may lie outside the files: a topic or a kubeconfig that has yet to be made.
        self._try_again_at = asyncio.get_running_loop().time() + _RETRY_SECONDS
        if str(error) != self._complaint:
            log.error(outcome, cause=str(error))
        self._asked, self._complaint = False, str(error)

    def _read(self) -> Contents:
        contents = {self._path: read_bytes(self._path)} if self._path else {}
        for file in self._policy_files:
            # It is reported when the policies are checked, unless the new settings do without it.
            with suppress(VacateError):
                contents[file] = read_bytes(file)
        return contents

    async def _look(self) -> None:
        # By content, since a ConfigMap's update swaps a link further up the path.
        contents = self._read()
        is_due = self._asked or asyncio.get_running_loop().time() > self._try_again_at
        if contents == self._tried and not is_due:
            return
        # Half a file can be valid, and lack its budgets or a policy's limits.
        await asyncio.sleep(_QUIET_SECONDS)
        if busy := next(filter(_is_open_for_writing, contents), None):
            raise VacateError(f"{busy} is still open for writing")
        if self._read() == contents:
            self._tried = contents
            await self._take(contents)

    async def _take(self, contents: Contents) -> None:
        old, path = self._live.settings, self._path
        settings, stuck = reloadable(old, load(path, content=contents[path]) if path else old)
        changed = [to_camel(key) for key, value in settings if getattr(old, key) != value]
        # With the connections in the environment, an empty file is valid.
        if changed and path and not contents[path].strip():
            raise VacateError(f"{path} is empty")
        if (files := self._policy_files_of(settings)) != self._policy_files:
            # These too must be seen to be at rest.
            self._policy_files, self._tried = files, None
            return
        policies, fault = self._live.policies, None
        try:
            policies = self.checked_policies(settings, contents)
        except VacateError as error:
            # A bad policy must not hold up a budget, but the old one must not reach further clusters.
            if {"descheduler", "clusters"}.intersection(changed):
                raise
            fault = error
        changed += [str(file) for file in policies if policies[file] != self._live.policies.get(file)]
        if changed or ((self._asked or self._complaint) and not fault):
            await self._check(settings)
            self._live.policies = policies
            self._live.replace(settings)
            log.info("reloaded the configuration", changed=changed)
        if stuck:
            log.warning("these keys keep their old values until a restart", keys=stuck)
        if fault:
            self._complain("keeping the old policies", fault)
        else:
            self._asked, self._complaint = False, ""
        self._try_again_at = math.inf
