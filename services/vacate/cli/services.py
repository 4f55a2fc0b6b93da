"""Puts services together in one process, and stops them cleanly."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

import structlog

from vacate.config import Settings
from vacate.config.settings import Cluster
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.watermarks import watch_watermarks
from vacate.monitoring.logs import configure_logs
from vacate.monitoring.service import run_monitoring
from vacate.store.database import Database
from vacate.store.schema import check_schema
from vacate.tasks import together

log = structlog.get_logger()

Job = Coroutine[Any, Any, None]


def prepare_process() -> None:
    configure_logs()
    # A batch allocates tens of thousands of objects, and almost none of them in cycles.
    gc.set_threshold(50_000, 20, 20)


async def until_signalled(job: Job) -> None:
    task = asyncio.ensure_future(job)

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task
    log.info("stopped")


def _projector(settings: Settings, database: Database, clusters: Sequence[Cluster]) -> Job:
    from vacate.projector.service import Projector

    return Projector(settings, database).run()


def _reconciler(settings: Settings, database: Database, clusters: Sequence[Cluster]) -> Job:
    from vacate.reconciler.service import Reconcilers

    return Reconcilers(settings, database, clusters).run()


def _surge(settings: Settings, database: Database, clusters: Sequence[Cluster]) -> Job:
    from vacate.surge.service import run_surge

    return run_surge(settings, database, clusters)


def _web(settings: Settings, database: Database, clusters: Sequence[Cluster]) -> Job:
    from vacate.web.service import run_web

    return run_web(settings)


_SERVICES: dict[str, Callable[[Settings, Database, Sequence[Cluster]], Job]] = {
    "projector": _projector,
    "reconciler": _reconciler,
    "surge": _surge,
    "web": _web,
}
_NEED_CLUSTERS = {"reconciler", "surge"}


async def _check_credentials(clusters: Sequence[Cluster]) -> None:
    from vacate.kube.api import ClusterApi

    if not clusters:
        raise VacateError("no cluster in the configuration has a kubeconfig, a context or inCluster")

    async def check(cluster: Cluster) -> None:
        # A credential plugin that fails may work later, and must not hold up the other clusters.
        with suppress(UnavailableError):
            async with ClusterApi(cluster) as api:
                await api.ready()

    await together(**{cluster.name: check(cluster) for cluster in clusters})


async def serve(settings: Settings, names: Sequence[str] = (), only_clusters: Sequence[str] = ()) -> None:
    """A fault at the start ends it with one line. Once it runs, it outlasts any server's outage."""
    clusters = [settings.cluster(name) for name in only_clusters]
    clusters = clusters or [cluster for cluster in settings.clusters if cluster.has_credentials]
    configured = [name for name in _SERVICES if name != "web" or settings.web]
    names = names or [name for name in configured if clusters or name not in _NEED_CLUSTERS]
    async with Database(settings.postgres.url.get_secret_value(), service=True) as database:
        await check_schema(database)
        # The page must be able to start, and say why nothing moves, while Kafka is down.
        if set(names) != {"web"}:
            async with watch_watermarks(settings.kafka, list(settings.kafka.topics)):
                pass
        if _NEED_CLUSTERS.intersection(names):
            await _check_credentials(clusters)
        jobs = {name: _SERVICES[name](settings, database, clusters) for name in dict.fromkeys(names)}
        log.info("started", services=list(jobs))
        await together(monitoring=run_monitoring(settings, list(jobs)), **jobs)
