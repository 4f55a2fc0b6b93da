"""Puts services together in one process, and stops them cleanly."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog

from vacate.config import Settings
from vacate.config.live import Contents, Live
from vacate.config.reloading import Reloader
from vacate.config.settings import Cluster
from vacate.errors import UnavailableError, VacateError
from vacate.kafka.topics import check_topics
from vacate.monitoring.logs import configure_logs
from vacate.monitoring.service import run_monitoring
from vacate.store.database import Database
from vacate.store.schema import check_schema
from vacate.tasks import together

log = structlog.get_logger()

Job = Coroutine[Any, Any, None]
_COLLECT_SECONDS = 60


def prepare_process() -> None:
    configure_logs()
    # A batch allocates tens of thousands of objects, and almost none of them in cycles.
    gc.set_threshold(50_000, 20, 20)


def _collect_garbage() -> None:
    """A dead connection is a small cycle around large buffers, which no count of objects notices."""
    gc.collect()
    asyncio.get_running_loop().call_later(_COLLECT_SECONDS, _collect_garbage)


async def until_signalled(job: Job) -> None:
    task = asyncio.ensure_future(job)
    asyncio.get_running_loop().call_later(_COLLECT_SECONDS, _collect_garbage)

    def stop() -> None:
        if not task.cancelling():
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task
    log.info("stopped")


def _projector(live: Live, database: Database) -> Job:
    from vacate.projector.service import Projector

    return Projector(live, database).run()


def _reconciler(live: Live, database: Database) -> Job:
    from vacate.reconciler.service import Reconcilers

    return Reconcilers(live, database).run()


def _has_work(name: str, live: Live) -> bool:
    if name == "descheduler" and not live.settings.descheduler.policies:
        return False
    return bool(live.clusters) or name not in _NEED_CLUSTERS


def _surge(live: Live, database: Database) -> Job:
    from vacate.surge.service import run_surge

    async def run() -> None:
        await (run_surge(live.settings, database, live.clusters) if live.clusters else asyncio.Event().wait())

    return live.follow(lambda: {cluster.name: cluster.connection for cluster in live.clusters}, run)


def _descheduler(live: Live, database: Database) -> Job:
    from vacate.descheduler.service import run_descheduler

    served: set[tuple[str, str]] = set()
    return live.follow(
        lambda: (live.clusters, live.settings.descheduler, live.policies),
        lambda: run_descheduler(live.settings, live.policies, database, live.clusters, served),
    )


def _web(live: Live, database: Database) -> Job:
    from vacate.web.service import run_web

    return run_web(live.settings)


_SERVICES: dict[str, Callable[[Live, Database], Job]] = {
    "projector": _projector,
    "reconciler": _reconciler,
    "surge": _surge,
    "descheduler": _descheduler,
    "web": _web,
}
_NEED_CLUSTERS = {"reconciler", "surge", "descheduler"}


async def _check_credentials(clusters: Sequence[Cluster]) -> None:
    from vacate.kube.api import ClusterApi

    async def check(cluster: Cluster) -> None:
        # A credential plugin that fails may work later, and must not hold up the other clusters.
        with suppress(UnavailableError):
            async with ClusterApi(cluster) as api:
                await api.ready()

    await together(**{cluster.name: check(cluster) for cluster in clusters})


def _topics_for(names: Sequence[str], settings: Settings) -> list[str]:
    """No more than these services use, since their Kafka user may be unable to see the rest."""
    topics = settings.kafka.topics
    needs = {
        "projector": list(topics),
        "reconciler": [topics.observations],
        "surge": [topics.assignments, topics.progress],
        "descheduler": [settings.kafka.sends_to, topics.events] if settings.descheduler.policies else [],
    }
    # The page needs none: it must be able to start, and say why nothing moves, while Kafka is down.
    return sorted({topic for name in names for topic in needs.get(name, ())})


def _check_policies(settings: Settings, policies: Contents) -> None:
    from vacate.descheduler.service import assign_policies

    assign_policies(settings, policies)


async def _check(names: Sequence[str], live: Live, settings: Settings, at_start: bool = False) -> None:
    """Of a reload only what is new is checked, so that a budget can be changed during an outage."""
    clusters, topics = live.clusters_in(settings), _topics_for(names, settings)
    if not at_start:
        clusters = [cluster for cluster in clusters if cluster not in live.clusters]
        topics = sorted(set(topics) - set(_topics_for(names, live.settings)))
    if at_start and "web" in names and settings.web:
        from vacate.web.access import guard

        guard(settings.web)
    if topics:
        await check_topics(settings.kafka, topics)
    if _NEED_CLUSTERS.intersection(names):
        await _check_credentials(clusters)


async def serve(
    settings: Settings, names: Sequence[str] = (), only_clusters: Sequence[str] = (), file: Path | None = None
) -> None:
    """A fault at the start ends it with one line. Once it runs, it outlasts any server's outage.

    The settings follow `file`, if they came from one.
    """
    live = Live(settings, only_clusters)
    if _NEED_CLUSTERS.intersection(names) and not live.clusters:
        raise VacateError("no cluster in the configuration has a kubeconfig, a context or inCluster")
    if "descheduler" in names and not settings.descheduler.policies:
        raise VacateError("descheduler.policies: the configuration names no policy")
    names = list(dict.fromkeys(names)) or [name for name in _SERVICES if name != "web" or settings.web]
    reloader = Reloader(
        live, file, partial(_check, names, live), _check_policies if "descheduler" in names else None
    )
    live.policies = reloader.checked_policies(settings)
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reloader.ask)
    async with Database(settings.postgres.url.get_secret_value(), service=True) as database:
        await check_schema(database)
        await _check(names, live, settings, at_start=True)
        jobs = {name: _SERVICES[name](live, database) for name in names}
        working = [name for name in names if _has_work(name, live)]
        log.info("started", services=working)
        await together(monitoring=run_monitoring(settings, working), reload=reloader.run(), **jobs)
