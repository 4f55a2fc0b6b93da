import pytest

from tests.support.cluster import Cluster
from tests.support.installation import Installation


class TidyCluster(Cluster):
    """Removes the cluster-wide objects that a test made, so that the next test does not meet them."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._made = []

    async def create(self, resource, body, namespace=None):
        created = await super().create(resource, body, namespace)
        if "namespace" not in created["metadata"]:
            self._made.append((resource, created["metadata"]["name"]))
        return created

    async def close(self):
        for resource, name in sorted(self._made, key=lambda made: "webhook" not in made[0]):
            if resource != "namespaces":
                await self.delete(resource, name)
            elif (found := await self.get(resource, name)) and "deletionTimestamp" not in found["metadata"]:
                # The namespace's own deletion begins only after some seconds.
                await self.request("DELETE", f"/apis/vacate.dev/v1alpha1/namespaces/{name}/evictionrequests")
                await self.delete(resource, name)
        await super().close()


@pytest.fixture
async def cluster(sandbox):
    async with TidyCluster(sandbox.kubeconfig, "cluster-1") as client:
        yield client


@pytest.fixture
async def other_cluster(sandbox):
    async with TidyCluster(sandbox.kubeconfig, "cluster-2") as client:
        yield client


@pytest.fixture
async def ns(cluster):
    return (await cluster.namespace())["metadata"]["name"]


@pytest.fixture
async def install(sandbox, tmp_path, cluster):
    """`await install(**configuration)` gives a running Installation; with `start=False`, one that is set up.

    Every test that uses it also shows that the tables equal the fold of the log.
    """
    made = []

    async def install(start=True, **keys):
        made.append(Installation(sandbox, tmp_path))
        await made[-1].create(**keys)
        if start:
            await made[-1].start()
        return made[-1]

    yield install
    assert [await installation.close() for installation in made] == [[]] * len(made)


@pytest.fixture
async def vacate(install):
    return await install()
