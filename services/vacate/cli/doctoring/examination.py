"""Runs every check. One that fails stops only those that depend on it."""

import asyncio
from collections.abc import Sequence

from vacate.cli.doctoring.clusters import ClusterChecks
from vacate.cli.doctoring.findings import Finding, Findings
from vacate.cli.doctoring.servers import check_kafka, check_store
from vacate.config import Settings
from vacate.config.documents import read_bytes
from vacate.config.settings import Cluster
from vacate.descheduler.policy import Policy
from vacate.descheduler.service import assign_policies
from vacate.errors import VacateError
from vacate.text import counted


def _check_policies(settings: Settings, fleet: Findings) -> dict[str, dict[str, Policy]]:
    entries = settings.descheduler.policies
    try:
        assigned = assign_policies(settings, {entry.file: read_bytes(entry.file) for entry in entries})
    except VacateError as error:
        fleet.add("policy", "fault", error, "Correct it, or the descheduler will not start.")
        return {}
    for entry in entries:
        if names := [cluster for cluster, policies in assigned.items() if entry.name in policies]:
            fleet.add("policy", "ok", f"{entry.name} is for {counted(len(names), 'cluster')}")
        else:
            fleet.add("policy", "warning", f"{entry.name} matches no cluster", "Check its clusterSelector.")
    return assigned


async def examine(settings: Settings, clusters: Sequence[Cluster]) -> list[Finding]:
    postgres, kafka, fleet = Findings("Postgres"), Findings("Kafka"), Findings("Fleet")
    stored, _ = await asyncio.gather(
        check_store(settings, postgres, fleet), check_kafka(settings.kafka, kafka)
    )
    policies = _check_policies(settings, fleet)
    checks = {
        c.name: ClusterChecks(
            settings, c, stored, Findings(f"Cluster {c.name}"), policies.get(c.name, {}).values()
        )
        for c in clusters
    }
    await asyncio.gather(*(check.run() for check in checks.values()))
    first_names: dict[str, str] = {}
    for name, check in checks.items():
        if check.identity and (first := first_names.setdefault(check.identity, name)) != name:
            fix = "Correct its kubeconfig or context. Under two names, a cluster gets each budget twice."
            check.findings.add("identity", "fault", f"this is the same cluster as {first}", fix)
    parts = (postgres, kafka, fleet, *(check.findings for check in checks.values()))
    return [finding for part in parts for finding in part.found]
