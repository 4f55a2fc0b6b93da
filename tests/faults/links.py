"""Loopback proxies between one process and one server, which can be cut or stalled."""

import asyncio
import re
from contextlib import contextmanager, suppress

HOST = "127.0.0.1"


class Link:
    def __init__(self, port, tls=None):
        self._server_port, self._tls = port, tls
        self._writers, self._tasks = set(), set()
        self._cut = False
        self._flowing = asyncio.Event()
        self._flowing.set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        self.address = f"{HOST}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.drop_connections()
        for task in self._tasks:
            task.cancel()

    def drop_connections(self):
        for writer in self._writers:
            writer.transport.abort()

    def lead_to(self, port, tls=None):
        self._server_port, self._tls = port, tls
        self.drop_connections()

    @contextmanager
    def cut(self):
        """Every connection is reset, and so is each new one."""
        self._cut = True
        self.drop_connections()
        try:
            yield
        finally:
            self._cut = False

    @contextmanager
    def stalled(self):
        """Nothing passes and nothing is closed. Afterwards all arrives, even if its sender has given up."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    async def from_client(self, reader):
        return await reader.read(2**16)

    async def from_server(self, reader):
        return await reader.read(2**16)

    def _accept(self, reader, writer):
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, client_reader, client):
        ends = [client]
        self._writers.add(client)
        try:
            await self._flowing.wait()
            with suppress(OSError):
                if not self._cut:
                    server_reader, server = await asyncio.open_connection(
                        HOST, self._server_port, ssl=self._tls
                    )
                    ends.append(server)
                    self._writers.add(server)
                    await asyncio.gather(
                        self._pump(self.from_client, client_reader, server),
                        self._pump(self.from_server, server_reader, client),
                    )
        finally:
            for end in ends:
                self._writers.discard(end)
                end.transport.abort()

    async def _pump(self, read, reader, writer):
        with suppress(OSError, asyncio.IncompleteReadError):
            while data := await read(reader):
                await self._flowing.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await self._flowing.wait()
        writer.close()


class KafkaLink(Link):
    """Puts its own port in the broker's answers, or the client would go around it after bootstrapping."""

    async def from_server(self, reader):
        size = await reader.readexactly(4)
        answer = await reader.readexactly(int.from_bytes(size))
        broker, own = (HOST.encode() + port.to_bytes(4) for port in (self._server_port, self.port))
        return size + answer.replace(broker, own)


class ApiLink(Link):
    """Takes plain HTTP, and speaks TLS to the API server."""

    _expiring = False

    def kubeconfig(self, token, name="c"):
        return {
            "clusters": [{"name": name, "cluster": {"server": f"http://{self.address}"}}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "current-context": name,
        }

    @contextmanager
    def expiring_watches(self):
        """Every watch starts again from a version so old that the server answers 410."""
        self._expiring = True
        self.drop_connections()
        try:
            yield
        finally:
            self._expiring = False

    async def from_client(self, reader):
        data = await super().from_client(reader)
        return re.sub(rb"(?<=[?&]resourceVersion=)\d+", b"1", data) if self._expiring else data
