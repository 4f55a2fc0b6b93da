import pytest

from tests.support.cluster import Cluster


@pytest.fixture
async def admin(sandbox):
    async with Cluster(sandbox.kubeconfig, "cluster-2") as cluster:
        yield cluster


@pytest.fixture
async def space(admin):
    name = (await admin.namespace())["metadata"]["name"]
    yield name
    await admin.delete("namespaces", name)
