"""A 401 replaces the session, under whatever is using it."""

import asyncio
from urllib.parse import urlsplit

import pytest
import yaml

from tests.faults.links import ApiLink
from tests.support.cluster import Cluster, unique
from tests.support.waiting import eventually
from vacate.config import settings
from vacate.kube.api import ClusterApi, Resource, UnreachableError
from vacate.kube.mirror import Mirror
from vacate.kube.records import read_name


async def test_a_refused_token_neither_freezes_a_watch_nor_crashes_a_read(sandbox, tmp_path):
    async with (
        Cluster(sandbox.kubeconfig, "cluster-1") as admin,
        ApiLink(urlsplit(admin.server).port, admin._tls) as link,
    ):
        (kubeconfig := tmp_path / "kubeconfig").write_text(yaml.safe_dump(link.kubeconfig(admin._token)))
        async with ClusterApi(settings.Cluster(name="c", kubeconfig=str(kubeconfig))) as api:
            mirror = Mirror(api, Resource("v1", "configmaps"), read_name)
            watching = asyncio.create_task(mirror.run())
            await eventually(lambda: mirror.unbroken_since)
            await api.identity()
            (await api.ready()).headers["authorization"] = "Bearer expired"
            assert (await api.request("GET", "/api/v1/nodes")).code == 401

            old, api._rejected = api._transport, False
            with link.stalled():
                reading = asyncio.create_task(api.identity())
                await eventually(lambda: len(old.session.connector._acquired) == 2)
                api._rejected = True
                await api.ready()
                with pytest.raises(UnreachableError):
                    await reading

            name = unique("after")
            await admin.create("configmaps", {"metadata": {"name": name}}, "default")
            await eventually(lambda: f"default/{name}" in mirror.items, 10)
            watching.cancel()
            await admin.delete("configmaps", name, "default")
