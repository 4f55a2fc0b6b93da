"""Connections to Postgres. Its errors are translated here, once."""

import asyncio
import math
import ssl
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Self

import asyncpg
from sqlalchemy.exc import DBAPIError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

from vacate.errors import UnavailableError, VacateError
from vacate.store import conninfo

CHANNEL = "vacate"
# A table can grow a thousandfold between two ANALYZEs, under a cached plan that scans it.
_INDEXED_PLANS = {"enable_seqscan": "off", "jit": "off"}


class RefusedDataError(Exception):
    """Postgres refused the data itself, so trying again will not help."""


class Session:
    """One connection. Parameters are written $1, $2 and so on."""

    def __init__(self, connection: AsyncConnection) -> None:
        self.connection = connection

    async def run(self, sql: str, *parameters: Any) -> None:
        await self.connection.exec_driver_sql(sql, [parameters])

    async def rows(self, sql: str, *parameters: Any) -> Sequence[Any]:
        return (await self.connection.exec_driver_sql(sql, [parameters])).all()

    async def value(self, sql: str, *parameters: Any) -> Any:
        return (await self.connection.exec_driver_sql(sql, [parameters])).scalar()

    async def pages(self, sql: str, *parameters: Any, size: int = 2000) -> AsyncIterator[Sequence[Any]]:
        """Stream a large result. Needs a transaction."""
        await self.run(f"DECLARE pages NO SCROLL CURSOR FOR {sql}", *parameters)
        while page := await self.rows(f"FETCH {size} FROM pages /* {hash(sql)} */"):
            yield page
        await self.run("CLOSE pages")


class Database:
    def __init__(self, url: str, *, service: bool = False) -> None:
        """A `service` runs only indexed statements, and gives up on one that gets no answer."""
        self._info, self._service = conninfo.parse(url), service
        self.address = self._info.address
        self._engine = create_async_engine("postgresql+asyncpg://", async_creator=self._open, pool_size=8)
        self._autocommit = self._engine.execution_options(isolation_level="AUTOCOMMIT")
        self._snapshot = self._engine.execution_options(isolation_level="REPEATABLE READ")

    async def _open(self) -> "asyncpg.Connection[Any]":
        # asyncpg has one timeout for all hosts, so a silent first one would hide the rest.
        *others, last = self._info.urls
        for url in others:
            with suppress(OSError, asyncpg.CannotConnectNowError, asyncpg.TargetServerAttributeNotMatched):
                return await self._open_at(url)
        return await self._open_at(last)

    async def _open_at(self, url: str) -> "asyncpg.Connection[Any]":
        settings = (
            self._info.server_settings | {"TimeZone": "UTC"} | (_INDEXED_PLANS if self._service else {})
        )
        try:
            return await asyncpg.connect(
                url,
                timeout=self._info.timeout or math.inf,
                command_timeout=30 if self._service else None,
                server_settings=settings,
            )
        except ssl.SSLCertVerificationError:
            # It is a ValueError too, but the fault is one server's, and may pass.
            raise
        except FileNotFoundError:
            raise OSError("no such file: its socket, or sslrootcert, sslcert, sslkey or sslcrl") from None
        except ValueError as error:
            reason = error if isinstance(error, asyncpg.ClientConfigurationError) else "it cannot be parsed"
            raise VacateError(f"postgres.url: {reason}") from None

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (
            DBAPIError,
            PoolTimeoutError,
            OSError,
            asyncpg.PostgresError,
            asyncpg.InterfaceError,
            asyncpg.TargetServerAttributeNotMatched,
        ) as error:
            cause = (
                (error.orig and error.orig.__cause__) or error.orig
                if isinstance(error, DBAPIError)
                else error
            )
            state, text = getattr(cause, "sqlstate", None) or "", str(cause).partition("\n")[0]
            if state[:2] in ("22", "23", "54"):
                raise RefusedDataError(text) from None
            if state in ("42P01", "3F000"):
                raise VacateError(
                    f"the database at {self.address} is not set up: run `vacate migrate`"
                ) from None
            if state[:2] == "42":
                raise VacateError(f"Postgres at {self.address}: {text}") from None
            raise UnavailableError(f"cannot use Postgres at {self.address}: {text or 'no answer'}") from None

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Session]:
        """Each statement commits by itself."""
        with self._translated():
            async with self._autocommit.connect() as connection:
                yield Session(connection)

    @asynccontextmanager
    async def transaction(self, *, snapshot: bool = False) -> AsyncIterator[Session]:
        with self._translated():
            async with (self._snapshot if snapshot else self._engine).begin() as connection:
                yield Session(connection)

    async def listen(self, on_change: Callable[[], None]) -> None:
        """Call back after each commit of the projector or of a control, until the connection is lost."""
        with self._translated():
            connection = await self._open()
            try:
                await connection.add_listener(CHANNEL, lambda *_: on_change())
                while True:
                    await asyncio.sleep(2)
                    await connection.execute("SELECT 1", timeout=5)
            finally:
                connection.terminate()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._engine.dispose()
