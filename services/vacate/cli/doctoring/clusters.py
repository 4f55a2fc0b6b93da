"""Checks of one cluster."""

import asyncio
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from msgspec import DecodeError, json

from vacate.cli.doctoring.findings import Findings, Status
from vacate.cli.doctoring.servers import Stored
from vacate.config import Settings
from vacate.config.settings import Cluster
from vacate.descheduler.policy import Policy
from vacate.domain.policy import Mode
from vacate.errors import VacateError
from vacate.kube import permissions, resources
from vacate.kube.api import ApiError, ClusterApi
from vacate.kube.permissions import Permission
from vacate.store.queries.kinds import KINDS
from vacate.surge.service import NAME as SURGE

_PATIENCE_SECONDS = 15
_CHART = "Install the chart in this cluster, with layout=access if a hub reaches it"


def check_reconciler(cluster: Cluster, stored: Stored, findings: Findings) -> None:
    if stored.policy is None:
        findings.add("reconciler", "skipped", "no projector's record of it can be read")
    elif (known := stored.policy.clusters.get(cluster.name)) is None:
        fix = "Add it to `clusters` in the projector's configuration."
        findings.add("reconciler", "fault", "the projector does not know this cluster", fix)
    elif known.mode != cluster.mode:
        detail = f"its mode is {cluster.mode} here, and {known.mode} for the projector"
        findings.add("reconciler", "fault", detail, "Give it the same mode in both configurations.")
    elif (record := stored.clusters[cluster.name]).state == "Reachable":
        findings.add("reconciler", "ok", f"runs as {record.reconciler}")
    elif record.state == "NoReconciler":
        findings.add("reconciler", "fault", f"none is running: {record.error}", KINDS["NoReconciler"].fix)
    else:
        detail = f"{record.reconciler} cannot work on it: {record.error}"
        findings.add("reconciler", "fault", detail, KINDS["ClusterUnreachable"].fix)


