"""Raw JSON to and from one API server. The library's models are slow, and drop fields they do not know."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, Literal, NamedTuple, Self

import aiohttp
import msgspec
from msgspec import Raw, Struct, json

from vacate.config.settings import Cluster
from vacate.errors import UnavailableError
from vacate.kube.credentials import Transport, open_transport
from vacate.metrics import API_RESPONSES

_TIMEOUT = aiohttp.ClientTimeout(total=30, connect=5)
_PAGE = 500


class UnreachableError(UnavailableError):
    """No answer came. If the request was `sent`, it may have had its effect."""

    def __init__(self, message: str, sent: bool) -> None:
        super().__init__(message)
        self.sent = sent


class Cause(Struct):
    reason: str = ""
    message: str = ""


class Details(Struct, rename="camel"):
    kind: str = ""
    name: str = ""
    causes: tuple[Cause, ...] | None = None
    retry_after_seconds: int = 0


class Status(Struct):
    code: int = 0
    message: str = ""
    details: Details = msgspec.field(default_factory=Details)

    def caused_by(self, reason: str) -> bool:
        return any(cause.reason == reason for cause in self.details.causes or ())


class ApiError(UnavailableError):
    """The server answered with an error."""

    def __init__(self, status: Status) -> None:
        super().__init__(f"the API server answered {status.code}: {status.message}")
        self.status, self.code = status, status.code


class Response(NamedTuple):
    code: int
    body: bytes
    headers: Mapping[str, str]

    def status(self) -> Status:
        try:
            status = json.decode(self.body, type=Status)
        except (msgspec.DecodeError, UnicodeError):
            status = Status(message=self.body[:500].decode(errors="replace").strip())
        status.code = self.code
        return status

    def checked(self) -> bytes:
        if self.code >= 300:
            raise ApiError(self.status())
        return self.body


class ListMetadata(Struct, rename={"next": "continue", "version": "resourceVersion"}):
    version: str = ""
    next: str = ""


class Page(Struct):
    metadata: ListMetadata
    items: list[Raw] | None = None


class Resource(NamedTuple):
    """For example `Resource("apps/v1", "deployments")`."""

    version: str
    plural: str

    def path(
        self, namespace: str | None = None, name: str | None = None, subresource: str | None = None
    ) -> str:
        root = "/api/v1" if self.version == "v1" else f"/apis/{self.version}"
        parts = (root, namespace and f"namespaces/{namespace}", self.plural, name, subresource)
        return "/".join(part for part in parts if part)


class ClusterApi:
    def __init__(self, cluster: Cluster) -> None:
        self.name, self._cluster = cluster.name, cluster
        self._transport: Transport | None = None
        self._rejected = False
        self._opening = asyncio.Lock()
        self._clock_skew = timedelta()

    async def ready(self) -> Transport:
        """Once this has returned, the next request goes out without waiting for credentials."""
        if self._transport is None or self._transport.is_due or self._rejected:
            async with self._opening:
                if self._transport is None or self._rejected:
                    # The file may hold new credentials by now, certificates included.
                    old, self._transport = self._transport, await open_transport(self._cluster)
                    self._rejected = False
                    if old:
                        await old.close()
                if self._transport.is_due:
                    await self._transport.refresh()
        return self._transport

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None = None,
        body: Any = None,
        *,
        content_type: str = "application/json",
        timeout: aiohttp.ClientTimeout = _TIMEOUT,
        transport: Transport | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        transport = transport or await self.ready()
        if transport.session.closed:
            raise UnreachableError("the connection was replaced", sent=False)
        try:
            async with transport.session.request(
                method,
                transport.host + path,
                params=parameters,
                data=None if body is None else json.encode(body),
                headers=transport.headers
                if body is None
                else transport.headers | {"Content-Type": content_type},
                timeout=timeout,
                allow_redirects=False,
                **transport.options,
            ) as response:
                API_RESPONSES.labels(self.name, method, response.status).inc()
                if response.status == 401 and transport is self._transport:
                    self._rejected = True
                transport.responses.add(response)
                yield response
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            cause = getattr(error, "certificate_error", None) or "cannot connect"
            raise UnreachableError(f"the API server at {transport.host}: {cause}", sent=False) from None
        except (aiohttp.ClientError, OSError):
            raise UnreachableError(f"the API server at {transport.host}: no answer", sent=True) from None
        except AssertionError:
            # aiohttp tries a read again when its connection ends, even if that is since the session closed.
            if not transport.session.closed:
                raise
            raise UnreachableError("the connection was replaced", sent=True) from None

    async def request(
        self,
        method: str,
        path: str,
        parameters: Mapping[str, str] | None = None,
        body: Any = None,
        **options: Any,
    ) -> Response:
        async with self.exchange(method, path, parameters, body, **options) as response:
            return Response(response.status, await response.read(), response.headers)

    async def get(self, path: str) -> bytes | None:
        """None only if the API server itself says that there is no such object."""
        response = await self.request("GET", path)
        if response.code == 404 and response.status().details.kind:
            return None
        return response.checked()

    async def write(self, method: Literal["POST", "PUT", "DELETE"], path: str, body: Any) -> bytes:
        return (await self.request(method, path, body=body)).checked()

    async def patch(self, path: str, patch: Any) -> bytes:
        response = await self.request("PATCH", path, body=patch, content_type="application/merge-patch+json")
        return response.checked()

    async def pages(self, path: str, parameters: Mapping[str, str] | None = None) -> AsyncIterator[Page]:
        """A consistent list, in pages."""
        query = {"limit": str(_PAGE), **(parameters or {})}
        while True:
            page = json.decode((await self.request("GET", path, query)).checked(), type=Page)
            yield page
            if not page.metadata.next:
                return
            query["continue"] = page.metadata.next

    async def items(self, path: str, parameters: Mapping[str, str] | None = None) -> AsyncIterator[Raw]:
        async for page in self.pages(path, parameters):
            for item in page.items or ():
                yield item

    async def identity(self) -> str:
        """The UID of kube-system, which tells one cluster from another. It also takes the server's time."""
        quick = aiohttp.ClientTimeout(total=5)
        response = await self.request("GET", "/api/v1/namespaces/kube-system", timeout=quick)
        uid: str = json.decode(response.checked())["metadata"]["uid"]
        if date := response.headers.get("Date"):
            skew = parsedate_to_datetime(date) - datetime.now(UTC)
            # The header counts whole seconds, and takes time to arrive.
            self._clock_skew = skew if abs(skew) > timedelta(seconds=6) else timedelta()
        return uid

    @property
    def clock_skew(self) -> timedelta:
        """How far the server's clock is ahead of this machine's, if that is enough to matter."""
        return self._clock_skew

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._transport:
            await self._transport.close()
