"""Runs a reconciler for each cluster whose lease this process can get."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial

import structlog

from vacate.config import Settings
from vacate.config.settings import Cluster
from vacate.errors import VacateError
from vacate.kafka.sender import Sender
from vacate.kube.api import ClusterApi
from vacate.reconciler.cluster import ClusterReconciler
from vacate.reconciler.follower import Follower, StoreReplacedError
from vacate.reconciler.wanted import Wanted
from vacate.store import leases
from vacate.store.database import Database
from vacate.tasks import persist, together

log = structlog.get_logger(service="reconciler")

_LEASE_POLL_SECONDS = 0.5


class Reconcilers:
    def __init__(self, settings: Settings, database: Database, clusters: Sequence[Cluster]) -> None:
        self._settings, self._database = settings, database
        self._clusters = {leases.of_cluster(cluster.name): cluster for cluster in clusters}
        self._epochs: dict[str, datetime] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.running: dict[str, ClusterReconciler] = {}

    async def run(self) -> None:
        async with Sender(self._settings.kafka) as sender:
            while True:
                follower = Follower(self._database)
                try:
                    await together(
                        leases=persist("keeping leases", partial(self._keep_leases, follower, sender)),
                        follow=persist("reading the store", follower.run),
                        listen=persist("listening", partial(self._database.listen, follower.changed.set)),
                    )
                except StoreReplacedError as error:
                    log.warning("starting again", cause=str(error))
                finally:
                    await self._hand_over()

    async def _keep_leases(self, follower: Follower, sender: Sender) -> None:
        while True:
            async with self._database.connect() as session:
                held = await leases.extend(session, self._epochs) if self._epochs else set()
                for name, task in list(self._tasks.items()):
                    if task.done():
                        task.result()
                    if name not in held:
                        log.warning("another reconciler has taken over", cluster=self._clusters[name].name)
                        await self._stop(name)
                free = self._clusters.keys() - self._epochs.keys()
                for name, epoch in (await leases.acquire(session, free) if free else {}).items():
                    self._epochs[name], cluster = epoch, self._clusters[name]
                    job = persist(
                        f"cluster {cluster.name}", partial(self._serve, cluster, epoch, follower, sender)
                    )
                    self._tasks[name] = asyncio.create_task(job, name=name)
            await asyncio.sleep(_LEASE_POLL_SECONDS)

    async def _serve(self, cluster: Cluster, epoch: datetime, follower: Follower, sender: Sender) -> None:
        async with self._database.connect() as session:
            head = await follower.read_head(session)
        wanted = Wanted(cluster.name, epoch, head.fleet_id, head.position, follower.clock)
        topic = self._settings.kafka.topics.observations
        async with ClusterApi(cluster) as api:
            reconciler = ClusterReconciler(wanted, api, cluster.mode, self._database, sender, topic)
            try:
                await follower.load(wanted)
                self.running[cluster.name] = reconciler
                await reconciler.run()
            finally:
                follower.copies.pop(cluster.name, None)
                self.running.pop(cluster.name, None)

    async def _stop(self, name: str) -> None:
        del self._epochs[name]
        task = self._tasks.pop(name)
        task.cancel()
        await asyncio.wait([task])

    async def _hand_over(self) -> None:
        epochs = dict(self._epochs)
        await asyncio.gather(*(reconciler.wind_down() for reconciler in self.running.values()))
        await asyncio.gather(*map(self._stop, epochs))
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(2), self._database.connect() as session:
                await leases.extend(session, epochs, seconds=0)
