"""Runs every check. One that fails stops only those that depend on it."""

import asyncio
from collections.abc import Sequence

from vacate.cli.doctoring.clusters import ClusterChecks
from vacate.cli.doctoring.findings import Finding, Findings
from vacate.cli.doctoring.servers import check_kafka, check_store
from vacate.config import Settings
from vacate.config.settings import Cluster


async def examine(settings: Settings, clusters: Sequence[Cluster]) -> list[Finding]:
    postgres, kafka, fleet = Findings("Postgres"), Findings("Kafka"), Findings("Fleet")
    stored, _ = await asyncio.gather(
        check_store(settings, postgres, fleet), check_kafka(settings.kafka, kafka)
    )
    checks = {c.name: ClusterChecks(settings, c, stored, Findings(f"Cluster {c.name}")) for c in clusters}
    await asyncio.gather(*(check.run() for check in checks.values()))
    first_names: dict[str, str] = {}
    for name, check in checks.items():
        if check.identity and (first := first_names.setdefault(check.identity, name)) != name:
            fix = "Correct its kubeconfig or context. Under two names, a cluster gets each budget twice."
            check.findings.add("identity", "fault", f"this is the same cluster as {first}", fix)
    parts = (postgres, kafka, fleet, *(check.findings for check in checks.values()))
    return [finding for part in parts for finding in part.found]
