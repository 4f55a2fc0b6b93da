"""An API server's reads, watches and patches, behind the transport of the real ClusterApi."""

import asyncio
from collections import defaultdict
from contextlib import asynccontextmanager
from itertools import count
from types import SimpleNamespace
from uuid import UUID

from msgspec import json

from tests.simulation.network import Server, Signal
from vacate.domain.policy import selects
from vacate.kube.api import ClusterApi, UnreachableError


def failure(code, message, kind="", cause=None):
    details = {"kind": kind, "causes": [{"reason": cause}] if cause else None}
    return code, {"code": code, "message": message, "details": details}


def merge(target, patch):
    for key, value in patch.items():
        if value is None:
            target.pop(key, None)
        elif isinstance(value, dict):
            merge(target.setdefault(key, {}), value)
        else:
            target[key] = value


class ApiServer(Server):
    """It has one namespace, so objects go by plural and name."""

    # Just under the time after which the server gives a request up.
    longest_delay = 14.0

    def __init__(self, loop, random, name):
        super().__init__(loop, random, name)
        self.objects = defaultdict(dict)
        self.on_change = lambda plural: None
        # Each is called as a request leaves vacate, and returns what happens when it arrives.
        self.handlers = {}
        # By plural: until when its watches show nothing new.
        self.lagging = defaultdict(float)
        self._history, self._news = defaultdict(list), defaultdict(lambda: Signal(loop))
        self._versions, self._version, self._oldest, self._breaks = count(2), 1, 0, 0

    def error(self, sent):
        return UnreachableError(str(super().error(sent)), sent)

    def stamp(self):
        return self.loop.now().replace(microsecond=0)

    def create(self, plural, name, spec, status=None, **metadata):
        uid = str(UUID(int=self.random.getrandbits(128), version=4))
        metadata |= {"name": name, "uid": uid, "creationTimestamp": self.stamp()}
        metadata |= {} if plural == "nodes" else {"namespace": "shop"}
        made = self.objects[plural][name] = {"metadata": metadata, "spec": spec, "status": status or {}}
        self._record(plural, "ADDED", made)
        return made

    def patch(self, plural, found, patch):
        before = json.encode(found)
        merge(found, patch)
        if json.encode(found) != before:
            self._record(plural, "MODIFIED", found)

    def remove(self, plural, found):
        del self.objects[plural][found["metadata"]["name"]]
        self._record(plural, "DELETED", found)

    def _record(self, plural, kind, found):
        self._version = next(self._versions)
        found["metadata"]["resourceVersion"] = str(self._version)
        self._history[plural].append((self._version, json.encode({"type": kind, "object": found}) + b"\n"))
        self._news[plural].fire()
        self.on_change(plural)

    def break_watches(self, expire):
        self._breaks += 1
        if expire:
            self._oldest = self._version
        for signal in self._news.values():
            signal.fire()

    def read(self, plural, name, query):
        if plural == "namespaces":
            return 200, {"metadata": {"uid": self.name}}
        if name:
            found = self.objects[plural].get(name)
            return (200, found) if found else failure(404, "not found", plural)
        node = query.get("fieldSelector", "").removeprefix("spec.nodeName=")
        items = [
            found
            for found in self.objects[plural].values()
            if selects(query.get("labelSelector", ""), found["metadata"].get("labels", {}))
            and (not node or found["spec"].get("nodeName") == node)
        ]
        return 200, {"metadata": {"resourceVersion": str(self._version)}, "items": items}

    async def watch(self, plural, query):
        loop, history, breaks = self.loop, self._history[plural], self._breaks
        after, ends_at = int(query["resourceVersion"]), loop.time() + int(query["timeoutSeconds"])
        if after < self._oldest:
            yield json.encode({"type": "ERROR", "object": failure(410, "too old")[1]}) + b"\n"
            return
        sent = sum(version <= after for version, _ in history)
        while (left := ends_at - loop.time()) > 1e-6:
            if breaks != self._breaks or not self.reachable():
                raise self.error(sent=True)
            if (lag := self.lagging[plural] - loop.time()) > 1e-6 or sent == len(history):
                await self._news[plural].wait(min(lag, left) if lag > 1e-6 else left)
                continue
            lines, sent = [line for _, line in history[sent:]], len(history)
            await asyncio.sleep(self.random.uniform(0.001, 0.05))
            yield b"".join(lines)


class Client(ClusterApi):
    def __init__(self, cluster, server):
        super().__init__(cluster)
        self._server = server

    async def ready(self):
        return self._server

    @asynccontextmanager
    async def exchange(self, method, path, parameters=None, body=None, **options):
        server, query = self._server, dict(parameters or {})
        plural, name, *_ = *path.partition("/v1/")[2].removeprefix("namespaces/shop/").split("/"), None
        if query.get("watch"):
            await server.call(lambda: None)
            yield SimpleNamespace(
                status=200, content=SimpleNamespace(iter_any=lambda: server.watch(plural, query))
            )
            return
        if method == "GET" or not server.reachable():
            effect = lambda: server.read(plural, name, query)  # noqa: E731
        else:
            effect = server.handlers[method, plural](name, query, body)

        def answer():
            code, content = effect()
            return code, json.encode(content)

        try:
            async with asyncio.timeout(options["timeout"].total if "timeout" in options else 30):
                code, content = await server.call(answer)
        except TimeoutError:
            raise server.error(sent=True) from None

        async def read():
            return content

        yield SimpleNamespace(status=code, headers={}, read=read)
