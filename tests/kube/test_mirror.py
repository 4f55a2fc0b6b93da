import asyncio
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.cluster import Cluster, unique
from tests.support.waiting import eventually
from vacate.config import settings
from vacate.kube import api as kube_api
from vacate.kube import mirror as kube_mirror
from vacate.kube.api import ClusterApi, Resource
from vacate.kube.mirror import Mirror
from vacate.kube.records import read_name

OBJECTS = Resource("vacate.dev/v1alpha1", "evictions")


class Relay:
    """Passes TCP on to the API server, until it is told to hold the answers back or to cut the line."""

    def __init__(self, server):
        self._server, self._transports = urlsplit(server), []
        self.flowing, self.refusing = asyncio.Event(), False
        self.flowing.set()

    async def serve(self, reader, writer):
        if self.refusing:
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(self._server.hostname, self._server.port)
        self._transports += [writer.transport, far_writer.transport]
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(65536):
                await self.flowing.wait()
                writer.write(data)
        writer.close()

    def cut(self):
        self.refusing = True
        while self._transports:
            self._transports.pop().abort()


class Rig:
    """A mirror of Evictions behind the relay, and a way to write them that goes around it."""

    def __init__(self, cluster, namespace, relay, api, direct):
        self.cluster, self.namespace, self.relay, self._direct = cluster, namespace, relay, direct
        self.mirror, self.changes, self.errors, self.pages = Mirror(api, OBJECTS, read_name), [], [], 0
        self.mirror.listeners.append(self._note)
        pages = api.pages

        async def counted(path):
            self.errors.append(self.mirror.error)
            async for page in pages(path):
                self.pages += 1
                yield page

        api.pages = counted

    def _note(self, old, new):
        if (record := new or old).namespace == self.namespace:
            self.changes.append((record.name, "changed" if old and new else "added" if new else "removed"))

    def held(self, name):
        return self.mirror.items.get(f"{self.namespace}/{name}")

    async def create(self, name):
        body = {"apiVersion": OBJECTS.version, "kind": "Eviction", "metadata": {"name": name}}
        body["spec"] = {"target": {"pod": {"name": name, "uid": name}}}
        return await self._direct.write("POST", OBJECTS.path(self.namespace), body)

    async def change(self, name):
        return await self._direct.patch(
            OBJECTS.path(self.namespace, name), {"metadata": {"labels": {"a": unique("a")}}}
        )

    async def delete(self, name):
        await self.cluster.delete("evictions", name, self.namespace)

    async def news(self):
        """The changes since the last call, once the watch has passed all that was written."""
        await self.create(marker := unique("marker"))
        await eventually(lambda: self.held(marker) and self.mirror.unbroken_since)
        changes, self.changes = self.changes, []
        return [change for change in changes if not change[0].startswith("marker")]

    async def cut(self):
        self.relay.cut()
        await eventually(lambda: self.mirror.unbroken_since is None and self.mirror.error)


@pytest.fixture
async def rig(sandbox, tmp_path):
    async with Cluster(sandbox.kubeconfig, "cluster-1") as cluster:
        namespace, relay = (await cluster.namespace())["metadata"]["name"], Relay(cluster.server)
        server = await asyncio.start_server(relay.serve, "127.0.0.1", 0)
        relayed = f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        document = yaml.safe_load(sandbox.kubeconfig.read_text())
        next(c for c in document["clusters"] if c["cluster"]["server"] == cluster.server)["cluster"][
            "server"
        ] = relayed
        (tmp_path / "kubeconfig").write_text(yaml.safe_dump(document))
        through, direct = (
            ClusterApi(settings.Cluster(name="c", kubeconfig=path, context="cluster-1"))
            for path in (tmp_path / "kubeconfig", sandbox.kubeconfig)
        )
        async with through, direct:
            made = Rig(cluster, namespace, relay, through, direct)
            running = asyncio.create_task(made.mirror.run())
            await made.news()
            yield made
            running.cancel()
        relay.flowing.set()
        relay.cut()
        server.close()
        await cluster.delete("namespaces", namespace)


async def test_a_cut_watch_says_so_and_then_resumes_without_losing_a_change(rig, monkeypatch):
    monkeypatch.setattr(kube_mirror, "_RESUME_WITHIN_SECONDS", 600)
    await rig.create("a")
    await rig.news()
    await rig.cut()
    assert rig.mirror.error.startswith("cannot watch evictions.vacate.dev/v1alpha1: the API server at")
    await rig.change("a")
    await rig.delete("a")
    await rig.create("a")
    rig.relay.refusing, pages = False, rig.pages
    assert await rig.news() == [("a", "changed"), ("a", "removed"), ("a", "added")]
    assert (rig.pages, rig.mirror.error) == (pages, "")


@pytest.mark.parametrize("gap", ["long", "expired"])
async def test_after_a_gap_a_paged_list_makes_it_true_before_it_is_trusted(rig, monkeypatch, gap):
    monkeypatch.setattr(kube_api, "_PAGE", 3)
    monkeypatch.setattr(kube_mirror, "_RESUME_WITHIN_SECONDS", 0 if gap == "long" else 600)
    for name in ("same", "changed", "deleted", "remade"):
        await rig.create(name)
    await rig.news()
    await rig.cut()
    if gap == "expired":
        # The server keeps minutes of history, but none from before the CRD was made.
        rig.mirror._version = "1"
    await rig.change("changed")
    await rig.delete("deleted")
    await rig.delete("remade")
    remade = read_name(await rig.create("remade"))
    rig.relay.refusing, pages = False, rig.pages
    await eventually(lambda: rig.held("remade") == remade or (gap == "long" and rig.mirror.unbroken_since))
    assert rig.held("deleted") is None
    expected = [("deleted", "removed"), ("changed", "changed"), ("remade", "removed"), ("remade", "added")]
    assert await rig.news() == expected
    assert rig.pages - pages > 1
    assert ("answered 410" in rig.errors[-1]) == (gap == "expired")


async def test_an_offer_ahead_of_the_watch_is_not_undone_by_older_events(rig):
    await rig.create("a")
    await rig.create("b")
    await rig.news()
    rig.relay.flowing.clear()
    await rig.change("a")
    ours = rig.mirror.offer(rig.held("a"), await rig.change("a"))
    await rig.delete("b")
    rig.mirror.discard(rig.held("b"))
    anew = rig.mirror.offer(None, await rig.create("b"))
    rig.relay.flowing.set()
    assert await rig.news() == [("a", "changed"), ("b", "removed"), ("b", "added")]
    assert (rig.held("a"), rig.held("b")) == (ours, anew)
    await rig.delete("a")
    assert await rig.news() == [("a", "removed")]


async def test_an_offer_behind_the_watch_changes_nothing(rig):
    created = await rig.create("gone")
    await rig.delete("gone")
    await rig.create("a")
    await rig.news()
    before, ours = rig.held("a"), await rig.change("a")
    newest = read_name(await rig.change("a"))
    await rig.news()
    rig.mirror.offer(None, created)
    rig.mirror.offer(before, ours)
    assert (await rig.news(), rig.held("gone"), rig.held("a")) == ([], None, newest)


async def test_an_offer_follows_an_earlier_write_that_the_watch_had_already_shown(rig):
    created = await rig.create("a")
    await rig.news()
    rig.relay.flowing.clear()
    ours = rig.mirror.offer(rig.mirror.offer(None, created), await rig.change("a"))
    assert rig.held("a") == ours
