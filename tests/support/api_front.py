"""An HTTP proxy before a real API server, for the answers that one cannot be made to give on demand."""

import asyncio
from collections import deque
from contextlib import asynccontextmanager, suppress

import aiohttp
import yaml
from aiohttp import web


class Front:
    def __init__(self, cluster):
        self._cluster = cluster
        self._exchanges = set()
        self._away = False
        # Each takes the next eviction call: an async function of `forward` that returns the response.
        self.scripted = deque()
        # (time, pod, body, whether it was a dry run) of each eviction call.
        self.calls = []
        self.entry = None

    def go_away(self):
        self._away = True
        for transport in self._exchanges:
            transport.abort()

    def come_back(self):
        self._away = False

    async def handle(self, request):
        if self._away:
            return web.Response(status=503, text="no healthy upstream")
        body, transport = await request.read(), request.transport
        self._exchanges.add(transport)

        def send():
            headers = {"Content-Type": request.content_type} if body else {}
            return self._cluster._send(request.method, request.path_qs, data=body or None, headers=headers)

        async def forward():
            async with send() as answer:
                return web.Response(
                    status=answer.status, body=await answer.read(), content_type=answer.content_type
                )

        try:
            if request.path.endswith("/eviction"):
                now, pod = asyncio.get_running_loop().time(), request.path.split("/")[-2]
                self.calls.append((now, pod, await request.json(), "dryRun" in request.query))
                if self.scripted:
                    return await self.scripted.popleft()(forward)
            if "watch" not in request.query:
                return await forward()
            async with send() as answer:
                stream = web.StreamResponse(status=answer.status)
                with suppress(ConnectionError, aiohttp.ClientError):
                    await stream.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await stream.write(chunk)
                return stream
        finally:
            self._exchanges.discard(transport)


@asynccontextmanager
async def api_front(cluster, directory):
    """`front.entry` is the cluster's entry for the configuration."""
    front, app = Front(cluster), web.Application()
    app.router.add_route("*", "/{path:.*}", front.handle)
    runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    kubeconfig = directory / f"{cluster.name}-front"
    document = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{runner.addresses[0][1]}"}}],
        "users": [{"name": "u", "user": {"token": "unused"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "c",
    }
    kubeconfig.write_text(yaml.safe_dump(document))
    front.entry = {"name": cluster.name, "kubeconfig": str(kubeconfig)}
    try:
        yield front
    finally:
        front.go_away()
        await runner.cleanup()
