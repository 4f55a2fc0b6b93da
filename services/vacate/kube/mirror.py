"""A local copy of one resource, kept by a list and then a watch."""

import asyncio
from collections.abc import Callable
from typing import Generic, Protocol, TypeVar

import aiohttp
import msgspec
from msgspec import Raw, Struct, json

from vacate.errors import VacateError
from vacate.kube import resources
from vacate.kube.api import ApiError, ClusterApi, ListMetadata, Resource, Response, Status

# Short, so that a connection that has silently died is not trusted for long.
_WATCH_SECONDS = 30
_WATCH_TIMEOUT = aiohttp.ClientTimeout(connect=5, sock_read=_WATCH_SECONDS + 5)
# A resumed watch counts as unbroken before it has replayed what it missed, so a longer gap needs a list.
_RESUME_WITHIN_SECONDS = 5


class Record(Protocol):
    @property
    def key(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def version(self) -> str: ...


R = TypeVar("R", bound=Record)


class _Event(Struct, gc=False):
    type: str
    object: Raw


class _Versioned(Struct):
    metadata: ListMetadata


_read_event = json.Decoder(_Event).decode
_read_version = json.Decoder(_Versioned).decode


class Mirror(Generic[R]):
    """Listeners get the old and the new record. An object made anew under its name comes as two changes."""

    def __init__(self, api: ClusterApi, resource: Resource, read: Callable[[Raw | bytes], R]) -> None:
        self._api, self.resource, self._read = api, resource, read
        self.items: dict[str, R] = {}
        self.listeners: list[Callable[[R | None, R | None], None]] = []
        self.listed = False
        # The event loop's time since which no change can have been missed; None while that is not so.
        self.unbroken_since: float | None = None
        self.error = ""
        self._version = ""
        self._heard_at = 0.0

    def offer(self, before: R | None, written: bytes) -> R:
        """Take in the result of our own write to `before`, unless the watch has been there since."""
        record = self._read(written)
        if self._version and self.items.get(record.key) == before:
            if int(record.version) > max(int(self._version), int(before.version) if before else 0):
                self._set(record.key, record)
        return record

    def read(self, listed: Raw | bytes) -> R:
        """The record that is held already, if it is of the same version, so that a list costs no memory."""
        record = self._read(listed)
        held = self.items.get(record.key)
        return held if held and (held.uid, held.version) == (record.uid, record.version) else record

    def take(self, listed: Raw | bytes) -> None:
        """For a single look at a cluster, by a caller that lists it and never runs the watch."""
        record = self._read(listed)
        self._set(record.key, record)

    def discard(self, record: R) -> None:
        """The server has said that this object is gone."""
        if self.items.get(record.key) == record:
            self._set(record.key, None)

    def _set(self, key: str, new: R | None) -> None:
        old = self.items.get(key)
        if old and new and old.uid != new.uid:
            self._set(key, None)
            old = None
        if new:
            self.items[key] = new
        elif self.items.pop(key, None) is None:
            return
        for listener in self.listeners:
            listener(old, new)

    async def run(self) -> None:
        loop, delay = asyncio.get_running_loop(), 0.0
        while True:
            try:
                if self.unbroken_since is None and loop.time() - self._heard_at > _RESUME_WITHIN_SECONDS:
                    self._version = ""
                if not self._version:
                    await self._list()
                await self._watch()
            except (VacateError, msgspec.DecodeError) as error:
                if self.unbroken_since is not None and loop.time() - self.unbroken_since > 2:
                    delay = 0.0
                self.unbroken_since, code = None, error.code if isinstance(error, ApiError) else None
                # 410 is an expired version; 504 is one that the server has not reached, as after a restore.
                if isinstance(error, msgspec.DecodeError) or code in (410, 504):
                    self._version = ""
                cause = resources.why_unserved(self.resource) if code == 404 else error
                self.error = f"cannot watch {self.resource.plural}.{self.resource.version}: {cause}"
                await asyncio.sleep(delay)
                delay = min(2.0, 2 * delay + 0.1)

    async def _list(self) -> None:
        found: dict[str, R] = {}
        async for page in self._api.pages(self.resource.path()):
            found |= {record.key: record for record in map(self.read, page.items or ())}
        for key in [key for key in self.items if key not in found]:
            self._set(key, None)
        for key, record in found.items():
            if self.items.get(key) is not record:
                self._set(key, record)
        self._version, self.listed = page.metadata.version, True
        self._heard_at = asyncio.get_running_loop().time()

    async def _watch(self) -> None:
        query = {
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        loop = asyncio.get_running_loop()
        async with self._api.exchange("GET", self.resource.path(), query, timeout=_WATCH_TIMEOUT) as response:
            if response.status != 200:
                raise ApiError(Response(response.status, await response.read(), response.headers).status())
            started, rest = loop.time(), b""
            self.unbroken_since, self.error = self.unbroken_since or started, ""
            async for chunk in response.content.iter_any():
                self._heard_at = loop.time()
                *lines, rest = (rest + chunk).split(b"\n")
                for line in filter(None, lines):
                    self._apply(_read_event(line))
        if loop.time() - started < 1:
            raise VacateError("the server ended the watch at once")

    def _apply(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise ApiError(json.decode(event.object, type=Status))
        if event.type == "BOOKMARK":
            self._version = _read_version(event.object).metadata.version
            return
        record = self._read(event.object)
        self._version = record.version
        # What comes before a write that was offered is older than what we hold.
        held = self.items.get(record.key)
        if held is None or int(held.version) < int(record.version):
            self._set(record.key, None if event.type == "DELETED" else record)
