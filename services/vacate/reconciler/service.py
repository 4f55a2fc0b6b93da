"""Runs a reconciler for each cluster whose lease this process can get."""

import asyncio
from contextlib import suppress
from datetime import datetime
from functools import partial

import structlog

from vacate.config.live import Live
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
    def __init__(self, live: Live, database: Database) -> None:
        self._live, self._database = live, database
        # These go by the name of the lease, and hold only the clusters whose lease is ours.
        self._clusters: dict[str, Cluster] = {}
        self._leaving: dict[str, asyncio.Task[None]] = {}
        self._epochs: dict[str, datetime] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.running: dict[str, ClusterReconciler] = {}

    async def run(self) -> None:
        async with Sender(self._live.settings.kafka) as sender:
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
            configured = {leases.of_cluster(cluster.name): cluster for cluster in self._live.clusters}
            async with self._database.connect() as session:
                held = await leases.extend(session, self._epochs) if self._epochs else set()
                for name, task in list(self._tasks.items()):
                    if task.done():
                        task.result()
                    if name not in held:
                        log.warning("another reconciler has taken over", cluster=self._clusters[name].name)
                        await self._stop(name)
                    elif self._has_wound_down(name, configured.get(name)):
                        epoch = self._epochs[name]
                        await self._stop(name)
                        await leases.extend(session, {name: epoch}, seconds=0)
                free = configured.keys() - self._epochs.keys()
                for name, epoch in (await leases.acquire(session, free) if free else {}).items():
                    cluster = self._clusters[name] = configured[name]
                    self._epochs[name] = epoch
                    job = persist(
                        f"cluster {cluster.name}", partial(self._serve, cluster, epoch, follower, sender)
                    )
                    self._tasks[name] = asyncio.create_task(job, name=name)
            await asyncio.sleep(_LEASE_POLL_SECONDS)

    def _has_wound_down(self, name: str, configured: Cluster | None) -> bool:
        """A cluster that a reload has changed or removed winds down beside the others, delaying none."""
        cluster = self._clusters[name]
        if name not in self._leaving:
            if configured and configured.connection == cluster.connection:
                return False
            if cluster.name not in self.running:
                return True
            log.info("letting go of the cluster, since its configuration has changed", cluster=cluster.name)
            self._leaving[name] = asyncio.create_task(self.running[cluster.name].wind_down(), name=name)
        return self._leaving[name].done()

    async def _serve(self, cluster: Cluster, epoch: datetime, follower: Follower, sender: Sender) -> None:
        async with self._database.connect() as session:
            head = await follower.read_head(session)
        wanted = Wanted(cluster.name, epoch, head.fleet_id, head.position, follower.clock)
        topic = self._live.settings.kafka.topics.observations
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
        del self._epochs[name], self._clusters[name]
        tasks = [task for task in (self._tasks.pop(name), self._leaving.pop(name, None)) if task]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)

    async def _hand_over(self) -> None:
        epochs = dict(self._epochs)
        await asyncio.gather(*(reconciler.wind_down() for reconciler in self.running.values()))
        await asyncio.gather(*map(self._stop, epochs))
        with suppress(VacateError, TimeoutError):
            async with asyncio.timeout(2), self._database.connect() as session:
                await leases.extend(session, epochs, seconds=0)
