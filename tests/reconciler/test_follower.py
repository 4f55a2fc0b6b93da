import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

from vacate.reconciler.follower import Follower


async def test_losing_the_last_cluster_while_connecting_does_not_end_the_follower():
    connected = asyncio.Event()

    @asynccontextmanager
    async def connect():
        follower.copies.clear()
        connected.set()
        yield None

    follower = Follower(SimpleNamespace(connect=connect))
    follower.copies["cluster-1"] = None
    follower.changed.set()
    following = asyncio.create_task(follower.run())
    await connected.wait()
    assert not following.done()
    following.cancel()