class ClusterChecks:
    def __init__(
        self,
        settings: Settings,
        cluster: Cluster,
        stored: Stored,
        findings: Findings,
        policies: Collection[Policy],
    ) -> None:
        self._policies = policies
        self._settings, self._cluster, self._stored, self.findings = settings, cluster, stored, findings
        self._api = ClusterApi(cluster)
        self.identity: str | None = None

    async def run(self) -> None:
        check_reconciler(self._cluster, self._stored, self.findings)
        if not self._cluster.has_credentials:
            detail = "it has no credentials here; run doctor beside its reconciler"
            self.findings.add("connection", "skipped", detail)
            return
        try:
            async with self._api, asyncio.timeout(_PATIENCE_SECONDS):
                for check in (self._connection, self._identity, self._mode, self._permissions):
                    await check()
        except (VacateError, TimeoutError) as error:
            self.findings.add(
                "connection",
                "fault",
                str(error) or f"no answer in {_PATIENCE_SECONDS} s",
                "Renew the credentials in its kubeconfig."
                if isinstance(error, ApiError) and error.code == 401
                else "Check its kubeconfig and context, the network and the API server.",
            )
        except (DecodeError, KeyError, TypeError):
            fix = "Check `server` in its kubeconfig."
            self.findings.add("connection", "fault", "what answers is not a Kubernetes API server", fix)

    async def _connection(self) -> None:
        host, offset = (await self._api.ready()).host, self._stored.clock_offset
        asked = datetime.now(UTC) + (offset or timedelta())
        response = await self._api.request("GET", "/version")
        answered = datetime.now(UTC) + (offset or timedelta())
        self.findings.add("connection", "ok", f"{json.decode(response.checked())['gitVersion']} at {host}")
        if date := response.headers.get("Date"):
            # The header counts whole seconds.
            other = "this machine" if offset is None else "Postgres"
            self.findings.clock(parsedate_to_datetime(date), asked - timedelta(seconds=1), answered, other)
        else:
            self.findings.add("clock", "skipped", "its answers carry no Date")

    async def _identity(self) -> None:
        name = self._cluster.name
        try:
            self.identity = await self._api.identity()
        except ApiError as error:
            if error.code != 403:
                raise
            self.findings.add("identity", "skipped", "this account may not get the namespace kube-system")
            return
        if (first := self._stored.identities.get(name, self.identity)) == self.identity:
            self.findings.add("identity", "ok", f"kube-system is {self.identity}")
        else:
            detail = f"this is another cluster: kube-system was {first}, and is {self.identity}"
            fix = (
                f"Correct its kubeconfig, or if it was rebuilt, run `vacate migrate --forget-cluster {name}`."
            )
            self.findings.add("identity", "fault", detail, fix)

    async def _serves(self, mode: Mode) -> bool:
        """By discovery, which every account may read."""
        kinds = resources.evictions(mode), resources.eviction_requests(mode)
        response = await self._api.request("GET", f"/apis/{kinds[0].version}")
        if response.code == 404:
            return False
        served = {resource["name"] for resource in json.decode(response.checked())["resources"]}
        return all(f"{kind.plural}/status" in served for kind in kinds)

    async def _mode(self) -> None:
        mode = self._cluster.mode
        if mode != "none" and not await self._serves(mode):
            cause, _, fix = resources.why_unserved(resources.evictions(mode)).partition("; ")
            self.findings.add("mode", "fault", f"{mode}, but {cause}", f"{fix[:1].upper()}{fix[1:]}.")
        elif mode != "native" and await self._serves("native"):
            detail = f"{mode}, though it serves lifecycle.k8s.io, whose responders vacate then cannot reach"
            fix = "Set mode to native, unless the cluster has a controller of its own for that API."
            self.findings.add("mode", "warning", detail, fix)
        else:
            api = (
                "no objects are kept" if mode == "none" else f"{resources.evictions(mode).version} is served"
            )
            self.findings.add("mode", "ok", f"{mode}: {api}")

    def _needs(self) -> Iterator[tuple[str, Collection[Permission], Status, str]]:
        """For each service: what it needs, how bad a lack is, and the chart's value that grants it."""
        mode = self._cluster.mode
        yield (
            "the reconciler",
            permissions.RECONCILER | permissions.for_objects(mode),
            "fault",
            f"mode {mode}",
        )
        attached = any(responder.name == SURGE for responder in self._settings.responders)
        yield "surge", permissions.SURGE, "fault" if attached else "warning", "surge.enabled=true"
        lack: Status = "fault" if self._policies else "warning"
        yield "the descheduler and plan", permissions.DESCHEDULER, lack, "descheduler.enabled=true"
        tokens = [p.prometheus.auth_token for p in self._policies if p.prometheus and p.needs.queries]
        if secrets := [token.secret_reference for token in tokens if token]:
            needed = {Permission("get", "", "secrets", secret.name, secret.namespace) for secret in secrets}
            yield "a policy that asks Prometheus", needed, "fault", "the Secret in descheduler.tokenSecrets"

    async def _permissions(self) -> None:
        needs = list(self._needs())
        asked = sorted({permission for _, needed, _, _ in needs for permission in needed})
        answers = await asyncio.gather(*(permissions.is_allowed(self._api, p) for p in asked))
        refused = [permission for permission, allowed in zip(asked, answers, strict=True) if not allowed]
        for service, needed, status, value in needs:
            if missing := ", ".join(str(permission) for permission in refused if permission in needed):
                unless = "" if status == "fault" else " If it is not used here, nothing is needed."
                fix = f"{_CHART}, and {value}.{unless}"
                self.findings.add("permissions", status, f"{service} may not {missing}", fix)
            else:
                self.findings.add("permissions", "ok", f"all {len(needed)} for {service}")
        if await permissions.is_allowed(self._api, Permission("delete", "", "pods")):
            detail = "this account may delete pods, which vacate never needs"
            self.findings.add("permissions", "warning", detail, f"{_CHART}, and use its service account.")
