"""`vacate run descheduler`: each cluster's policies, on an interval."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial

import structlog

from vacate.config import Settings
from vacate.config.live import Contents
from vacate.config.settings import Cluster
from vacate.descheduler.lease import LEASE_SECONDS, Lease, hold
from vacate.descheduler.live import LiveRun, retire
from vacate.descheduler.loading import parse_policy
from vacate.descheduler.policy import Policy
from vacate.errors import UnavailableError, VacateError
from vacate.kube.api import ClusterApi
from vacate.placement.selectors import Selector
from vacate.store.database import Database
from vacate.store.leases import FencedError
from vacate.tasks import persist, together
from vacate.text import stamp

log = structlog.get_logger(service="descheduler")


def assign_policies(settings: Settings, files: Contents) -> dict[str, dict[str, Policy]]:
    """Each cluster's policies by name. Every file is checked, whether or not a cluster gets it."""
    assigned: dict[str, dict[str, Policy]] = {cluster.name: {} for cluster in settings.clusters}
    for position, entry in enumerate(settings.descheduler.policies):
        policy = parse_policy(files[entry.file], str(entry.file))
        selector = Selector.parse(entry.cluster_selector or "")
        matching = [cluster for cluster in settings.clusters if selector.matches(cluster.labels)]
        if matching:
            settings.check_cluster_labels(selector, f"descheduler.policies[{position}].clusterSelector")
        for cluster in matching:
            assigned[cluster.name][entry.name] = policy
    return assigned


async def run_descheduler(
    settings: Settings,
    files: Contents,
    database: Database,
    clusters: Sequence[Cluster],
    served: set[tuple[str, str]],
) -> None:
    """`served` outlives a reload. It holds each cluster and policy that may have open requests."""
    assigned = assign_policies(settings, files)
    used = {name: policy for cluster in clusters for name, policy in assigned[cluster.name].items()}
    for entry in settings.descheduler.policies:
        for warning in used[entry.name].warnings if entry.name in used else ["it matches no cluster here"]:
            log.warning("check the policy", policy=entry.name, cause=warning)
    current = {(cluster.name, name) for cluster in clusters for name in assigned[cluster.name]}
    served |= current

    async def retire_the_rest() -> None:
        for cluster, policy in sorted(served - current):
            await _retire(settings, database, cluster, policy)
            served.remove((cluster, policy))

    await together(
        **{"retiring policies": persist("withdrawing what a removed policy asked for", retire_the_rest)},
        **{
            cluster.name: persist(
                f"descheduling {cluster.name}",
                partial(_serve, settings, database, cluster, assigned[cluster.name]),
            )
            for cluster in clusters
            if assigned[cluster.name]
        },
        # With nothing to do it stays up all the same, as a service is expected to.
        **{"descheduler at rest": asyncio.Event().wait()},
    )


async def _retire(settings: Settings, database: Database, cluster: str, policy: str) -> None:
    about = log.bind(cluster=cluster, policy=policy)
    try:
        about.info("policy removed", withdrawn=await retire(settings, database, cluster, policy))
    except UnavailableError:
        raise
    except VacateError as error:
        about.warning("policy removed, and its requests are left to lapse", cause=str(error))


async def _serve(
    settings: Settings, database: Database, cluster: Cluster, policies: Mapping[str, Policy]
) -> None:
    clock, interval = asyncio.get_running_loop().time, settings.descheduler.interval
    # The lease is kept between cycles too, or two processes would take turns and double the rate.
    async with hold(database, cluster.name) as lease, ClusterApi(cluster) as api:
        while True:
            due = clock() + interval
            for name, policy in policies.items():
                await _cycle(LiveRun(settings, database, api, name, policy), lease)
            await asyncio.sleep(max(due - clock(), min(interval, LEASE_SECONDS) / 2))


async def _cycle(run: LiveRun, lease: Lease) -> None:
    about = log.bind(cluster=run.api.name, policy=run.name)
    try:
        await lease.confirm()
        outcome = await run.act(lease)
    except FencedError:
        raise
    except Exception as error:
        # A fault in one cluster, or in a plugin from elsewhere, must not stop the other services.
        about.warning("cycle failed", cause=str(error), exc_info=not isinstance(error, VacateError))
        return
    cycle = outcome.cycle
    for problem in cycle.problems:
        about.warning("cycle incomplete", cause=problem)
    about.info(
        "cycle",
        chosen=len(cycle.chosen),
        still_open=len(cycle.still_matching),
        withdrawn=len(cycle.no_longer_matching),
        cooling_down={workload: stamp(until) for workload, until in outcome.past.cooling_down.items()},
    )
